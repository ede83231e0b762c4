"""All of the user's rows that a model holds, if `max_stored_rows` asked for any."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from demur.data.structure import Dependence
from demur.saved import Saved
from demur.trust.reference import Reference

HOLDS_ROWS = (
    "This model holds {:,} of your {}, and whoever has its file can read them. To keep only "
    "summaries, fit without --max-stored-rows (in Python: max_stored_rows=0)."
)


@dataclass(frozen=True)
class TrainingRows(Reference):
    """A random sample of them."""

    keys = "points features thumbnails dependence"
    rows_each = 1
    dependence: Dependence

    def texts(self, coordinates: Tensor) -> Tensor:
        return self.points[:, coordinates]

    def spreads(self, positions: Any, coordinate: int) -> Tensor:
        return torch.zeros(positions.shape)

    @property
    def scatter(self) -> Tensor:
        return torch.zeros(self.points.shape[1])


@dataclass(frozen=True)
class StoredRows(Saved):
    keys = "training calibration"
    training: TrainingRows
    calibration: Tensor
    """The points of the first rows of `Calibration.alarms`, for the drift test."""

    @property
    def n_rows(self) -> int:
        return len(self.training.points) + len(self.calibration)
