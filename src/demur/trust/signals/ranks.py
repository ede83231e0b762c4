"""How far a row is from the centre of its neighbours, with each column turned into normal scores.

Where a column is skewed or piles up on one value, this sees gaps that its long tail would hide.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from demur.neighbours import Index
from demur.trust.signals.base import NeighbourSignal, Observation, OrdinaryRows, without_text


@dataclass(eq=False)
class RankDistance(NeighbourSignal):
    name = "ranks"
    text_ids: Tensor | None
    n_neighbours: int = 10
    n_quantiles: int = 500

    @classmethod
    def fit(cls, rows: OrdinaryRows) -> list[Self]:
        return [] if rows.stored is None else [cls(rows.stored, rows.text_ids)]

    @cached_property
    def _quantiles(self) -> Tensor:
        """Of each coordinate of the stored rows: [d, Q]."""
        ordered = without_text(self.stored.points, self.text_ids).sort(0).values
        places = torch.linspace(0, len(ordered) - 1, min(len(ordered), self.n_quantiles))
        return ordered[places.round().long()].T.contiguous()

    def _normal_scores(self, points: Tensor) -> Tensor:
        """Each coordinate as the normal quantile of its rank among the stored rows."""
        edges = self._quantiles
        values = without_text(points, self.text_ids).float().T.contiguous()
        if torch.compiler.is_exporting():
            # ONNX has no binary search.
            below = (edges[:, None] < values[..., None]).sum(2)
            up_to = (edges[:, None] <= values[..., None]).sum(2)
        else:
            below = torch.searchsorted(edges, values)
            up_to = torch.searchsorted(edges, values, right=True)
        count = 2 * edges.shape[-1] + 2
        return torch.from_numpy(ndtri(np.arange(1, count) / count))[(below + up_to).T]

    @cached_property
    def _index(self) -> Index:
        return Index(self._normal_scores(self.stored.points).float())

    def score(self, seen: Observation) -> Tensor:
        scores = self._normal_scores(seen.chunk.points)
        closest = self._index.nearest(scores, self.n_neighbours)[1]
        centres = self._index.rows[closest].double().mean(1)
        return (scores - centres).square().sum(1).sqrt()
