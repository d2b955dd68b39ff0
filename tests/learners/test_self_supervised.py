"""The self-supervised learner: each loss, view and memory beside an independent calculation."""

import copy
import math

import numpy as np
import pytest
import torch
import torchvision
from pydantic import ValidationError
from torchvision.transforms import RandomResizedCrop
from torchvision.transforms import functional as reference

from clsweep.learners.self_supervised import losses, networks, views
from clsweep.learners.self_supervised.learner import SelfSupervised
from clsweep.learners.self_supervised.memory import Fifo, MinRed, Reservoir
from clsweep.orchestrator.guards import modes
from clsweep.orchestrator.plugins.learners import build_learner

CPU = torch.device("cpu")
SHAPE = (3, 8, 8)


def random(seed=0):
    return torch.Generator().manual_seed(seed)


def pictures(count, seed=0, shape=SHAPE):
    return torch.randint(256, (count, *shape), generator=random(seed)) / 255


def learner(**settings):
    settings = SelfSupervised.Settings(**{"width": 2, "exact": True} | settings)
    return build_learner(SelfSupervised, settings, SHAPE, 0, CPU)


def cosine(a, b):
    a, b = a.detach().double().numpy(), b.detach().double().numpy()
    return a @ b / math.sqrt((a @ a) * (b @ b))


def nt_xent(first, second, temperature=0.5):
    both, total = [*first, *second], 0
    for i, view in enumerate(both):
        terms = [math.exp(cosine(view, other) / temperature) for other in both]
        total -= math.log(terms[(i + len(first)) % len(both)] / (sum(terms) - terms[i]))
    return total / len(both)


def shown_to(network):
    """A list that gathers each input of the network."""
    inputs = []
    network.register_forward_pre_hook(lambda _, given: inputs.append(given[0].clone()))
    return inputs


# Losses


def test_simclr_is_nt_xent():
    first, second = torch.randn(2, 5, 7, generator=random())
    assert losses.simclr(first, second, 0.3).item() == pytest.approx(nt_xent(first, second, 0.3))


def test_simsiam_is_the_symmetric_cosine_and_stops_the_targets_gradient():
    first, second = (one.requires_grad_() for one in torch.randn(2, 5, 7, generator=random()))
    matrix = torch.randn(7, 7, generator=random(1))
    loss = losses.simsiam(first, second, lambda z: z @ matrix)
    pairs = [*zip(first, second, strict=True), *zip(second, first, strict=True)]
    assert loss.item() == pytest.approx(-np.mean([cosine(a @ matrix, b) for a, b in pairs]))
    blind = losses.simsiam(first, second, lambda z: 0 * z + 1)
    assert not any(gradient.any() for gradient in torch.autograd.grad(blind, [first, second]))


def test_cla_e_aligns_only_the_replayed_views_with_the_average_network():
    one = learner(method="cla-e", memory="fifo", replay=3, alignment_weight=0.7, average_decay=0.9)
    one.learn(pictures(10))
    before = copy.deepcopy(one)
    shown = shown_to(one.network)
    loss = one.learn(pictures(10, 1))["loss"]

    first, second = map(before.network, shown)
    predicted = before.heads["aligner"](torch.cat([first[:3], second[:3]]))
    targets = before.average(torch.cat([shown[0][:3], shown[1][:3]]))
    aligned = np.mean([cosine(a, b) for a, b in zip(predicted, targets, strict=True)])
    assert len(first) == 13
    assert loss == pytest.approx(nt_xent(first, second) - 0.7 * aligned, rel=1e-4)
    networks = (before.average, one.network, one.average)
    for old, weight, new in zip(*(network.parameters() for network in networks), strict=True):
        torch.testing.assert_close(new, 0.9 * old + 0.1 * weight.detach())


def test_lump_mixes_both_views_by_one_weight_from_its_beta():
    one = learner(method="lump", views="digits", memory_size=4, minibatch=4)
    one.learn(torch.zeros(4, *SHAPE))
    weights = []
    for one.updates in range(400):
        _, mixed = one._two_views(torch.ones(4, *SHAPE), random())
        assert torch.stack(mixed).std() < 1e-6
        weights.append(mixed[0].mean().item())
    assert np.mean(weights) == pytest.approx(0.5, abs=0.06)
    assert np.var(weights) == pytest.approx(1 / (4 * (2 * 0.4 + 1)), rel=0.1)


# The network


