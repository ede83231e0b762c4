"""A row's series as one more column: its recent outcomes, less its level and over its spread.

They do not depend on the horizon, so neither does the alarm.
"""

from typing import Any, Self

import numpy as np
from torch import Tensor

from demur.columns.schema import Cells, Schema
from demur.encoding.drift_features import DriftFeature, Features
from demur.encoding.scaling import Floats
from demur.encoding.table.block import Block, Positions, Similar
from demur.encoding.table.history import Lags, SeriesHistory
from demur.encoding.table.lags import N_OF_ORIGIN
from demur.errors import InputError
from demur.saved import Tree

PAST = "(the series' past)"
LARGEST = 6.0


class SeriesBlock(Block):
    kind = "series"

    def __init__(self, history: SeriesHistory) -> None:
        self.history = history
        self.names = [PAST]
        self.column_ids = np.zeros(N_OF_ORIGIN, np.int64)
        # The whole past counts in distances as much as one number does.
        self.weight = N_OF_ORIGIN**-0.5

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
        return lags.past.x[rows, :N_OF_ORIGIN].clip(-LARGEST, LARGEST)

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
