"""Outcomes that are far out, or in other units. Each is judged by its own row's interval."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from demur.errors import InputError
from demur.tasks.intervals import Intervals
from demur.tasks.prediction import Prediction

GROWTH = 1.25
"""A few rows raise the largest score that is kept by no more than this."""
FAR = 2.0
"""In multiples of the largest ordinary score."""
ABSURD = 20.0
"""In multiples of the score that nine rows in ten stay within."""
OTHER_UNIT = 7.0
FEW = 3
"""Fewer rows than this, or a tenth of a batch, show no change."""
ISOLATED = 3.0
MIN_ROWS = 5
RECENT_ROWS = 200
OVERRIDE = "pass accept_change=True (--accept-change)"


def largest_ordinary(old: Tensor, new: Tensor) -> float:
    """The largest score so far, or one that many `new` rows reach, which shows a change."""
    falling = old[old.isfinite()].sort(descending=True).values.tolist()
    if len(falling) < FEW:
        return math.inf
    # The calibration rows may hold a slip too.
    largest = min(falling[0], ISOLATED * falling[FEW - 1])
    n_needed = max(FEW, len(new) // 10 + 1)
    if len(new) < n_needed:
        return largest
    return max(largest, float(new.topk(n_needed).values[-1]))


class Strays(NamedTuple):
    is_far: Tensor
    ceiling: float
    """On the conformity that is kept."""


def find_strays(
    intervals: Intervals, prediction: Prediction, y: Tensor, conformity: Tensor, old: Tensor
) -> Strays:
    """`conformity` is that of `y`, and finite beyond the bounds. `old` is that of earlier rows.

    A batch that is mostly in other units is refused.
    """
    target = intervals.target
    usual = _usual(old)
    free = intervals.unbounded()
    lower = free.quantile(prediction, -usual, -1)
    upper = free.quantile(prediction, usual, 1)
    values = free.target.in_units(y)
    predicted = free.target.in_units(prediction.value)
    is_larger = values.abs() > OTHER_UNIT * lower.abs().maximum(upper.abs())
    is_smaller = (values != 0) & (OTHER_UNIT * values.abs() < lower.maximum(-upper))
    # Where there is hardly any noise, a drift of a few per cent is far out too.
    is_unlike = (values - predicted).abs() > predicted.abs() / 3
    is_foreign = is_larger | is_smaller | (is_unlike & (conformity > ABSURD * usual))
    # Zero is the same in any unit, and may be most of the targets.
    n_not_zero = int((y != -target.centre / target.scale).sum())
    n_unheard_of = int((is_foreign & (conformity > largest_ordinary(old, old[:0]))).sum())
    n_foreign = int(is_foreign.sum())
    is_most = n_foreign >= FEW and n_foreign > len(y) / 2
    if is_most or (n_unheard_of >= MIN_ROWS and n_unheard_of > n_not_zero / 2):
        row = int(is_foreign.nonzero()[0])
        raise InputError(
            f"{n_foreign:,} of these {len(y):,} targets look as if they were in other units, or "
            f"stood for missing ones: one is {values[row]:.4g} where {predicted[row]:.4g} was "
            f"predicted. Nothing was changed. Mend them, or if they are right, {OVERRIDE}."
        )
    largest = max(largest_ordinary(old, conformity[~is_foreign]), 1.0)
    return Strays(conformity > FAR * largest, GROWTH * largest)


def _usual(old: Tensor) -> float:
    recent = old[old.isfinite()][-RECENT_ROWS:]
    if not len(recent):
        return 1.0
    # The very latest show a change that was accepted.
    return max(float(recent.quantile(0.9)), float(recent[-MIN_ROWS:].median()), 1.0)


def no_strays(n_rows: int) -> Strays:
    return Strays(torch.zeros(n_rows, dtype=torch.bool), math.inf)
