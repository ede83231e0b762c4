"""The mean distance to the nearest training texts, for each text beside other columns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from torch import Tensor

from demur.neighbours import Index
from demur.trust.signals.base import NeighbourSignal, Observation, OrdinaryRows


@dataclass(eq=False)
class TextDistance(NeighbourSignal):
    name = "text"
    number: int
    """Which of the texts, counting from 1."""
    coordinates: Tensor
    n_neighbours: int

    @classmethod
    def fit(cls, rows: OrdinaryRows) -> list[Self]:
        if rows.reference is None or rows.text_ids is None:
            return []
        numbers = range(1, int(rows.text_ids.max()) + 1)
        count = rows.n_neighbours(3, 1)
        return [cls(rows.reference, number, rows.text_ids == number, count) for number in numbers]

    @property
    def label(self) -> str:
        return f"{self.name} {self.number}"

    @cached_property
    def _index(self) -> Index:
        return Index(self.reference.texts(self.coordinates))

    def score(self, seen: Observation) -> Tensor:
        texts = seen.chunk.points[:, self.coordinates]
        return self._index.nearest(texts, self.n_neighbours)[0].mean(1)
