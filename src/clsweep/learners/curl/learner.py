"""CURL's training procedure."""

import math
import zlib
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from clsweep.learners.base import Learner, Shape, State
from clsweep.learners.curl import model, sparse
from clsweep.learners.curl.expansion import PoorImages
from clsweep.learners.curl.replay import Replay
from clsweep.learners.curl.settings import CurlSettings
from clsweep.learners.devices import Graphs, choose_precision, to_host
from clsweep.learners.optimisers import Adam, Weights, moved

SAMPLES_SHOWN, COMPONENTS_SHOWN = 8, 64


class Curl(Learner):
    Settings = CurlSettings
    settings: CurlSettings

    def __init__(self, settings: CurlSettings, shape: Shape, seed: int, device: torch.device):
        super().__init__(settings, shape, seed, device)
        self.precision = choose_precision(device, settings.exact)
        self.binarised = settings.binarised(shape)
        self.updates = 0
        self.usage = np.zeros(0 if settings.supervised else settings.components)
        """Each component's posterior mass, summed over all real images."""
        self.classes: list[int] = []
        """The class of each component, when supervised."""
        self.poor = PoorImages(settings, shape)
        self.replay = Replay(settings, seed, device, self.precision)
        random = self.generator("weights")
        weights = model.initial_weights(settings, math.prod(shape), len(self.usage), random)
        self._adopt(moved(weights, device))

    def _adopt(self, weights: Weights, moments: Sequence[Weights] | None = None) -> None:
        large = [name for name in weights if name.startswith(("encoder", "decoder", "z."))]
        rounded = large if self.precision == "bfloat16" else []
        self.adam = Adam(weights, self.settings.lr, rounded, moments, self.updates)
        self.graphs = Graphs(self.adam.tensors, self.precision)

    @property
    def components(self) -> int:
        return len(self.usage)

    # Learning

    def begin_task(self, batches: int, images: int) -> None:
        self.replay.begin_task(batches)

    def learn(self, images: Tensor) -> dict[str, float]:
        return self._learn(images, None)

    def learn_labelled(self, images: Tensor, labels: Tensor) -> dict[str, float]:
        return self._learn(images, labels)

    def _learn(self, images: Tensor, labels: Tensor | None) -> dict[str, float]:
        if self.settings.replay == "fixed" and self.replay.period_begins():
            self.replay.take_snapshot(self.adam.working, self.usage)
        y = None if labels is None else self._components_of(labels.tolist())
        x, before = self._pixels(images), self.usage.copy()
        elbos = [
            self._learn_minibatch(x[rows], None if y is None else y[rows])
            for rows in self._minibatches(len(x))
        ]
        use = self.usage - np.pad(before, (0, self.components - len(before)))
        shares = {f"use/{k}": share for k, share in enumerate((use / use.sum()).tolist())}
        return {"elbo": sum(elbos) / len(elbos)} | shares

    def _minibatches(self, count: int) -> Iterator[slice | Tensor]:
        for _ in range(self.settings.epochs):
            if count <= self.settings.minibatch:
                yield slice(None)
            else:
                order = torch.randperm(count, generator=self.generator("order", self.updates))
                yield from order.to(self.device).split(self.settings.minibatch)

    def _learn_minibatch(self, x: Tensor, y: Tensor | None) -> float:
        settings = self.settings
        pending = to_host(self._update(x, y))
        # The generated update is queued before the real one's result is read, so a GPU never idles.
        if self.replay.snapshot:
            generated, sources = self.replay.draw(len(x), self.binarised != "none")
            constrained = settings.supervised or settings.replay_loss == "smgr"
            self._update(generated, sources if constrained else None)
        result = pending()
        elbo, q = result[:, 0], result[:, 1:]
        self.usage += q.sum(0)
        may_expand = settings.expansion and y is None and self.components < settings.max_components
        if may_expand and (poor := self.poor.observe(x, elbo)):
            self._expand(poor)
        return float(elbo.mean())

    def _update(self, x: Tensor, y: Tensor | None, heads_only: bool = False) -> Tensor:
        """One step, on equation 4 if `y` is given and else on 3. Gives each ELBO and q(y|x)."""
        random = self.generator("noise", self.updates, device=self.device)
        self.updates += 1

        def noise(*shape: int) -> Tensor:
            return torch.randn(*shape, self.settings.latent, generator=random, device=self.device)

        if y is not None:
            step = self._heads_step if heads_only else self._constrained_step
            return self.graphs.run(step, x, y, noise(len(x)))
        if self.settings.exact or x.is_cuda or self.components <= sparse.DECODES:
            return self.graphs.run(self._dense_step, x, noise(len(x), self.components))
        offset = torch.rand((), generator=random).item()
        estimate, steady, q = sparse.sparse_elbo(
            self.adam.working, x, noise(sparse.DECODES * len(x)), offset
        )
        self.adam.minimise(-estimate.mean())
        return _report(steady, q)

    def _dense_step(self, x: Tensor, noise: Tensor) -> Tensor:
        elbo, q = model.elbo(self.adam.working, x, noise)
        self.adam.minimise(-elbo.mean())
        return _report(elbo, q)

    def _constrained_step(
        self, x: Tensor, y: Tensor, noise: Tensor, names: Sequence[str] | None = None
    ) -> Tensor:
        elbo, q = model.constrained_elbo(self.adam.working, x, y, noise)
        self.adam.minimise(-elbo.mean(), names)
        return _report(elbo, q)

    def _heads_step(self, x: Tensor, y: Tensor, noise: Tensor) -> Tensor:
        return self._constrained_step(x, y, noise, model.HEADS)

    def _expand(self, poor: Sequence[Tensor]) -> None:
        """Equation 5: copy the component that best explains the poor images, and fit the copy."""
        if self.settings.replay == "dynamic":
            self.replay.take_snapshot(self.adam.working, self.usage)
        weights = self.adam.weights
        parent = model.categorise(weights, torch.cat(list(poor)))[0].exp().sum(0).argmax()
        self._add_component({name: weights[name][parent][None] for name in model.PER_COMPONENT})
        y = torch.full((len(poor[0]),), self.components - 1, device=self.device)
        for x in list(poor) * self.settings.expansion_passes:
            self._update(x, y, heads_only=True)

    def _add_component(self, new: Weights) -> None:
        def extend(group: Weights, scale: float) -> Weights:
            return group | {name: torch.cat([group[name], scale * new[name]]) for name in new}

        self.usage = np.append(self.usage, 0)
        self._adopt(extend(self.adam.weights, 1), [extend(old, 0) for old in self.adam.moments])

    def _components_of(self, labels: list[int]) -> Tensor:
        for label in sorted(set(labels) - set(self.classes)):
            fresh = model.fresh_components(self.settings, 1, self.generator("class", label))
            self._add_component(moved(fresh, self.device))
            self.classes.append(label)
        y = torch.tensor([self.classes.index(label) for label in labels])
        return y.to(self.device, non_blocking=True)

    def _pixels(self, images: Tensor) -> Tensor:
        return images.flatten(1).round() if self.binarised == "all" else images.flatten(1)

    # Reading

    @torch.no_grad()
    def _log_q(self, images: Tensor) -> Tensor:
        return model.categorise(self.adam.working, self._pixels(images))[0]

    def cluster(self, images: Tensor) -> Tensor:
        return self._log_q(images).argmax(1)

    @torch.no_grad()
    def embed(self, images: Tensor) -> Tensor:
        log_q, posteriors = model.infer(self.adam.working, self._pixels(images))
        each = torch.arange(len(images), device=self.device)
        if self.settings.embedding == "mean":
            return model.mean_and_variance(posteriors[each, log_q.argmax(1)].float())[0]
        # Noise that came from the position alone would be shared by training and test images.
        content = zlib.crc32(images.cpu().numpy().tobytes())
        random = self.generator("embedding", self.updates, content, device=self.device)
        y = (log_q - torch.empty_like(log_q).exponential_(generator=random).log()).argmax(1)
        mean, variance = model.mean_and_variance(posteriors[each, y].float())
        return model.sample(mean, variance, torch.empty_like(mean).normal_(generator=random))

    def class_scores(self, images: Tensor, labelled: Tensor, labels: Tensor) -> Tensor | None:
        if not self.settings.supervised:
            return None
        width = int(labels.max()) + 1
        scores = images.new_full((len(images), max(width, max(self.classes) + 1)), -math.inf)
        scores[:, self.classes] = self._log_q(images)
        return scores[:, :width]

    def sizes(self) -> dict[str, float]:
        return {
            "clusters": self.components,
            "updates": self.updates,
            "stored_images": len(self.poor),
        }

    def pictures(self) -> dict[str, Tensor]:
        """One column for each of the most used components."""
        shown = np.sort(np.argsort(-self.usage, kind="stable")[:COMPONENTS_SHOWN])
        y = torch.from_numpy(shown).repeat(SAMPLES_SHOWN)
        noise = torch.randn(len(y), self.settings.latent, generator=self.generator("picture"))
        images = model.generate(self.adam.weights, y.to(self.device), noise.to(self.device))
        return {"samples per component": images.view(SAMPLES_SHOWN, len(shown), *self.shape)}

    def notes(self) -> list[str]:
        settings = self.settings
        grows = settings.expansion and not settings.supervised
        full = grows and self.components >= settings.max_components
        return [f"reached max_components ({settings.max_components})"] if full else []

    # Saving

    def state_dict(self) -> State:
        return {
            "weights": self.adam.weights,
            "moments": list(self.adam.moments),
            "updates": self.updates,
            "usage": self.usage.tolist(),
            "classes": self.classes,
            "poor": self.poor.state_dict(),
            "replay": self.replay.state_dict(),
        }

    def load_state_dict(self, state: State) -> None:
        self.updates, self.classes = state["updates"], state["classes"]
        self.usage = np.array(state["usage"])
        moments = [moved(moment, self.device) for moment in state["moments"]]
        self._adopt(moved(state["weights"], self.device), moments)
        self.poor.load_state_dict(state["poor"], self.device)
        self.replay.load_state_dict(state["replay"], like=self.adam.working)


def _report(elbo: Tensor, q: Tensor) -> Tensor:
    return torch.cat([elbo.detach()[:, None], q.detach()], dim=1)
