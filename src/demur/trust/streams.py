"""What is kept of the rows so far: the latest, with their groups and weights."""

from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor

from demur.trust.conformal import Scale

MAX_ROWS = 5000
"""Or as many as calibrated the model, since a rare class or a strict rate may need them all."""
MIN_ROWS_OF_GROUP = 25


class Stream(NamedTuple):
    """Scores, oldest first. One that no threshold can cover is infinite."""

    scores: Tensor
    groups: Tensor | None = None
    weights: Tensor | None = None

    def take(self, which: Any) -> "Stream":
        groups, weights = (None if part is None else part[which] for part in self[1:])
        return Stream(self.scores[which], groups, weights)

    def scale(self, tolerance: float) -> Scale:
        return Scale.of(self.scores, tolerance, self.groups, self.weights)

    def capped(self, ceiling: float) -> "Stream":
        return self._replace(scores=capped(self.scores, ceiling))

    def coverable(self) -> "Stream":
        return self._replace(scores=coverable(self.scores))

    def joined(self, new: "Stream") -> "Stream":
        """The latest of both. `new` has whatever these have."""
        groups = weights = None
        if self.groups is not None and new.groups is not None:
            new = new.take(thinned(self.groups, new.groups))
        if self.groups is not None and new.groups is not None:
            groups = torch.cat([self.groups, renumbered(self.groups, new.groups)])
        if self.weights is not None and new.weights is not None:
            weights = torch.cat([self.weights, new.weights])
        both = Stream(torch.cat([self.scores, new.scores]), groups, weights)
        return both.take(slice(-max(len(self.scores), MAX_ROWS), None))


def capped(scores: Tensor, ceiling: float) -> Tensor:
    return scores.clamp_max(ceiling).where(scores.isfinite(), scores)


def coverable(scores: Tensor) -> Tensor:
    """With the largest finite score in place of any infinite one."""
    return scores.clamp_max(scores.nan_to_num(0, 0, 0).max())


def thinned(old_groups: Tensor, new_groups: Tensor) -> Tensor:
    """Which new rows to keep, so that one vast group does not push out all the others."""
    sizes = old_groups.unique(return_counts=True)[1].tolist()
    codes = pd.Series(new_groups.numpy())
    places = torch.tensor(codes.groupby(codes).cumcount().to_numpy())
    return places < max([MIN_ROWS_OF_GROUP, *sizes])


def renumbered(old_groups: Tensor, new_groups: Tensor) -> Tensor:
    """A model keeps no group's name, so those of a new batch count as others."""
    return new_groups + (old_groups.max() + 1 if len(old_groups) else 0)


def latest(is_weighed: Tensor, n_old: int) -> Tensor:
    """Which rows to keep. Those that came without a weight push out none that have one."""
    kept = torch.zeros_like(is_weighed)
    for kind in (is_weighed, ~is_weighed):
        limit = max(int(kind[:n_old].sum()), MAX_ROWS)
        kept[kind.nonzero()[-limit:, 0]] = True
    return kept


def safest(first: Scale, second: Scale) -> Scale:
    """The scale that gives each score the larger of two p-values."""
    edges = torch.cat([first.edges, second.edges]).sort().values
    one, other = (s.levels[torch.searchsorted(s.edges, edges, right=True)] for s in (first, second))
    levels = torch.cat([first.levels[:1], one.maximum(other)])
    return Scale(edges, levels, first.tolerance, first.n_groups)
