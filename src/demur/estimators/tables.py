"""Tables as a kind of input, and the defaults for them."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor

from demur.encoding.encoder import Encoder
from demur.encoding.schema import Cells, Schema, as_frame
from demur.encoding.space import Rows
from demur.encoding.table.encoder import EncodedTable, TableEncoder
from demur.encoding.table.space import TableSpace
from demur.ensemble import MLP, Pretrained
from demur.ensemble.cnn import ImageNetwork
from demur.errors import InputError
from demur.estimators.modality import Modality
from demur.estimators.options import Options
from demur.likelihood import Categorical, Likelihood
from demur.method import Plan, Recipe
from demur.randomness import integers, normal
from demur.trust.reasons import TableReasons

if TYPE_CHECKING:
    from demur.estimators.model import Model

BIN_BUDGET = 256
SMALL, LARGE = 2000, 20_000
MANY_COLUMNS, MANY_DIRECTIONS = 60, 40


def _n_directions(x: Rows) -> int:
    """How many principal directions hold 99% of the variance. Near copies of a column add none."""
    rows = x[torch.arange(min(len(x), 500))].double()
    centred = rows - rows.mean(0)
    variances = torch.linalg.eigvalsh(centred @ centred.T).flip(0)
    return int((variances.cumsum(0) < 0.99 * variances.sum()).sum()) + 1


class Tables(Modality):
    name = "table"

    def recognises(self, X: Any) -> bool:
        return True

    def read(self, X: Any) -> pd.DataFrame:
        return as_frame(X)

    def fingerprints(self, inputs: pd.DataFrame) -> NDArray[np.uint64] | None:
        try:
            return pd.util.hash_pandas_object(inputs, index=False).to_numpy()
        except TypeError:
            return None  # A cell is a list or the like, which reading the column will name.

    def fit_encoder(
        self, inputs: pd.DataFrame, training_rows: NDArray[np.int64], options: Options
    ) -> tuple[TableEncoder, EncodedTable]:
        if isinstance(options.network, ImageNetwork | Pretrained):
            raise InputError(f"The {options.network.name} network takes images, not a table.")
        schema = Schema.infer(inputs, training_rows, options.columns, options.date_order)
        cells = schema.read(inputs)
        encoder = TableEncoder.fit(schema, cells, training_rows)
        return encoder, EncodedTable(encoder, cells)

    def encoder_from_json(self, state: dict[str, Any]) -> TableEncoder:
        return TableEncoder.from_json(state)

    def plan(self, encoder: Encoder, likelihood: Likelihood, x: Rows, options: Options) -> Plan:
        assert isinstance(encoder.space, TableSpace)
        n_rows, n_numbers = len(x), encoder.space.n_numbers
        is_wide = encoder.space.n_columns >= MANY_COLUMNS and _n_directions(x) >= MANY_DIRECTIONS
        # The bins share a budget, so that wide tables neither overfit nor slow down.
        bins = min(BIN_BUDGET // max(n_numbers, 1), 32)
        hidden = (128 if n_rows < LARGE else 192,) * (2 if n_rows < SMALL else 3)
        network = options.network or MLP(hidden, bins=bins if bins >= 3 else 0, contrasts=True)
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
            sparsity=0.3 * min(1, SMALL / n_rows) ** 0.5 * is_wide,
        )
        return Plan(network, 5, recipe)

    def signals(self, encoder: Encoder, likelihood: Likelihood) -> dict[str, float]:
        if isinstance(likelihood, Categorical):
            return {"features": 3.0, "evs": 1.5, "whitened": 0.75, "isolation": 0.75}
        return {"epds": 1.0, "whitened": 3.0, "isolation": 0.5}

    def reasons(self, model: "Model", encoded: EncodedTable, rows: Tensor) -> list[str]:
        explainer = TableReasons(encoded, model.detector.reference.bank)
        return [reason for block in rows.split(4096) for reason in explainer.reasons(block)]

    def chain_starts(self, model: "Model", count: int, generator: Generator) -> Tensor:
        """Rows whose columns are drawn independently, so that none is a training row."""
        encoder, bank = model.encoder, model.detector.reference.bank
        assert isinstance(encoder, TableEncoder)
        if len(bank):
            donors = integers(generator, len(bank), count, encoder.space.n_columns)
            return bank.gather(0, donors[:, encoder.space.columns])
        numbers = normal(generator, count, len(encoder.numbers)).numpy()
        codes = np.empty((count, len(encoder.categories)), np.int64)
        for column, coding in enumerate(encoder.categories):
            codes[:, column] = integers(generator, max(coding.own_slots, 1), count).numpy()
        cells = Cells(numbers * encoder.scale + encoder.centre, codes, {}, {})
        return EncodedTable(encoder, cells)[torch.arange(count)]
