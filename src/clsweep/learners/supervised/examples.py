"""Labelled images: those of a minibatch, of the present task, and of earlier tasks."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import torch
from torch import Tensor


@dataclass(frozen=True)
class Examples:
    """All three are on the learner's device."""

    images: Tensor
    """(N, C, H, W), or (N, D)."""
    targets: Tensor
    """(N,): each one's class, as a column of the classifier's logits."""
    tasks: Tensor
    """(N,): the task in which each one came, from 0."""

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: Tensor | slice) -> Examples:
        return Examples(self.images[rows], self.targets[rows], self.tasks[rows])

    @staticmethod
    def joined(parts: Sequence[Examples]) -> Examples:
        fields = zip(*((part.images, part.targets, part.tasks) for part in parts), strict=True)
        return Examples(*map(torch.cat, fields))

    def split(self, size: int) -> list[Examples]:
        return [self[start : start + size] for start in range(0, len(self), size)]


class TaskSample:
    """A uniform sample of a task's different images, however often each one comes.

    It holds those with the lowest checksums.
    """

    def __init__(self, size: int, seed: int) -> None:
        self.size, self.salt = size, seed % 2**32
        self.parts: list[Examples] = []
        self.checksums: dict[int, None] = {}
        """In the order of the parts' rows."""
        self.bound = 2**32

    def __len__(self) -> int:
        return len(self.checksums)

    def add(self, batch: Examples) -> None:
        rows = []
        for row, image in enumerate(batch.images.contiguous().cpu().numpy()):
            checksum = zlib.crc32(image, self.salt)
            if checksum < self.bound and checksum not in self.checksums:
                self.checksums[checksum] = None
                rows.append(row)
        if rows:
            self.parts.append(batch[torch.tensor(rows)])
        if len(self) > 1.25 * self.size:  # Now and then, since it copies the whole sample.
            kept = sorted(self.checksums)[: self.size]
            self.parts = [self.examples()]
            self.checksums, self.bound = dict.fromkeys(kept), kept[-1]

    def examples(self) -> Examples:
        """By rising checksum, which is a random order."""
        order = torch.tensor(list(self.checksums)).argsort()[: self.size]
        return Examples.joined(self.parts)[order]


class Memory:
    """Groups of examples, each with its best first, that share the room."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.groups: list[Examples] = []
        self.all: Examples | None = None

    def __len__(self) -> int:
        return sum(map(len, self.groups))

    def shares(self, groups: Sequence[Examples]) -> list[int]:
        """How many of each there is room for: the same number, but for those that have fewer."""
        shares, room = [0] * len(groups), self.size
        while room and (wanting := [n for n, one in enumerate(groups) if shares[n] < len(one)]):
            for number in wanting[:room]:
                shares[number] += 1
                room -= 1
        return shares

    def keep(self, groups: Sequence[Examples]) -> None:
        """The best of these, in place of all that it holds."""
        shares = self.shares(groups)
        kept = [group[:share] for group, share in zip(groups, shares, strict=True)]
        self.all = Examples.joined(kept)
        bounds = pairwise(accumulate(shares, initial=0))
        self.groups = [self.all[start:stop] for start, stop in bounds]

    def draw(self, count: int) -> Examples:
        """At random. None comes twice until all have come."""
        assert self.all is not None
        return self.all[torch.randperm(len(self))[torch.arange(count) % len(self)]]
