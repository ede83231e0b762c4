"""Which columns drive the prediction."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.dummy import DummyRegressor
from sklearn.inspection import permutation_importance
from torch import Tensor

from demur.trust.assessor import Assessor

MAX_ROWS, MAX_COLUMNS, N_REPEATS = 1000, 300, 3
ROWS_TO_PREDICT = 100_000


@dataclass(frozen=True)
class Importance:
    """Some encoded rows and their targets, kept because few evaluations are asked for this."""

    model: Assessor
    x: Tensor
    y: Tensor

    @cached_property
    def table(self) -> pd.DataFrame | None:
        """By how much the loss rises when each column is shuffled, with its standard deviation."""
        model, columns = self.model, self.model.encoder.column_of_coordinates()
        if columns is None or len(columns[0]) > MAX_COLUMNS:
            return None
        names, owners = columns
        n_rows = min(len(self.y), ROWS_TO_PREDICT // (N_REPEATS * len(names)))

        def score(_: object, donors: NDArray[np.int64], y: object) -> float:
            x = self.x.gather(0, torch.tensor(donors)[:, owners])
            prediction = model.corrected(model.predictor.predict(model.encoder.made_up(x)))
            return -float(model.task.loss(prediction, self.y[:n_rows]).mean())

        # What is shuffled is the row that each cell comes from, so no cell is parsed again.
        donors = np.tile(np.arange(n_rows)[:, None], len(names))
        found = permutation_importance(
            DummyRegressor(), donors, None, scoring=score, n_repeats=N_REPEATS, random_state=0
        )
        table = pd.DataFrame({"rise": found.importances_mean, "std": found.importances_std}, names)
        return table.sort_values("rise", ascending=False)
