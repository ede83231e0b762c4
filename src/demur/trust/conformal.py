"""Split-conformal p-values, intervals and label sets."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from demur.errors import InputError, warn
from demur.saved import Saved
from demur.settings import check_range


@dataclass(frozen=True)
class Alarms(Saved):
    """The fused `scores` [n] of rows that took no part in the fit. `points` holds the first few of
    those rows, if rows may be stored, for the drift test. Scores within `tolerance` are ties."""

    keys = "scores points tolerance"
    scores: Tensor
    points: Tensor
    tolerance: float

    def p_values(self, scores: Tensor) -> Tensor:
        """(1 + the calibration scores at least as large) / (n + 1)."""
        if torch.compiler.is_exporting():
            # ONNX has no binary search.
            smaller = (self.scores < (scores - self.tolerance)[:, None]).sum(1)
        else:
            smaller = torch.searchsorted(self.scores.sort().values, scores - self.tolerance)
        return (1 + len(self.scores) - smaller).double() / (len(self.scores) + 1)

    def check_rate(self, false_alarm_rate: float) -> None:
        check_range("false_alarm_rate", false_alarm_rate, 0, 1, ends="()")
        n_rows = len(self.scores)
        if false_alarm_rate < 1 / (n_rows + 1):
            smallest = math.ceil(1e5 / (n_rows + 1)) / 1e5
            warn(
                f"With {n_rows} calibration rows the smallest false-alarm rate possible is "
                f"{smallest:g} (1/{n_rows + 1}), so at {false_alarm_rate:g} only unreadable rows "
                f"are flagged. That rate needs {math.ceil(1 / false_alarm_rate) - 1} rows."
            )


@dataclass(frozen=True)
class Coverage(Saved):
    """How far off the predictions were, on rows that took no part in the fit."""

    keys = "conformity tolerance"
    conformity: Tensor
    tolerance: float

    def threshold(self, coverage: float) -> float:
        """The conformity that a new row stays within, with probability at least `coverage`."""
        check_range("coverage", coverage, 0, 1, ends="()")
        n_rows = len(self.conformity)
        rank = max(math.ceil((n_rows + 1) * coverage - 1e-9), 1)
        if rank > n_rows:
            largest = math.floor(1e4 * n_rows / (n_rows + 1)) / 1e4
            raise InputError(
                f"With {n_rows} calibration rows the largest coverage possible is {largest:g} "
                f"({n_rows}/{n_rows + 1}). A coverage of {coverage:g} needs "
                f"{math.ceil(coverage / (1 - coverage) - 1e-9)} rows: ask for less, or calibrate "
                "on more."
            )
        return float(self.conformity.kthvalue(rank).values) + self.tolerance