@pytest.mark.parametrize("side", [32, 80])
def test_the_backbone_is_torchvisions_resnet_18(side):
    ours = networks.ResNet18((3, side, side), 64)
    theirs = torchvision.models.resnet18()
    theirs.fc = torch.nn.Identity()
    if side == 32:
        theirs.conv1 = torch.nn.Conv2d(3, 64, 3, padding=1, bias=False)
        theirs.maxpool = torch.nn.Identity()
    ours.load_state_dict(dict(zip(ours.state_dict(), theirs.state_dict().values(), strict=True)))
    images = pictures(2, shape=(3, side, side))
    with torch.no_grad():
        torch.testing.assert_close(ours.eval()(images), theirs.eval()((images - 0.5) / 0.25))


def test_it_is_read_without_batch_statistics():
    one, images = learner(), pictures(12)
    one.learn(images)
    with modes.reading(modes.modules_of(one)):
        together, alone = one.embed(images), one.embed(images[:1])
    torch.testing.assert_close(together[:1], alone)
    torch.testing.assert_close(together.norm(dim=1), torch.ones(12))
    assert one.network.training


# Views


@pytest.mark.parametrize(("jitter", "bounds"), views.JITTERS)
def test_each_jitter_is_torchvisions_with_an_amount_for_each_image(jitter, bounds):
    images, amounts = pictures(6), torch.linspace(*bounds, 6)
    images[:, :, 0] = 0.4  # Grey has no hue.
    images[:, 1, 1] = images[:, 2, 1]
    adjust = getattr(reference, f"adjust_{jitter.__name__}")
    expected = [adjust(*pair) for pair in zip(images, amounts.tolist(), strict=True)]
    found = jitter(images, amounts.view(6, 1, 1, 1)).clamp(0, 1)
    torch.testing.assert_close(found, torch.stack(expected))


def test_crops_are_drawn_as_torchvision_draws_them():
    torch.manual_seed(0)
    image = torch.empty(1, 1000, 1000)
    drawn = [RandomResizedCrop.get_params(image, (0.2, 1), (3 / 4, 4 / 3)) for _ in range(3000)]
    _, left, height, width = torch.tensor(drawn).T / 1000
    maps = views._crops(3000, random())
    wide, high = maps[:, 0, 0].abs(), maps[:, 1, 1]
    ours = torch.stack([wide * high, wide / high, (maps[:, 0, 2] - wide + 1) / 2])
    theirs = torch.stack([width * height, width / height, left])
    levels = torch.tensor([0.05, 0.25, 0.5, 0.75, 0.95])
    assert (ours.quantile(levels, 1) - theirs.quantile(levels, 1)).abs().max() < 0.03
    assert (maps[:, 0, 0] < 0).float().mean() == pytest.approx(0.5, abs=0.03)


def test_a_map_crops_resizes_and_flips_as_torchvision_does():
    image = pictures(1, shape=(3, 16, 16))
    ours = views._warp(image, torch.tensor([[[-0.5, 0, -0.25], [0, 0.75, 0.25]]]))
    theirs = reference.hflip(reference.resized_crop(image, 4, 2, 12, 8, [16, 16]))
    torch.testing.assert_close(ours[..., 1:-1, 1:-1], theirs[..., 1:-1, 1:-1])


def test_each_image_has_its_own_draw_at_the_stated_chances():
    colour = torch.tensor([0.6, 0.4, 0.2])[:, None, None].expand(4000, 3, 4, 4)
    found = views.photo_views(colour, random())[:, :, 0, 0]
    is_grey = found.std(1) < 1e-6
    is_plain = (found - colour[:, :, 0, 0]).abs().amax(1) < 1e-6
    assert is_grey.float().mean() == pytest.approx(0.2, abs=0.02)
    assert is_plain.float().mean() == pytest.approx(0.2 * 0.8, abs=0.02)
    assert len(found[~is_plain & ~is_grey].unique(dim=0)) == (~is_plain & ~is_grey).sum()


def test_digits_are_moved_a_little_and_never_flipped():
    image = torch.zeros(500, 1, 28, 28)
    image[:, :, 12:16, 6:10] = 1
    ink = views.digit_views(image, random())[:, 0].sum(1)
    centres = ink @ torch.arange(28.0) / ink.sum(1)
    assert 0.5 < centres.std() < 3 and centres.max() < 13.5


# Memories


