"""What tells an item from others, even if augmentation changes it each time that it is read."""

import bisect
import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import ConcatDataset, Subset

from demur.randomness import borrowed_global_state


def hash_of(x: Tensor) -> int:
    return int.from_bytes(hashlib.blake2b(x.contiguous().numpy().data, digest_size=8).digest())


@contextmanager
def same_draws() -> Iterator[None]:
    """Augmentation draws the same numbers in every such block, unless it has its own generator."""
    states = random.getstate(), np.random.get_state()
    random.seed(0)
    np.random.seed(0)
    try:
        with borrowed_global_state(0):
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


def source_of(dataset: Any, index: int) -> tuple[int, int]:
    """The innermost dataset that an item comes from, and its place there."""
    if isinstance(dataset, Subset):
        return source_of(dataset.dataset, int(dataset.indices[index]))
    if isinstance(dataset, ConcatDataset):
        part = bisect.bisect_right(dataset.cumulative_sizes, index)
        return source_of(dataset.datasets[part], index - [0, *dataset.cumulative_sizes][part])
    return id(dataset), index
