"""The data set of a fit: inputs, and all that travels with each row."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.data.inputs import Inputs
from demur.data.structure import Dependence, Structure
from demur.encoding.table.history import Places, SeriesHistory
from demur.randomness import draw_by_weight
from demur.tasks.target import Target, labels_of

_PER_ROW = ("rows", "targets", "groups", "times", "weights", "copies")
IS_THE_TARGET = "it holds the target"


class Series(NamedTuple):
    """All outcomes of a data set, and where each of its inputs stands among them."""

    history: SeriesHistory
    places: Places
    unit: float
    """What the targets were divided by."""


@dataclass(frozen=True)
class Dataset:
    inputs: Inputs
    rows: NDArray[np.int64]
    """Positions among the `inputs`. The next five have a value for each of them."""
    targets: Any = None
    groups: NDArray[np.int64] | None = None
    times: NDArray[np.int64] | None = None
    """The rank of each row's time."""
    weights: NDArray[np.float64] | None = None
    copies: NDArray[np.int64] | None = None
    """Rows with the same number are copies of one another."""
    structure: Structure = field(default_factory=Structure)
    left_out: Mapping[str, str] = field(default_factory=dict)
    """Columns that must not be inputs, and why."""
    series: Series | None = None
    target_names: tuple[str, ...] = ()
    """Those of several targets, which are then [N, K]."""
    target_fills: Mapping[str | None, str] = field(default_factory=dict)
    """As in `TargetSettings`."""
    reference: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    """The positions of more inputs, without targets, for the alarms to compare with."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def index(self) -> Tensor:
        return torch.from_numpy(self.rows)

    @property
    def dependence(self) -> Dependence:
        return Dependence.of(self.groups, self.times, self.weights)

    @property
    def each_target(self) -> dict[str | None, NDArray[Any]]:
        """By name, or for the only one, under None."""
        if self.target_names:
            return dict(zip(self.target_names, self.targets.T, strict=True))
        return {} if self.targets is None else {None: self.targets}

    def _per_row(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _PER_ROW if getattr(self, name) is not None}

    def take(self, which: Any) -> Self:
        """`which` indexes this data set, not the inputs."""
        taken = {name: values[which] for name, values in self._per_row().items()}
        return replace(self, **taken)

    def head(self, count: int) -> Self:
        return self.take(slice(count))

    def joined(self, other: Self) -> Self:
        longer: dict[str, Any] = {
            name: np.concatenate([values, getattr(other, name)])
            for name, values in self._per_row().items()
        }
        return replace(self, **longer)

    def without_column(self, name: str | None, why: str) -> Self:
        return self if name is None else replace(self, left_out={**self.left_out, name: why})

    def originals(self) -> Self:
        """Of each set of copies the first, with the weight of them all."""
        if self.copies is None:
            return self
        _, first, codes = np.unique(self.copies, return_index=True, return_inverse=True)
        weights = np.bincount(codes, self.weights).astype(np.float64)
        order = first.argsort()
        return replace(self.take(first[order]), weights=weights[order], copies=None)

    def resampled(self) -> Self:
        """As many rows, each about as often as its weight asks."""
        if self.weights is None or not self.weights.any():
            return self
        return self.take(draw_by_weight(torch.from_numpy(self.weights), 0.5).numpy())

    def encode_targets(self, target: Target | None) -> Tensor:
        """Without a target, members learn the constant zero."""
        if target is None:
            return torch.zeros(len(self), dtype=torch.float64)
        return target.encode(self.targets)

    def classes(self, target: Target | None) -> Tensor | None:
        """Each row's class, if it has one."""
        if self.targets is None or labels_of(target) is None:
            return None
        return self.encode_targets(target)