def numbered(numbers):
    return torch.tensor(list(numbers)).view(-1, 1, 1, 1) / 255


def held(memory):
    return sorted(memory.pixels[: len(memory)].flatten().tolist())


def test_fifo_holds_the_latest():
    memory = Fifo(5, (1, 1, 1), CPU)
    for start in range(0, 21, 7):
        memory.add(numbered(range(start, start + 7)), random())
    assert held(memory) == [16, 17, 18, 19, 20]


def test_the_reservoir_favours_no_part_of_the_stream():
    kept = []
    for seed in range(400):
        memory = Reservoir(5, (1, 1, 1), CPU)
        memory.add(numbered(range(20)), random(seed))
        kept += held(memory)
    assert np.abs(np.bincount(kept) / 400 - 0.25).max() < 0.07


def test_minred_drops_one_of_the_closest_pair_each_time():
    memory, vectors = MinRed(6, (1, 1, 1), CPU, 4), torch.randn(60, 4, generator=random())
    for number in range(60):
        before = held(memory)
        memory.add_projected(numbered([number]), vectors[[number]])
        if len(before) == 6:
            pairs = [(a, b) for a in before for b in before if a < b]
            closest = max(pairs, key=lambda pair: cosine(*vectors[list(pair)]))
            (dropped,) = set(before) - set(held(memory))
            assert dropped in closest
        slot = memory.draw(1, random(number))
        newer, image = torch.randn(1, 4, generator=random(100 + number)), int(memory.pixels[slot])
        memory.refresh(slot, newer)
        vectors[image] = (vectors[image] + newer[0]) / 2


def test_minred_keeps_all_of_a_new_batch():
    memory = MinRed(4, (1, 1, 1), CPU, 3)
    for start in (0, 3, 6):
        memory.add_projected(numbered(range(start, start + 3)), torch.ones(3, 3))
        assert set(range(start, start + 3)) <= set(held(memory))


# The budget


@pytest.mark.parametrize(
    "settings",
    [
        {"memory": "none", "passes": 3},
        {"method": "lump", "passes": 3},
        {"memory": "reservoir"},
        {"memory": "minred", "loss": "simsiam"},
        {"memory": "fifo", "method": "cla-e"},
    ],
)
def test_the_low_budget_is_sixty_views_for_ten_images(settings):
    one = learner(**settings)
    one.learn(pictures(30))
    before, shown = one.sizes(), shown_to(one.network)
    one.learn(pictures(10, 1))
    trained_on = shown[1:] if settings.get("memory") == "minred" else shown
    assert one.sizes()["views"] - before["views"] == sum(map(len, trained_on)) == 60
    assert one.sizes()["updates"] - before["updates"] == settings.get("passes", 1)
    assert one.sizes()["stored_images"] == (0 if settings.get("memory") == "none" else 40)


@pytest.mark.parametrize("batch_size", [1, 7, 19])
def test_the_streams_batch_size_changes_nothing(batch_size):
    whole, parts, images = learner(), learner(), pictures(33)
    whole.learn(images)
    for part in images.split(batch_size):
        parts.learn(part)
    assert all(
        map(torch.equal, whole.network.parameters(), parts.network.parameters(), strict=True)
    )
    assert parts.sizes() == {"updates": 3, "views": 2 * (10 + 20 + 30), "stored_images": 33}
    assert parts.notes() == ["the last 3 of the images filled no minibatch, and went unlearnt"]


@pytest.mark.parametrize(("settings", "pixels"), [({}, 1024), ({"zero_residuals": True}, 121)])
def test_by_default_the_untrained_encoder_sees_every_pixel(settings, pixels):
    images = pictures(4, shape=(3, 32, 32)).requires_grad_()
    learner(width=8, **settings).backbone.eval()(images).sum().backward()
    assert images.grad.any(1).any(0).sum() == pixels


def test_no_passes_leave_the_encoder_untrained():
    one, fresh = learner(passes=0), learner(passes=0)
    one.learn(pictures(20))
    states = (each.network.state_dict().values() for each in (one, fresh))
    assert all(map(torch.equal, *states, strict=True))
    assert set(one.sizes().values()) == {0}


def test_what_cannot_work_is_refused():
    with pytest.raises(ValidationError, match="cla-e needs memory: reservoir or fifo, not none"):
        learner(method="cla-e", memory=None)
    with pytest.raises(ValueError, match="vectors have none"):
        SelfSupervised.Settings().check((48,))
