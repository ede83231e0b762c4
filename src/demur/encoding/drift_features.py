"""The features of a batch that the drift test compares with older rows."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import ks_2samp
from torch import Tensor

from demur.encoding.gaussian import shared_axes

Features = NDArray[np.float32]
Axes = list[Tensor | None]

N_CUTS = 15
N_AXES = 16
TIE = 1e-4
"""Standardised values this close are equal: a trip through float32 is no drift."""


class DriftFeature(NamedTuple):
    column: str
    values: Callable[[], Features]
    """[N, d], for the old rows and then the new."""
    describe: Callable[[], tuple[float, str]]
    """The effect size, and the change in words."""
    indirect: bool = False
    """Whether it also moves when other columns do."""
    n_listed: int | None = None
    """For one-hot `values`: how many are categories that the training rows put on the list."""


def distribution(column: str, values: NDArray[Any], n_old: int, change: str) -> DriftFeature:
    return DriftFeature(column, partial(thresholds, values), lambda: (gap(values, n_old), change))


def main_axes(points: Features) -> Tensor:
    """Up to `N_AXES` principal axes of vectors [N, d], and zeros for the rest: [d, N_AXES]."""
    centred = torch.from_numpy(points - points.mean(0))
    axes = shared_axes(centred, min(N_AXES, max(len(points) // 2, 1)))[0]
    return torch.nn.functional.pad(axes, (0, N_AXES - axes.shape[1]))


def thresholds(values: NDArray[np.floating]) -> Features:
    """Whether each value [N] is at most each of some quantiles: [N, cuts]."""
    cuts = np.quantile(values, np.arange(1, N_CUTS + 1) / (N_CUTS + 1), method="lower")
    # The ends keep a rare value beside a constant from falling between the cuts.
    cuts = np.unique([*cuts, values.min(), cuts[0] - 3 * TIE])
    return (values[:, None] <= cuts + TIE).astype(np.float32)


def residual_axes(numbers: NDArray[np.floating]) -> Tensor:
    """[C, C], for what the other columns leave unexplained of each, by ridge regression."""
    centred = tied(numbers)
    centred -= centred.mean(0)
    precision = np.linalg.inv(centred.T @ centred / len(centred) + 1e-2 * np.eye(centred.shape[1]))
    return torch.from_numpy(precision / precision.diagonal())


def tied(numbers: NDArray[np.floating]) -> NDArray[np.float64]:
    return np.round(numbers.astype(np.float64) / TIE) * TIE


def gap(values: NDArray[Any], n_old: int) -> float:
    """Kolmogorov's distance between the old values and the new."""
    rounded = np.round(values / TIE)
    with np.errstate(all="ignore"):
        return float(ks_2samp(rounded[:n_old], rounded[n_old:], method="asymp").statistic)
