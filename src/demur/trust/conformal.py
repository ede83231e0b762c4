"""Split-conformal p-values and thresholds.

Where rows come in groups, each group counts once and shares that weight among its rows. The
guarantees then hold for a row of a new group (Lee, Barber and Willett 2023). With weights,
they hold for the weighted population too (Tibshirani et al. 2019), as nearly as the weight of a new
row can be foreseen.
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
    def of(
        cls,
        scores: Tensor,
        tolerance: float,
        groups: Tensor | None = None,
        weights: Tensor | None = None,
    ) -> Self:
        """The p-value is the share of the `scores` at least as large, counting in the new row.

        With `weights` it is the larger of that and their share of all weight.
        """
        edges, order = scores.sort()
        units = torch.arange(len(scores))
        if groups is not None:
            units = groups.unique(return_inverse=True)[1]
        sizes = units.bincount().double()
        levels = _levels(1 / sizes[units[order]], len(sizes), 1.0)
        if weights is not None and weights.any():
            totals = units.bincount(weights.double())
            # A new row is likelier to come from a heavy unit, so this is the weight to expect.
            of_new = float(totals.square().sum() / totals.sum())
            levels = levels.maximum(_levels(weights.double()[order], float(totals.sum()), of_new))
        return cls(edges, levels, tolerance, 0 if groups is None else len(sizes))

    @cached_property
    def smallest(self) -> float:
        return float(self.levels[-1])

    @property
    def worth(self) -> int:
        """How many rows, or groups, would allow the `smallest` p-value if all counted alike."""
        return math.floor(1 / self.smallest + 1e-9) - 1

    @property
    def unit(self) -> str:
        return "groups" if self.n_groups else "rows"

    @property
    def described(self) -> str:
        count = self.n_groups or len(self.edges)
        weighted = f", which by their weights are worth {self.worth}," if self.worth < count else ""
        return f"{count} calibration {self.unit}{weighted}"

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
        """The p-value up to which rows are flagged. No rate turns the alarm off."""
        check_range("false_alarm_rate", false_alarm_rate, 0, 1, ends="()")
        if false_alarm_rate >= self.smallest:
            return false_alarm_rate
        warn(
            f"{self.described} are too few for a false-alarm rate of {false_alarm_rate:g}, which "
            f"needs {np.ceil(1 / false_alarm_rate) - 1:.15g}. Only rows stranger than all of them "
            f"are flagged, which promises {self.smallest:.3g} (1/{self.worth + 1})."
        )
        return self.smallest

    def threshold(self, coverage: float) -> float:
        """`bound`, or a refusal that gives the most that can be had."""
        check_range("coverage", coverage, 0, 1, ends="()")
        if math.isfinite(bound := self.bound(coverage)):
            return bound
        most = 1 - float(self.levels[int(self.edges.isfinite().sum())])
        largest = f"the largest coverage possible is {math.floor(1e4 * most + 1e-6) / 1e4:g}"
        if n_beyond := int(self.edges.isinf().sum()):
            raise InputError(
                f"{n_beyond:,} of the {len(self.edges):,} calibration rows have a class that "
                "training never saw, or a target outside the bounds. New rows will too, so "
                f"{largest}. Ask for less, or fit again with the rare classes merged, or with "
                "other bounds."
            )
        raise InputError(
            f"With {self.described} {largest} ({self.worth}/{self.worth + 1}). A coverage of "
            f"{coverage:g} needs {needed_for(coverage)} {self.unit}: ask for less, or calibrate "
            "on more."
        )


def needed_for(share: float) -> int:
    """The fewest calibration rows by which a bound can hold for this share of new ones."""
    return math.ceil(share / (1 - share) - 1e-9)


def _levels(weights: Tensor, total: float, of_new: float) -> Tensor:
    above = torch.cat([weights.flip(0).cumsum(0).flip(0), weights.new_zeros(1)])
    return ((of_new + above) / (of_new + total)).clamp_max(1)


Columns = dict[str, Tensor]
"""Of held-out rows: the fused "score", the "loss", the conformity's `scores`, and any "group".
`records.py` says how they are kept."""


@dataclass(frozen=True)
class Alarms(Saved):
    """The fused `scores` [n] of rows that took no part in the fit, in a random order."""

    keys = "scores dependence"
    scores: Tensor
    dependence: Dependence

    def scale(self, tolerance: float) -> Scale:
        return Scale.of(self.scores, tolerance, self.dependence.groups, self.dependence.weights)
