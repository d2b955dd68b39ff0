"""Randomness as a function of a seed and a place, so that no generator's state needs saving."""

import hashlib

import numpy as np


def derive(seed: int, *place: int | str) -> int:
    """A 63-bit seed for one use, named by `place`: `derive(seed, "noise", update)`."""
    text = "/".join(map(str, (seed, *place)))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "big") >> 1


def generator(seed: int, *place: int | str) -> np.random.Generator:
    return np.random.default_rng(derive(seed, *place))
