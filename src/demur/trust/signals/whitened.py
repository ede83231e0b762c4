"""The mean distance to the nearest centres or rows, in units of the spread within a class."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from demur.encoding.gaussian import scatter_within
from demur.neighbours import Index
from demur.trust.signals.base import NeighbourSignal, Observation, OrdinaryRows, without_text

RIDGE = 0.05


@dataclass(eq=False)
class WhitenedDistance(NeighbourSignal):
    name = "whitened"
    axes: Tensor
    variances: Tensor
    """Along each of the `axes` and, last, along each direction that they leave out."""
    text_ids: Tensor | None
    n_neighbours: int

    @classmethod
    def fit(cls, rows: OrdinaryRows) -> list[Self]:
        if rows.reference is None:
            return []
        points, classes = rows.typical
        axes, variances = scatter_within(points, classes, rows.n_axes, RIDGE)
        return [cls(rows.reference, axes, variances, rows.text_ids, rows.n_neighbours(3, 2))]

    @cached_property
    def _stretched_axes(self) -> Tensor:
        return self.axes * self.variances[:-1].rsqrt()

    def whiten(self, points: Tensor) -> Tensor:
        """`points` [B, d] stretched so that rows of one class vary alike in every direction."""
        points = without_text(points, self.text_ids).double()
        if self.axes.shape[0] == self.axes.shape[1]:
            return points @ self._stretched_axes
        gains = self.variances.rsqrt()
        return points * gains[-1] + (points @ self.axes * (gains[:-1] - gains[-1])) @ self.axes.T

    @cached_property
    def index(self) -> Index:
        return self.reference.index_of(self.whiten(self.reference.points).float())

    def nearest(self, points: Tensor) -> tuple[Tensor, Tensor]:
        return self.index.nearest(self.whiten(points), self.n_neighbours)

    @cached_property
    def searcher(self) -> "WhitenedDistance":
        """The first signal with this very whitening, so that one search serves them all."""
        for other in self.reference.whitenings:
            if other.n_neighbours == self.n_neighbours and torch.equal(other.axes, self.axes):
                return other
        self.reference.whitenings.append(self)
        return self

    def score(self, seen: Observation) -> Tensor:
        distances, _ = seen.once(self.searcher.nearest)
        return distances.mean(1)
