"""A row's series as one more column: whether it has lately been near zero.

Its lags are for the linear forecast alone. A network would learn them for one period ahead only.
"""

from typing import Any, Self

import numpy as np
from torch import Tensor

from demur.columns.schema import Cells, Schema
from demur.encoding.drift_features import DriftFeature, Features
from demur.encoding.scaling import Floats
from demur.encoding.table.block import Block, Positions, Similar
from demur.encoding.table.history import Lags, SeriesHistory
from demur.errors import InputError
from demur.saved import Tree

PAST = "(the series' past)"


class SeriesBlock(Block):
    kind = "series"

    def __init__(self, history: SeriesHistory) -> None:
        self.history = history
        self.names = [PAST]
        # All series share each date, so whole periods would be flagged for their place in the year.
        self.unjudged = (history.time_column,)
        self.column_ids = np.zeros(1, np.int64)

    @classmethod
    def fit(
        cls, schema: Schema, names: list[str], cells: Cells, rows: Positions, setup: Any = None
    ) -> Self:
        """`setup` is the `SeriesHistory`."""
        return cls(setup)

    def to_tree(self) -> Tree:
        return {"history": self.history.to_tree()}

    @classmethod
    def from_tree(cls, tree: Tree, schema: Schema) -> Self:
        return cls(SeriesHistory.from_tree(tree["history"]))

    def encode(self, cells: Cells, rows: Positions) -> Floats:
        lags: Lags = cells.parsed[PAST]
        return lags.past.is_near_zero[rows, None].astype(np.float64)

    def decode(self, x: Tensor) -> dict[str, Any]:
        raise InputError("A model of series cannot be sampled: each row needs a past.")

    def phrases(self, cells: Cells, rows: Positions, column: int, similar: Similar) -> list[str]:
        return ["this series' recent outcomes are unlike those in training"] * len(rows)

    def drift_view(self, x: Features, axes: Any) -> Features:
        return x[:, :0]

    def drift_features(
        self, cells: Cells, rows: Positions, x: Features, n_old: int
    ) -> list[DriftFeature]:
        """None: the outcomes have tests of their own."""
        return []
