"""The whitened distance to the nearest centres or rows, over how far those are from their own.

Near a tight cluster, a small distance is already strange.
"""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from demur.trust.signals.base import Observation
from demur.trust.signals.whitened import WhitenedDistance


@dataclass(eq=False)
class Isolation(WhitenedDistance):
    name = "isolation"
    relative_floor: float = 0.1
    absolute_floor: float = 1e-3

    @cached_property
    def _radii(self) -> Tensor:
        """How far each point is from its own neighbours, with a floor: [n]."""
        index = self.searcher.index
        radii = index.nearest(index.rows, self.n_neighbours + 1)[0].sum(1) / self.n_neighbours
        return radii + self.relative_floor * radii.mean() + self.absolute_floor

    def score(self, seen: Observation) -> Tensor:
        distances, closest = seen.once(self.searcher.nearest)
        return distances.mean(1) / self._radii[closest].mean(1)
