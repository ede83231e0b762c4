"""Threads for scoring with small networks.

PyTorch's threads share each operation, and wait for the slowest at its end. With operations this
short, one busy core then holds up all the others. So each thread takes whole chunks instead.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_THREADS = 8
"""More would mostly wait for the interpreter."""

_n_threads: ContextVar[int | None] = ContextVar("n_threads", default=None)


@contextmanager
def chunk_threads() -> Iterator[None]:
    """In the block, PyTorch's threads go to `in_threads`, and no operation is shared."""
    if _n_threads.get() is not None or (count := torch.get_num_threads()) == 1:
        yield
        return
    token = _n_threads.set(min(count, MAX_THREADS))
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(count)
        _n_threads.reset(token)


def in_threads(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`map`, which within `chunk_threads` works on several items at once."""
    count = min(_n_threads.get() or 1, len(items))
    if count < 2:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(count, initializer=torch.set_num_threads, initargs=(1,)) as pool:
        yield from pool.map(work, items)
