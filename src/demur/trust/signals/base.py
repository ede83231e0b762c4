"""What a signal is fitted on, what it sees of new inputs, and what it must offer."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, ClassVar, Self, cast

from torch import Tensor

from demur.encoding.encoder import Chunk
from demur.encoding.gaussian import GaussianFit
from demur.saved import Tree
from demur.tasks.prediction import Prediction
from demur.tasks.target import Target
from demur.trust.reference import Reference, StoredFeatures

MAX_AXES = 128
SHARED_NEIGHBOURS = 4


def without_text(points: Tensor, text_ids: Tensor | None) -> Tensor:
    """A text's many coordinates would swamp the other columns, so it has a signal of its own."""
    return points if text_ids is None else points[:, text_ids == 0]


@dataclass(frozen=True)
class OrdinaryRows:
    """Training rows."""

    points: Tensor
    classes: Tensor
    """All zero if the rows have none."""
    text_ids: Tensor | None
    """As the encoder has them."""
    offers: frozenset[str]
    """As the predictor has them."""
    reference: Reference | None
    """What the model keeps. A signal may search it, but must save no row itself."""
    clustered: tuple[Tensor, Tensor] | None = None
    """If that is centres: the points of all the rows behind them, and each one's cluster."""
    priors: tuple[Any, Any, float] | None = None
    """What `train_priors` gave, if members with random priors were trained."""
    patches: Any = None
    """What `train_patches` gave, if the inputs have patches."""
    outputs: tuple[Tensor, Tensor] | None = None
    """Of a predictor that is someone else's: some points, and its outputs for them."""

    @cached_property
    def typical(self) -> tuple[Tensor, Tensor]:
        """The points without text, and the classes, of all but the most absurd rows. One of those
        would make its whole direction look ordinary."""
        points = without_text(self.points, self.text_ids)
        lengths = (points - points.median(0).values).square().sum(1)
        is_typical = lengths <= 4 * lengths.quantile(0.99, interpolation="lower")
        return points[is_typical].double(), self.classes[is_typical]

    def n_neighbours(self, of_rows: int, of_centres: int) -> int:
        return of_rows if self.clustered is None else of_centres

    @property
    def n_axes(self) -> int:
        """How many principal axes these rows can support."""
        return min(MAX_AXES, len(self.typical[0]) // 2 + 1)

    @cached_property
    def gaussian(self) -> GaussianFit:
        return GaussianFit.fit(self.typical[0], self.n_axes)


@dataclass(frozen=True)
class Observation:
    """A few inputs, and what the predictor made of them."""

    chunk: Chunk
    prediction: Prediction
    likelihood: Any
    """The predictor's."""
    _found: dict[Any, Any] = field(default_factory=dict)

    def once(self, measure: Callable[[Tensor], Any]) -> Any:
        """`measure` of the points, worked out only once for all the signals that ask."""
        if measure not in self._found:
            self._found[measure] = measure(self.chunk.points)
        return self._found[measure]

    def nearest(self, reference: Reference, count: int) -> tuple[Tensor, Tensor]:
        """`Index.nearest` for the points. One search serves all who ask for a few."""
        searched = max(count, SHARED_NEIGHBOURS)
        if searched not in self._found:
            self._found[searched] = reference.index.nearest(self.chunk.points, searched)
        distances, closest = self._found[searched]
        return distances[:, :count], closest[:, :count]

    def projected(self, features: StoredFeatures) -> Tensor:
        """The predictor's features along the axes of those that are stored."""
        if "projected" not in self._found:
            self._found["projected"] = features.of_members(cast(Tensor, self.prediction.features))
        return self._found["projected"]


class Signal(ABC):
    """One measure of how strange an input is."""

    name: ClassVar[str]
    points_at_a_place: ClassVar[bool] = False
    """Whether its words would mislead if its own value is an ordinary one."""

    @classmethod
    @abstractmethod
    def fit(cls, rows: OrdinaryRows) -> list[Self]:
        """Usually one. None if it cannot be had for this model, and several if it has parts."""

    @abstractmethod
    def score(self, seen: Observation) -> Tensor:
        """Never negative, and higher for stranger inputs: float64 [B]."""

    @abstractmethod
    def to_tree(self) -> Tree:
        """All that its scores depend on, but for the reference."""

    @classmethod
    @abstractmethod
    def from_tree(cls, tree: Tree, reference: Any) -> Self:
        """`reference` is what `OrdinaryRows.reference` was."""

    @property
    def label(self) -> str:
        return self.name

    def describe(self, seen: Observation, row: int, target: Target | None) -> str:
        """What it says of one input, for a reason, if it has words for that."""
        return ""


class MemberSignal(Signal):
    """One that needs nothing but the outputs of an ensemble's members."""

    @classmethod
    def fit(cls, rows: OrdinaryRows) -> list[Self]:
        return [cls()] if "members" in rows.offers else []

    def to_tree(self) -> Tree:
        return {}

    @classmethod
    def from_tree(cls, tree: Tree, reference: Any) -> Self:
        return cls()


@dataclass(eq=False)
class NeighbourSignal(Signal):
    """One that searches the model's reference. Its other fields are its saved state."""

    reference: Reference

    def to_tree(self) -> Tree:
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name != "reference"}

    @classmethod
    def from_tree(cls, tree: Tree, reference: Any) -> Self:
        if reference is None:
            raise ValueError(f"its signal {cls.name} needs rows or centres, and it has neither")
        return cls(reference, **tree)
