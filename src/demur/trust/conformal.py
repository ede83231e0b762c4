"""Split-conformal p-values and thresholds.

Where rows come in groups, each group counts once and shares that weight among its rows. The
guarantees then hold for a row of a new group (Lee, Barber and Willett 2023).
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from demur.data.structure import Dependence
from demur.errors import InputError
from demur.notices import warn
from demur.saved import Saved
from demur.settings import check_range


@dataclass(frozen=True)
class Scale:
    """A score that is above k of the rising `edges` has the p-value `levels[k]`."""

    edges: Tensor
    levels: Tensor
    tolerance: float
    """Scores this close are ties."""
    n_groups: int = 0

    @classmethod
    def of(cls, scores: Tensor, tolerance: float, groups: Tensor | None = None) -> Self:
        """The p-value is (1 + the weight of the `scores` at least as large) / (1 + all weight)."""
        edges, order = scores.sort()
        weights = torch.ones(len(scores), dtype=torch.float64)
        n_groups = 0
        if groups is not None:
            _, codes, sizes = groups.unique(return_inverse=True, return_counts=True)
            weights = weights / sizes[codes[order]]
            n_groups = len(sizes)
        above = torch.cat([weights.flip(0).cumsum(0).flip(0), weights.new_zeros(1)])
        return cls(
            edges, ((1 + above) / (1 + (n_groups or len(scores)))).clamp_max(1), tolerance, n_groups
        )

    @cached_property
    def smallest(self) -> float:
        return float(self.levels[-1])

    def p_values(self, scores: Tensor) -> Tensor:
        if torch.compiler.is_exporting():
            # ONNX has no binary search.
            return self.levels[(self.edges < (scores - self.tolerance)[:, None]).sum(1)]
        return self.levels[torch.searchsorted(self.edges, scores - self.tolerance)]

    def bound(self, share: float) -> float:
        """What a new score stays within with probability `share`. With too few rows, infinity."""
        n_too_low = np.count_nonzero(self.levels.numpy()[1:] > 1 - share + 1e-12)
        if n_too_low == len(self.edges):
            return math.inf
        return float(self.edges.numpy()[n_too_low]) + self.tolerance

    def checked_rate(self, false_alarm_rate: float) -> float:
        """The p-value up to which rows are flagged."""
        check_range("false_alarm_rate", false_alarm_rate, 0, 1, ends="()")
        if false_alarm_rate >= self.smallest:
            return false_alarm_rate
        count = round(1 / self.smallest) - 1
        needed = f"{np.ceil(1 / false_alarm_rate) - 1:.15g}"
        if self.n_groups:
            # Few groups are common, and an alarm that is off would be worse than a looser one.
            warn(
                f"{count} calibration groups are too few for a false-alarm rate of "
                f"{false_alarm_rate:g}, which needs {needed}. Only rows stranger than all of "
                f"theirs are flagged, which promises {self.smallest:.3g} (1/{count + 1})."
            )
            return self.smallest
        warn(
            f"With {count} calibration rows the smallest false-alarm rate possible is "
            f"{math.ceil(1e5 / (count + 1)) / 1e5:g} (1/{count + 1}), so at {false_alarm_rate:g} "
            f"only unreadable rows are flagged. That rate needs {needed} rows."
        )
        return false_alarm_rate

    def threshold(self, coverage: float) -> float:
        """`bound`, or a word on why there is none."""
        check_range("coverage", coverage, 0, 1, ends="()")
        if 1 - coverage + 1e-12 >= self.smallest:
            return self.bound(coverage)
        count = round(1 / self.smallest) - 1
        needed = math.ceil(coverage / (1 - coverage) - 1e-9)
        largest = f"{math.floor(1e4 * count / (count + 1)) / 1e4:g} ({count}/{count + 1})"
        if self.n_groups:
            warn(
                f"{count} calibration groups are too few for a coverage of {coverage:g}, which "
                f"needs {needed}. All of their rows are covered, which promises {largest}."
            )
            return float(self.edges[-1]) + self.tolerance
        raise InputError(
            f"With {count} calibration rows the largest coverage possible is {largest}. A coverage "
            f"of {coverage:g} needs {needed} rows: ask for less, or calibrate on more."
        )


Columns = dict[str, Tensor]
"""Of held-out rows: the fused "score", the "loss", the conformity's `scores`, and any "group".
`records.py` says how they are kept."""


@dataclass(frozen=True)
class Alarms(Saved):
    """The fused `scores` [n] of rows that took no part in the fit, in a random order."""

    keys = "scores dependence"
    scores: Tensor
    dependence: Dependence
