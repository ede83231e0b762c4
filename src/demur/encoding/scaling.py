"""Standardisation that a few absurd values cannot spoil."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

LINEAR_UP_TO = 4.0
LARGEST = 24.0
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


def squash(z: Floats) -> Floats:
    """Leave ordinary standard scores alone, and shrink the others logarithmically."""
    size = np.abs(z)
    shrunk = np.minimum(size, LINEAR_UP_TO) + np.log1p(np.maximum(size - LINEAR_UP_TO, 0))
    return np.copysign(np.minimum(shrunk, LARGEST), z)


def unsquash(x: Floats) -> Floats:
    size = np.abs(x)
    return np.copysign(
        np.minimum(size, LINEAR_UP_TO) + np.expm1(np.maximum(size - LINEAR_UP_TO, 0)), x
    )
