"""Split-conformal p-values, intervals and label sets."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from demur.errors import InputError, warn
from demur.settings import check_range


@dataclass(frozen=True)
class Calibration:
    """What rows that took no part in the fit look like to the model.

    `scores` [n] are their fused scores and `conformity` how far off their predictions were.
    `points` holds the first few of them, if rows may be stored, for the drift test. Scores closer
    than `tolerance` are ties: a repeated row must not beat its twin by a rounding error.
    """

    scores: Tensor
    conformity: Tensor
    points: Tensor
    tolerance: float

    def p_values(self, scores: Tensor) -> Tensor:
        """(1 + the calibration scores at least as large) / (n + 1)."""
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


def label_conformity(probabilities: Tensor) -> Tensor:
    """How far each label is from being predicted: [B, K] -> [B, K].

    The likeliest label scores 0, so no set is empty, and the threshold accounts for that.
    """
    return (1 - probabilities).scatter(1, probabilities.argmax(1, keepdim=True), 0.0)
