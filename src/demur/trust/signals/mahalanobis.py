"""The distance from one Gaussian, for a model that has neither centres nor rows."""

from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor

from demur.encoding.gaussian import GaussianFit
from demur.saved import Tree
from demur.trust.signals.base import Observation, OrdinaryRows, Signal, without_text


@dataclass(eq=False)
class Mahalanobis(Signal):
    name = "mahalanobis"
    gaussian: GaussianFit
    text_ids: Tensor | None

    @classmethod
    def fit(cls, rows: OrdinaryRows) -> list[Self]:
        return [cls(rows.gaussian, rows.text_ids)]

    def score(self, seen: Observation) -> Tensor:
        return self.gaussian.mahalanobis(without_text(seen.chunk.points, self.text_ids))

    def to_tree(self) -> Tree:
        return {"gaussian": self.gaussian.to_tree(), "text_ids": self.text_ids}

    @classmethod
    def from_tree(cls, tree: Tree, reference: Any) -> Self:
        return cls(GaussianFit.from_tree(tree["gaussian"]), tree["text_ids"])
