"""CURL's training procedure. The letters in the shapes are those of `model`."""

import math
import zlib
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

from clsweep.learners import fused
from clsweep.learners.base import Learner, Shape, State
from clsweep.learners.curl import model, sparse
from clsweep.learners.curl.expansion import PoorImages
from clsweep.learners.curl.replay import Replay
from clsweep.learners.curl.settings import CurlSettings
from clsweep.learners.devices import HostCopy, choose_precision
from clsweep.learners.graphs import Graphs
from clsweep.learners.optimisers import Adam, Weights, copy_to
from clsweep.learners.standardising import Standardiser
from clsweep.randomness import derive

SAMPLES_SHOWN = 8
"""Rows in the report's picture."""
COMPONENTS_SHOWN = 64
"""The most columns in it."""


class Curl(Learner):
    """A VAE whose prior is a growing mixture of Gaussians, and which replays its own samples.

    For each real minibatch:

    1. Take a step on the ELBO (equation 3), or on equation 4 if there are labels.
    2. If there is a snapshot, take a step on a minibatch generated from it.
    3. Collect the poorly modelled images. When there are enough, add a component for them.

    Rao, Visin, Rusu, Teh, Pascanu and Hadsell, "Continual Unsupervised Representation Learning",
    NeurIPS 2019.
    """

    Settings = CurlSettings
    settings: CurlSettings
    packable = True

    def __init__(self, settings: CurlSettings, shape: Shape, seed: int, device: torch.device):
        super().__init__(settings, shape, seed, device)
        self.is_fused = not settings.exact and fused.is_available(device)
        self.precision = "bfloat16" if self.is_fused else choose_precision(device, settings.exact)
        self.binarised = settings.binarised(shape)
        self.gaussian = settings.is_gaussian(shape)
        self.standardiser = Standardiser(1 / settings.deviation)
        """Under a Gaussian likelihood, it makes that one's deviation 1."""
        self.updates = 0
        self.usage = np.zeros(0 if settings.supervised else settings.components)
        """Each component's posterior mass, summed over all real images: (K,)."""
        self.classes: list[int] = []
        """The class of each component, when supervised."""
        self.poor_images = PoorImages(settings, shape)
        self.replay = Replay(settings, seed, device, self.precision, self.gaussian)
        self._result = HostCopy()
        random = self.generator("weights")
        weights = model.initial_weights(settings, math.prod(shape), self.components, random)
        self._set_weights(copy_to(weights, device))

    def _set_weights(self, weights: Weights, moments: Sequence[Weights] | None = None) -> None:
        """The optimiser and the CUDA graphs are tied to their tensors, so both are made anew."""
        bfloat16 = []
        if self.precision == "bfloat16":  # Only the large layers gain from it.
            bfloat16 = [name for name in weights if name.startswith(("encoder", "decoder", "z."))]
        optimiser = Adam
        if self.is_fused:
            from clsweep.learners.fused.adam import FusedAdam

            optimiser = FusedAdam
        self.adam = optimiser(weights, self.settings.lr, bfloat16, moments, self.updates)
        self.graphs = Graphs(self.adam.tensors, self.precision)

    @property
    def components(self) -> int:
        return len(self.usage)

    # Learning

    def begin_task(self, batches: int, images: int) -> None:
        self.replay.begin_task(batches)

    def learn(self, images: Tensor) -> dict[str, float]:
        """Learn (N, C, H, W). Returns the mean ELBO and each component's share of the batch."""
        return self._learn(images, None)

    def learn_labelled(self, images: Tensor, labels: Tensor) -> dict[str, float]:
        """Like `learn`, with `labels` (N,) deciding the components."""
        return self._learn(images, labels)

    def _learn(self, images: Tensor, labels: Tensor | None) -> dict[str, float]:
        if self.settings.replay == "fixed" and self.replay.count_batch():
            self.replay.take_snapshot(self.adam.working, self.usage)
        y = None if labels is None else self._components_of(labels.tolist())
        if self.gaussian:
            self.standardiser.fit_once(images.flatten(1))
        x = self._pixels(images)
        usage_before = self.usage.copy()
        elbos = [self._learn_minibatch(*minibatch) for minibatch in self._minibatches(x, y)]
        use = self.usage.copy()
        use[: len(usage_before)] -= usage_before
        scalars = [sum(elbos) / len(elbos), *(use / use.sum()).tolist()]
        return dict(zip(_scalar_names(self.components), scalars, strict=True))

    def _minibatches(self, x: Tensor, y: Tensor | None) -> Iterator[tuple[Tensor, Tensor | None]]:
        """Those of a batch `x` (N, P) with components `y` (N,), over all epochs."""
        count = x.shape[0]
        for _ in range(self.settings.epochs):
            if count <= self.settings.minibatch:
                yield x, y
                continue
            order = torch.randperm(count, generator=self.generator("order", self.updates))
            for rows in order.to(self.device).split(self.settings.minibatch):
                yield x[rows], None if y is None else y[rows]

    def _learn_minibatch(self, x: Tensor, y: Tensor | None) -> float:
        """Learn real images `x` (N, P), with components `y` (N,) if known. Returns the ELBO."""
        settings = self.settings
        may_grow = settings.expansion and y is None and self.components < settings.max_components
        threshold = self.poor_images.threshold if may_grow and not self.poor_images.wait else None
        self._result.start(self._update(x, y, threshold=threshold))
        # The generated update is queued before the real one's result is read, so a GPU never idles.
        if self.replay.snapshot:
            generated_x, generated_y = self.replay.draw(x.shape[0], self.binarised != "none")
            constrained = settings.supervised or settings.replay_loss == "smgr"
            self._update(generated_x, generated_y if constrained else None)
        result = self._result.wait()
        elbo, checked_elbo, q = result[:, 0], result[:, 1], result[:, 2:]
        self.usage += q.sum(0)
        if may_grow:
            poor = self.poor_images.observe(x, checked_elbo)
            if poor:
                self._expand(poor)
        return float(elbo.mean())

    def _update(
        self, x: Tensor, y: Tensor | None, heads_only: bool = False, threshold: float | None = None
    ) -> Tensor:
        """One step on `x` (N, P): on equation 4 if `y` (N,) is given, and else on equation 3.

        Returns what `_join` makes, as does each step below. `threshold` is the one that the images
        will be held to, if it is known.
        """
        update, self.updates = self.updates, self.updates + 1
        if self.is_fused:
            return self.graphs.run(self._step, x, y, None, heads_only)
        random = self.generator("noise", update, device=self.device)
        if y is not None or self.settings.exact or x.is_cuda or self.components <= sparse.DECODES:
            noise = torch.randn(self._noise_shape(x, y), generator=random, device=self.device)
            return self.graphs.run(self._step, x, y, noise, heads_only)
        return self._sparse_step(x, random, threshold)

    def _noise_shape(self, x: Tensor, y: Tensor | None) -> tuple[int, ...]:
        """(N, K, Z) for equation 3, and (N, Z) for equation 4."""
        if y is None:
            return len(x), self.components, self.settings.latent
        return len(x), self.settings.latent

    def _step(self, x: Tensor, y: Tensor | None, noise: Tensor | None, heads_only: bool) -> Tensor:
        """Equation 3 with every component decoded, or equation 4. Without `noise`, it draws it."""
        if noise is None:
            from clsweep.learners.fused.variational import normal

            noise = normal(self._noise_shape(x, y), derive(self.seed, "noise"), self.adam.steps)
        if y is None:
            elbo, q = model.elbo(self.adam.working, x, noise, self.gaussian)
        else:
            elbo, q = model.constrained_elbo(self.adam.working, x, y, noise, self.gaussian)
        self.adam.minimise(-elbo.mean(), model.HEADS if heads_only else None)
        return _join(elbo, elbo, q)

    def _sparse_step(self, x: Tensor, random: torch.Generator, threshold: float | None) -> Tensor:
        """Equation 3, decoding a sample of the components."""
        weights, latent = self.adam.working, self.settings.latent
        offset = torch.rand((), generator=random).item()
        noise = torch.randn(len(x), latent, generator=random)
        elbo, q = sparse.sparse_elbo(weights, x, noise, offset, self.gaussian)
        checked = elbo
        if threshold is not None:
            noise = torch.randn(1, self.components, latent, generator=random)
            checked = sparse.exact_where_poor(weights, x, elbo, threshold, noise, self.gaussian)
        self.adam.minimise(-elbo.mean())
        return _join(elbo, checked, q)

    # Growing

    def _expand(self, poor: Sequence[Tensor]) -> None:
        """Equation 5: copy the component that best explains the poor images, and fit the copy.

        `poor` holds minibatches of one size, (N, P).
        """
        if self.settings.replay == "dynamic":
            self.replay.take_snapshot(self.adam.working, self.usage)
        weights = self.adam.weights
        log_q, _ = model.encode(weights, torch.cat(list(poor)))
        parent = log_q.exp().sum(0).argmax()
        self._add_component({name: weights[name][parent][None] for name in model.PER_COMPONENT})
        y = torch.full((len(poor[0]),), self.components - 1, device=self.device)
        for _ in range(self.settings.expansion_passes):
            for x in poor:
                self._update(x, y, heads_only=True)

    def _add_component(self, new: Weights) -> None:
        """Append one slice, (1, ...), to each per-component weight. Its moments start at 0."""

        def extended(group: Weights, slices: Weights) -> Weights:
            return group | {name: torch.cat([group[name], slices[name]]) for name in slices}

        zeros = {name: 0 * weight for name, weight in new.items()}
        moments = [extended(moment, zeros) for moment in self.adam.moments]
        self.usage = np.append(self.usage, 0)
        self._set_weights(extended(self.adam.weights, new), moments)

    def _components_of(self, labels: list[int]) -> Tensor:
        """The component of each label, (N,). A class not seen before gets a new one."""
        for label in sorted(set(labels) - set(self.classes)):
            new = model.initial_components(self.settings, 1, self.generator("class", label))
            self._add_component(copy_to(new, self.device))
            self.classes.append(label)
        y = torch.tensor([self.classes.index(label) for label in labels])
        return y.to(self.device, non_blocking=True)

    # Reading

    def _pixels(self, images: Tensor) -> Tensor:
        """(N, C, H, W) to (N, P), as the model takes them."""
        x = self.standardiser(images.flatten(1))
        return x.round() if self.binarised == "all" else x

    @torch.no_grad()
    def _log_q(self, images: Tensor) -> Tensor:
        """log q(y|x): (N, C, H, W) to (N, K)."""
        log_q, _ = model.encode(self.adam.working, self._pixels(images))
        return log_q

    def cluster(self, images: Tensor) -> Tensor:
        """The likeliest component: (N, C, H, W) to (N,)."""
        return self._log_q(images).argmax(1)

    @torch.no_grad()
    def embed(self, images: Tensor) -> Tensor:
        """The latent vector, as the `embedding` setting says: (N, C, H, W) to (N, Z)."""
        log_q, posteriors = model.infer(self.adam.working, self._pixels(images))
        rows = torch.arange(len(images), device=self.device)
        if self.settings.embedding == "mean":
            mean, _ = model.mean_and_variance(posteriors[rows, log_q.argmax(1)].float())
            return mean
        # Noise that came from the position alone would be shared by training and test images.
        content = zlib.crc32(images.cpu().numpy().tobytes())
        random = self.generator("embedding", self.updates, content, device=self.device)
        gumbel = -torch.empty_like(log_q).exponential_(generator=random).log()
        y = (log_q + gumbel).argmax(1)  # The Gumbel-max trick: a draw from q(y|x).
        mean, variance = model.mean_and_variance(posteriors[rows, y].float())
        return model.sample(mean, variance, torch.empty_like(mean).normal_(generator=random))

    def class_scores(self, images: Tensor, labelled: Tensor, labels: Tensor) -> Tensor | None:
        """If supervised, log q(y|x) by class: (N, C, H, W) to (N, labels.max() + 1).

        The labelled images go unused. A class without a component scores -inf.
        """
        if not self.settings.supervised:
            return None
        asked, learnt = int(labels.max()) + 1, max(self.classes) + 1
        scores = images.new_full((len(images), max(asked, learnt)), -math.inf)
        scores[:, self.classes] = self._log_q(images)
        return scores[:, :asked]

    def sizes(self) -> dict[str, float]:
        return {
            "clusters": self.components,
            "updates": self.updates,
            "stored_images": len(self.poor_images),
        }

    def pictures(self) -> dict[str, Tensor]:
        """One column of samples for each of the most used components."""
        if len(self.shape) == 1:
            return {}
        shown = np.sort(np.argsort(-self.usage, kind="stable")[:COMPONENTS_SHOWN])
        y = torch.from_numpy(shown).repeat(SAMPLES_SHOWN)
        noise = torch.randn(len(y), self.settings.latent, generator=self.generator("picture"))
        y, noise = y.to(self.device), noise.to(self.device)
        images = self.standardiser.undo(model.generate(self.adam.weights, y, noise, self.gaussian))
        return {"samples per component": images.view(SAMPLES_SHOWN, len(shown), *self.shape)}

    def notes(self) -> list[str]:
        settings = self.settings
        grows = settings.expansion and not settings.supervised
        if grows and self.components >= settings.max_components:
            return [f"reached max_components ({settings.max_components})"]
        return []

    # Saving

    def state_dict(self) -> State:
        return {
            "weights": self.adam.weights,
            "moments": list(self.adam.moments),
            "updates": self.updates,
            "usage": self.usage.tolist(),
            "classes": self.classes,
            "poor": self.poor_images.state_dict(),
            "replay": self.replay.state_dict(),
            **self.standardiser.state_dict(),
        }

    def load_state_dict(self, state: State) -> None:
        self.updates, self.classes = state["updates"], state["classes"]
        self.usage = np.array(state["usage"])
        self.standardiser.load_state_dict(state, self.device)
        moments = [copy_to(moment, self.device) for moment in state["moments"]]
        self._set_weights(copy_to(state["weights"], self.device), moments)
        self.poor_images.load_state_dict(state["poor"], self.device)
        self.replay.load_state_dict(state["replay"], like=self.adam.working)


@cache
def _scalar_names(components: int) -> tuple[str, ...]:
    return "elbo", *(f"use/{k}" for k in range(components))


def _join(elbo: Tensor, checked: Tensor, q: Tensor) -> Tensor:
    """(N,), (N,) and q(y|x) (N, K) to (N, 2 + K), so that one copy brings all from a GPU.

    `checked` decides which images are poor. It may be `elbo` with only the low estimates made
    exact, so its mean is too high to report.
    """
    return torch.cat([elbo.detach()[:, None], checked.detach()[:, None], q.detach()], dim=1)
