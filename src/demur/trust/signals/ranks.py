"""How far a row is from the centre of its neighbours, with each column turned into normal scores.

Where a column is skewed or piles up on one value, this sees gaps that its long tail would hide.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from demur.microaggregation import cluster_means, coarse_levels
from demur.neighbours import Index
from demur.trust.signals.base import NeighbourSignal, Observation, OrdinaryRows, without_text

N_LEVELS = 250


@dataclass(eq=False)
class RankDistance(NeighbourSignal):
    name = "ranks"
    text_ids: Tensor | None
    n_neighbours: int = 10
    n_quantiles: int = 500
    levels: Tensor | None = None
    centres: Tensor | None = None
    """Without stored rows: what stands for each coordinate's quantiles, and the clusters' mean
    normal scores. The score of a mean would be no such mean."""

    @classmethod
    def fit(cls, rows: OrdinaryRows) -> list[Self]:
        if rows.reference is None:
            return []
        if rows.clustered is None:
            return [cls(rows.reference, rows.text_ids)]
        points, clusters = rows.clustered
        columns = without_text(rows.points, rows.text_ids).numpy().T
        levels = np.array([coarse_levels(column, N_LEVELS) for column in columns], np.float32)
        signal = cls(rows.reference, rows.text_ids, 3, N_LEVELS, torch.from_numpy(levels))
        scores = torch.cat([signal._normal_scores(part).float() for part in points.split(2**14)])
        return [replace(signal, centres=cluster_means(scores, clusters))]

    @cached_property
    def _quantiles(self) -> Tensor:
        """Of each coordinate: [d, Q]."""
        if self.levels is not None:
            return self.levels
        ordered = without_text(self.reference.points, self.text_ids).sort(0).values
        places = torch.linspace(0, len(ordered) - 1, min(len(ordered), self.n_quantiles))
        return ordered[places.round().long()].T.contiguous()

    def _normal_scores(self, points: Tensor) -> Tensor:
        """Each coordinate as the normal quantile of its rank among the training rows."""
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
        if self.centres is not None:
            return self.reference.index_of(self.centres)
        return Index(self._normal_scores(self.reference.points).float())

    def score(self, seen: Observation) -> Tensor:
        scores = self._normal_scores(seen.chunk.points)
        closest = self._index.nearest(scores, self.n_neighbours)[1]
        centres = self._index.rows[closest].double().mean(1)
        return (scores - centres).square().sum(1).sqrt()
