"""Which columns drive the prediction."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self, cast

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.dummy import DummyRegressor
from sklearn.inspection import permutation_importance
from torch import Tensor

from demur.encoding.encoder import Encoded
from demur.encoding.table.series import PAST
from demur.randomness import seeded
from demur.tasks.target import Target
from demur.torch_settings import in_standard_torch
from demur.trust.assessor import Assessor

MAX_ROWS = 1000
MAX_COLUMNS = 300
N_REPEATS = 3
ROWS_TO_PREDICT = 100_000


@dataclass(frozen=True)
class Importance:
    """Some encoded rows and their targets, kept because few evaluations are asked for this."""

    model: Assessor
    x: Tensor
    y: Tensor
    baseline: Tensor | None
    given: pd.DataFrame | None
    """The same rows as the user gave them, for a predictor that reads those."""

    @classmethod
    def of(cls, model: Assessor, encoded: Encoded, rows: Tensor, y: Tensor) -> Self | None:
        if model.encoder.column_of_coordinates() is None or model.predictor.columns:
            return None
        some = torch.randperm(len(y), generator=seeded(0))[:MAX_ROWS]
        given = None
        if model.predictor.reads_given:
            given = model.encoder.as_rows(encoded.given).iloc[rows[some].numpy()]
        return cls(model, encoded[rows[some]], y[some], encoded.baseline(rows[some]), given)

    def _shuffled(self, names: list[str], donors: NDArray[np.int64]) -> pd.DataFrame | None:
        if self.given is None or (schema := self.model.encoder.schema) is None:
            return None
        frame = self.given.iloc[: len(donors)].copy()
        places = dict(zip(schema.used, schema.positions(frame), strict=True))
        for column in np.flatnonzero((donors != np.arange(len(donors))[:, None]).any(0)):
            if (place := places.get(names[column])) is None:
                continue
            frame.isetitem(place, frame.iloc[donors[:, column], place].array)
        return frame

    @cached_property
    @in_standard_torch
    def table(self) -> pd.DataFrame | None:
        """By how much the loss rises when each column is shuffled, with its standard deviation."""
        model = self.model
        columns = self.model.encoder.column_of_coordinates()
        if columns is None or len(columns[0]) > MAX_COLUMNS:
            return None
        names, owners = columns
        n_rows = min(len(self.y), ROWS_TO_PREDICT // (N_REPEATS * len(names)))

        def score(_: object, donors: NDArray[np.int64], y: object) -> float:
            chunk = model.encoder.made_up(self.x.gather(0, torch.tensor(donors)[:, owners]))
            chunk = chunk._replace(rows=torch.arange(n_rows), given=self._shuffled(names, donors))
            if self.baseline is not None:
                chunk = chunk._replace(baseline=self.baseline[:n_rows])
            prediction = model.corrected(model.predictor.predict(chunk))
            return -float(cast(Target, model.target).loss(prediction, self.y[:n_rows]).nanmean())

        # What is shuffled is the row that each cell comes from, so no cell is parsed again.
        donors = np.tile(np.arange(n_rows)[:, None], len(names))
        found = permutation_importance(
            DummyRegressor(), donors, None, scoring=score, n_repeats=N_REPEATS, random_state=0
        )
        table = pd.DataFrame({"rise": found.importances_mean, "std": found.importances_std}, names)
        # The past of a series acts through the baseline, which no shuffle here touches.
        return table.drop(PAST, errors="ignore").sort_values("rise", ascending=False)
