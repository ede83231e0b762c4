"""A checksum proves only that a file is as it was written. These prove that it makes sense."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

SPARE_VALUES = 2**25
"""Room for the made-up inputs that try a model out."""


def check_numbers(node: Any, place: str = "model") -> None:
    """Refuse NaN anywhere but in the history of training."""
    if isinstance(node, dict):
        for key, value in node.items():
            if key != "history":
                check_numbers(value, key)
    elif isinstance(node, list):
        for value in node:
            check_numbers(value, place)
    elif (isinstance(node, float) and math.isnan(node)) or (
        isinstance(node, Tensor) and node.isnan().any()
    ):
        raise ValueError(f"its {place} is not a number")


def count_values(node: Any) -> int:
    if isinstance(node, dict | list):
        return sum(map(count_values, node.values() if isinstance(node, dict) else node))
    return node.numel() if isinstance(node, Tensor) else 1


class AllocationLimit(TorchFunctionMode):
    """In this thread, refuses to make much more than the `n_values` that a file holds.

    A network is built from the sizes that the file states, before its weights can be compared.
    """

    def __init__(self, n_values: int) -> None:
        super().__init__()
        # A single member is built twice, to see whether the two differ.
        self._left = 3 * n_values + SPARE_VALUES

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in (torch.empty, torch.zeros, torch.ones):
            # Many small tensors take long too.
            self._left -= max(func(*args, **kwargs | {"device": "meta"}).numel(), 2**10)
            if self._left < 0:
                raise ValueError("it states sizes that its tensors do not have")
        return func(*args, **kwargs)
