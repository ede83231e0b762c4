"""Has a batch moved as a whole? A two-sample permutation test over many features at once.

Each feature is a few columns for the pooled rows. Under a labelling of the rows as "new" or
"reference", its statistic is the mean z² of those columns' sums over the new rows: for thresholds
at a column's quantiles that is Anderson and Darling's, and for one-hot categories Pearson's.
A gamma tail, fitted over all labellings, turns the statistic into evidence that compares across
features. The test's statistic is the largest evidence, that of the features' sum included.

Nothing here treats the true labelling differently from the permuted ones, so the level holds
exactly, however poor the gamma fit and however the columns depend on one another. For stretches of
time it holds only as far as the series is stationary, and long beside its own memory.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.special import gammaincc

from demur.encoding.drift_features import Features
from demur.encoding.scaling import Floats
from demur.errors import InputError

MIN_LABELLINGS = 2000
LONG_BATCH = 0.2
N_PIECES = 25
_BLOCK_FEATURES = 512
_BLOCK_LABELLINGS = 500


@dataclass(frozen=True)
class Significance:
    """`p_values` are the features', adjusted for their number (Westfall and Young's max-T)."""

    p_value: float
    p_values: Floats
    strengths: Floats
    """Each feature's mean z², which is about 1 where nothing has moved."""


Labellings = NDArray[np.bool_]
"""[L, N]: which of the pooled rows count as new. The old rows come first, and so does the truth."""


def _count(level: float) -> int:
    return max(MIN_LABELLINGS, math.ceil(10 / level))


def of_rows(n_old: int, n_new: int, codes: Any, level: float, rng: Generator) -> Labellings:
    if math.comb(n_old + n_new, n_old) < 1 / level:
        raise InputError(
            f"With so few rows, or groups, no p-value can be as small as {level:g}, so no drift "
            "could be found. Test a larger batch, or at a higher level."
        )
    labellings = np.tile(np.arange(n_old + n_new) >= n_old, (_count(level), 1))
    rng.permuted(labellings[1:], axis=1, out=labellings[1:])
    return labellings


def of_groups(n_old: int, n_new: int, codes: Any, level: float, rng: Generator) -> Labellings:
    """Whole groups change sides."""
    names, codes = np.unique(codes, return_inverse=True)
    n_old_groups = codes[:n_old].max() + 1
    return of_rows(n_old_groups, len(names) - n_old_groups, None, level, rng)[:, codes]


def of_stretches(n_old: int, n_new: int, codes: Any, level: float, rng: Generator) -> Labellings:
    """Every stretch of as many consecutive rows, with the two ends of time joined.

    A long batch has few such rivals, and overlaps them all. Then short pieces of time change sides.
    """
    n_rows = n_old + n_new
    if n_new > LONG_BATCH * n_rows:
        pieces = [np.arange(n) * math.ceil(N_PIECES * n / n_rows) // n for n in (n_old, n_new)]
        return of_groups(n_old, n_new, np.r_[pieces[0], N_PIECES + pieces[1]], level, rng)
    shifts = np.linspace(0, n_rows, min(_count(level), n_rows), endpoint=False).astype(int)
    return np.stack([np.roll(np.arange(n_rows) >= n_old, shift) for shift in shifts])


LABELLINGS = {"": of_rows, "groups": of_groups, "time": of_stretches}


def permutation_test(features: Iterable[Features], labellings: Labellings) -> Significance:
    """Each of `features` is [N, d]."""
    largest = np.zeros(len(labellings))
    total = np.zeros(len(labellings))
    observed = []
    strengths = []
    for block in _blocks(features):
        statistics = _statistics(block, labellings)
        evidence = _evidence(statistics)
        largest = np.maximum(largest, evidence.max(1))
        total = total + evidence.sum(1)
        observed.append(evidence[0].copy())
        strengths.append(statistics[0].copy())
    # Many small shifts add up where none stands out.
    largest = np.maximum(largest, _evidence(total[:, None])[:, 0])
    wanted = np.concatenate([largest[:1], *observed])
    below = np.searchsorted(np.sort(largest), wanted * (1 - 1e-5) - 1e-9)
    p_values = (len(largest) - below) / len(largest)
    return Significance(float(p_values[0]), p_values[1:], np.concatenate(strengths))


def _blocks(features: Iterable[Features]) -> Iterator[list[Features]]:
    """A few features at a time, so that memory does not grow with the number of columns."""
    block: list[Features] = []
    for values in features:
        block.append(values)
        if sum(part.shape[1] for part in block) >= _BLOCK_FEATURES:
            yield block
            block = []
    if block:
        yield block


def _statistics(block: list[Features], labellings: NDArray[np.bool_]) -> Floats:
    """[labellings, features]."""
    features = np.hstack(block)
    n_rows = labellings.shape[1]
    n_new = labellings.sum(1)[:, None]
    parts = np.array_split(labellings, math.ceil(len(labellings) / _BLOCK_LABELLINGS))
    sums = np.vstack([part.astype(np.float32) @ features for part in parts])
    variances = features.var(0, dtype=np.float64) * n_new * (n_rows - n_new) / (n_rows - 1)
    varies = variances[0] > 1e-9
    gaps = sums - n_new * features.mean(0, dtype=np.float64)
    squares = np.divide(gaps**2, variances, out=np.zeros_like(gaps), where=varies)
    starts = np.cumsum([0, *(part.shape[1] for part in block[:-1])])
    counts = np.add.reduceat(varies.astype(int), starts)
    return np.add.reduceat(squares, starts, axis=1) / np.maximum(counts, 1)


def _evidence(statistics: Floats) -> Floats:
    """Minus the logarithm of an approximate p-value, for each labelling and feature."""
    mean = statistics.mean(0) + 1e-12
    variance = statistics.var(0) + 1e-12
    tails = gammaincc(mean**2 / variance, statistics * mean / variance)
    return np.where(variance > 1e-9, -np.log(tails.clip(1e-300)), 0)
