"""What the columns of one kind offer to the rest of demur."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor

from demur.columns.schema import Cells, Schema
from demur.encoding.drift_features import DriftFeature, Features, distribution
from demur.encoding.encoder import ColumnView
from demur.encoding.scaling import Floats
from demur.encoding.space import InputSpace
from demur.saved import Tree

Positions = NDArray[np.int64]

ORDINARY_SHARE = 0.02
"""Blanks or unseen categories at least this common in training are no evidence of strangeness."""
FAINT = 2.0**-50


def surprise_at(share: float, n_rows: int) -> float:
    """Minus the log-probability of a kind of cell that had this share of the training rows."""
    if share >= ORDINARY_SHARE:
        return 0.0
    # Small tables understate how rare a thing never seen is, so the floor is at most 1e-3.
    return math.log(ORDINARY_SHARE / max(share, min(1 / n_rows, 1e-3) / 2))


class Similar(NamedTuple):
    """For each of B rows, the k points of the model's reference that are most like it."""

    centres: Features
    """[B, k, width]."""
    spreads: Features
    """[B, k]: within each, the standard deviation of the number in question."""
    rows_each: int


class Block(ABC):
    """A slice of the encoded row. `x` is always that slice, and `column` a position in `names`."""

    kind: ClassVar[str]
    largest_gap: ClassVar[float] = math.inf
    """The upper limit of a cell's z-score."""
    is_embedded: ClassVar[bool] = False
    """Whether a cell is so many coordinates that it is judged apart from the rest of its row."""

    names: list[str]
    codings: Sequence[Any] = ()
    """What was learnt of each column, with its `blank_share` and `blank_surprise`."""
    column_ids: Positions
    """The column that each coordinate belongs to. Corruption swaps a column's all together."""
    ranges: Floats = np.zeros((2, 0))
    """The lowest and highest training values of the leading coordinates, which corruption and
    chains may also move freely."""
    unjudged: tuple[str, ...] = ()
    """Columns of other blocks that the network sees, and the alarm does not."""
    n_faint: int = 0
    """So many of its own last coordinates are for the network and the drift test alone. Points
    hold them times `FAINT`, which no distance notices."""
    weight: float = 1.0
    """What the coordinates are multiplied by in distances."""

    @classmethod
    @abstractmethod
    def fit(
        cls, schema: Schema, names: list[str], cells: Cells, rows: Positions, setup: Any = None
    ) -> Self:
        """`setup` is what `TableEncoder.fit` was given for this kind of block."""

    def to_tree(self) -> Tree:
        return {"columns": [coding.to_tree() for coding in self.codings]}

    @classmethod
    @abstractmethod
    def from_tree(cls, tree: Tree, schema: Schema) -> Self: ...

    @abstractmethod
    def encode(self, cells: Cells, rows: Positions) -> NDArray[Any]:
        """[B, width], finite and of roughly unit scale."""

    @abstractmethod
    def decode(self, x: Tensor) -> dict[str, Any]:
        """Each column's values, in the user's form."""

    @abstractmethod
    def phrases(self, cells: Cells, rows: Positions, column: int, similar: Similar) -> list[str]:
        """Each cell beside its like in its `similar` rows, or "" if it is among them."""

    def work_on(self, device: torch.device) -> None:  # noqa: B027
        """Do any heavy work of encoding there."""

    def spaces(self) -> list[tuple[int, InputSpace]]:
        """Runs of coordinates that have a corruption and a noise of their own, by their starts."""
        return []

    def fingerprint(self, cells: Cells, rows: Positions) -> bytes:
        """For an embedded block: what tells these cells from any others, on every machine."""
        return b""

    def details(self) -> dict[str, str]:
        """How columns are used, where their kind does not say it."""
        return {}

    def phrase_alone(self, cells: Cells, row: int, column: int) -> str:
        """A cell that is outside `ranges`, for a model with no reference."""
        return f"{self.names[column]} is outside the range of the training rows"

    def deviation(self, column: int, x: Features, similar: Similar, usual: float) -> Features:
        """How many spreads each row of `x` is from its `similar` rows. Ordinary rows are about
        `usual` from theirs."""
        gaps = x - similar.centres.mean(1)
        return np.linalg.norm(gaps[:, self.column_ids == column], axis=1) / usual

    def is_blank(self, cells: Cells, rows: Positions | slice) -> NDArray[np.bool_]:
        """[B, n_columns], for a block with `codings`."""
        return np.zeros((len(cells.numbers[rows]), len(self.names)), bool)

    def surprise(self, cells: Cells, rows: Positions) -> Floats:
        """Evidence of strangeness that the coordinates hide: nats [B, n_columns]."""
        return self.is_blank(cells, rows) * np.array(
            [c.blank_surprise for c in self.codings] or 0.0
        )

    def surprise_phrase(self, cells: Cells, row: int, column: int) -> str:
        """The cause of a cell's surprise."""
        how_often = "rarely" if self.codings[column].blank_share else "never"
        return f"{self.names[column]} is missing, which it {how_often} was in training"

    def views(self, cells: Cells) -> list[ColumnView]:
        return [ColumnView(is_blank) for is_blank in self.is_blank(cells, slice(None)).T]

    def drift_axes(self, x: Features) -> Tensor | None:
        return None

    def drift_view(self, x: Features, axes: Any) -> Features:
        return x

    def drift_features(
        self, cells: Cells, rows: Positions, x: Features, n_old: int
    ) -> list[DriftFeature]:
        """What the drift test compares. `x` is the view of `n_old` old rows, and then `rows`."""
        return [
            distribution(self.names[column], values, n_old, "its values have shifted")
            for column, values in zip(self.column_ids, x.T, strict=True)
        ]

    def draw(self, count: int, generator: Generator) -> NDArray[Any]:
        """Where chains start if the model has no reference: [count, width]."""
        return np.zeros((count, len(self.column_ids)))

    def draw_from(self, centres: Features, generator: Generator) -> Features:
        """Cells that clusters with these `centres` could hold."""
        return centres
