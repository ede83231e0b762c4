"""Tables as a kind of input, and the defaults for them."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.encoding.schema import Schema, as_frame
from demur.encoding.space import Rows
from demur.encoding.table.encoder import BLOCKS, EncodedTable, TableEncoder
from demur.ensemble import MLP, Pretrained
from demur.ensemble.cnn import ImageNetwork
from demur.errors import InputError
from demur.fitting.kind import InputKind
from demur.fitting.options import Options
from demur.method import Plan, Recipe
from demur.notes import Notes, aligned

LISTED_COLUMNS = 60
BIN_BUDGET = 256
SMALL, LARGE = 2000, 20_000
MANY_COLUMNS, MANY_DIRECTIONS = 60, 40


def _n_directions(x: Rows) -> int:
    """How many principal directions hold 99% of the variance. Near copies of a column add none."""
    rows = x[torch.arange(min(len(x), 500))].double()
    centred = rows - rows.mean(0)
    variances = torch.linalg.eigvalsh(centred @ centred.T).flip(0)
    return int((variances.cumsum(0) < 0.99 * variances.sum()).sum()) + 1


def _describe(schema: Schema) -> str:
    rows = schema.describe()
    shown = [row for i, row in enumerate(rows) if i < LISTED_COLUMNS or row[1] != "number"]
    table = aligned(((a, b, re.sub(r" \(in Python: .*\)$", "", c)) for a, b, c in shown), "  ")
    if len(shown) < len(rows):
        table += f"\n  and {len(rows) - len(shown):,} more columns of numbers"
    return f"Columns (change with --number, --category, --date or --ignore COL):\n{table}"


class TableKind(InputKind):
    held_out_shares = (0.15, 0.1)

    @staticmethod
    def read(X: Any, options: Options, notes: Notes) -> pd.DataFrame:
        return as_frame(X)

    @property
    def columns(self) -> Mapping[str, str] | None:
        return self.options.columns

    def fingerprints(self) -> NDArray[np.uint64] | None:
        frame = self.inputs
        if self.options.drop_duplicates:
            # An ID would set every row apart.
            frame = frame[list(self._schema_of_all_rows().used)]
        try:
            return pd.util.hash_pandas_object(frame, index=False).to_numpy()
        except (TypeError, UnicodeError):
            return None  # A cell is a list or the like, which reading the column will name.

    def check_like(self, others: Iterable[Any]) -> None:
        for other in others:
            self._schema_of_all_rows().read(other)

    def _schema_of_all_rows(self) -> Schema:
        rows, order = np.arange(len(self.inputs)), self.options.date_order
        return Schema.infer(self.inputs, rows, self.columns, order, BLOCKS)

    def encode(self, training: NDArray[np.int64], strata: Tensor | None) -> EncodedTable:
        options = self.options
        if isinstance(options.network, ImageNetwork | Pretrained):
            raise InputError(f"The {options.network.name} network takes images, not a table.")
        encoded = TableEncoder.fit(self.inputs, training, options.columns, options.date_order)
        self.notes.log(_describe(encoded.encoder.schema))
        for notice in encoded.encoder.schema.notices:
            self.notes.warn(notice)
        return encoded

    def plan(self, encoder: TableEncoder, x: Rows) -> Plan:
        n_rows, n_numbers = len(x), encoder.space.n_numbers
        is_wide = encoder.space.n_columns >= MANY_COLUMNS and _n_directions(x) >= MANY_DIRECTIONS
        # The bins share a budget, so that wide tables neither overfit nor slow down.
        bins = min(BIN_BUDGET // max(n_numbers, 1), 32)
        hidden = (128 if n_rows < LARGE else 192,) * (2 if n_rows < SMALL else 3)
        network = self.options.network or MLP(hidden, bins=bins if bins >= 3 else 0, contrasts=True)
        rate = 5e-3 if n_rows < SMALL or n_rows >= LARGE else 1e-2
        recipe = Recipe(
            max_steps=int(np.clip(50 * round(0.3 * n_rows**0.5), 400, 10_000)),
            batch_size=128 if n_rows < LARGE else 256,
            learning_rate=rate if isinstance(network, MLP) else 2e-3,
            betas=(0.9, 0.99),
            weight_decay=0.3 * min(1, 5000 / n_rows),
            schedule="cosine",
            warmup=0.03,
            clip=10.0,
            average=0.05,
            keep="error",
            sparsity=0.3 * min(1, SMALL / n_rows) ** 0.5 if is_wide else 0.0,
        )
        return Plan(network, 5, recipe)
