"""Standardisation that a few absurd values cannot spoil."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from demur.saved import Saved

Floats = NDArray[np.float64]

ABSURD = 1000.0
"""A value this many typical spreads from the median is taken for an error."""


def plausible(values: Floats) -> NDArray[np.bool_]:
    """Which of the finite `values` are not absurdly far from the rest."""
    with np.errstate(over="ignore"):
        gaps = np.abs(values - np.quantile(values, 0.5, method="lower"))
        # Only the values off the median count, or a mostly-zero column would have no spread.
        others = gaps[gaps > 0]
        if len(others) < 2:
            return np.ones(len(values), bool)
        return gaps <= ABSURD * np.quantile(others, 0.9, method="lower")


def centre_and_scale(values: Floats) -> tuple[float, float]:
    """The mean and standard deviation of the plausible values. The scale of a constant is 0."""
    values = values[np.isfinite(values)]
    if not len(values):
        return 0.0, 0.0
    values = values[plausible(values)]
    if values.min() == values.max():
        return float(values[0]), 0.0
    # Dividing by a power of two is exact, and keeps the squares from overflowing.
    unit = np.ldexp(1.0, int(np.frexp(np.abs(values).max())[1]) - 1)
    return float((values / unit).mean() * unit), float((values / unit).std() * unit)


@dataclass(frozen=True)
class Squash(Saved):
    """Leaves ordinary standard scores alone, and shrinks the others logarithmically."""

    keys = "linear_up_to largest"
    linear_up_to: float = 4.0
    largest: float = 24.0

    def apply(self, z: Floats) -> Floats:
        size = np.abs(z)
        bend = self.linear_up_to
        shrunk = np.minimum(size, bend) + np.log1p(np.maximum(size - bend, 0))
        return np.copysign(np.minimum(shrunk, self.largest), z)

    def undo(self, x: Floats) -> Floats:
        size = np.abs(x)
        bend = self.linear_up_to
        return np.copysign(np.minimum(size, bend) + np.expm1(np.maximum(size - bend, 0)), x)
