"""Has a batch moved as a whole? A two-sample permutation test over many aspects at once.

Each aspect is a few features of the pooled rows. Under a labelling of the rows as "new" or
"reference", its statistic is the mean z² of the features' sums over the new rows: for thresholds
at a column's quantiles that is Anderson and Darling's, and for one-hot categories Pearson's.
A gamma tail, fitted over all labellings, turns the statistic into evidence that compares across
aspects. The test's statistic is the largest evidence, that of the aspects' sum included.

Nothing here treats the true labelling differently from the permuted ones, so the level holds
exactly, however poor the gamma fit and however the columns depend on one another.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaincc

from demur.encoding.aspects import Features
from demur.encoding.scaling import Floats

MIN_LABELLINGS = 2000
_BLOCK_FEATURES = 512
_BLOCK_LABELLINGS = 500


@dataclass(frozen=True)
class Significance:
    """`p_values` are the aspects', adjusted for their number (Westfall and Young's max-T)."""

    p_value: float
    p_values: Floats
    strengths: Floats
    """Each aspect's mean z², which is about 1 where nothing has moved."""


def permutation_test(
    aspects: Iterable[Features], n_reference: int, n_new: int, level: float, seed: int
) -> Significance:
    """Each of `aspects` is [n_reference + n_new, d], with the reference rows first."""
    is_new = np.arange(n_reference + n_new) >= n_reference
    labellings = np.tile(is_new, (max(MIN_LABELLINGS, math.ceil(10 / level)), 1))
    np.random.default_rng(seed).permuted(labellings[1:], axis=1, out=labellings[1:])

    largest, total = np.zeros(len(labellings)), np.zeros(len(labellings))
    observed, strengths = [], []
    for block in _blocks(aspects):
        statistics = _statistics(block, labellings)
        evidence = _evidence(statistics)
        largest, total = np.maximum(largest, evidence.max(1)), total + evidence.sum(1)
        observed.append(evidence[0].copy())
        strengths.append(statistics[0].copy())
    # Many small shifts add up where none stands out.
    largest = np.maximum(largest, _evidence(total[:, None])[:, 0])
    wanted = np.concatenate([largest[:1], *observed])
    below = np.searchsorted(np.sort(largest), wanted * (1 - 1e-5) - 1e-9)
    p_values = (len(largest) - below) / len(largest)
    return Significance(float(p_values[0]), p_values[1:], np.concatenate(strengths))


def _blocks(aspects: Iterable[Features]) -> Iterator[list[Features]]:
    """A few aspects at a time, so that memory does not grow with the number of columns."""
    block: list[Features] = []
    for features in aspects:
        block.append(features)
        if sum(part.shape[1] for part in block) >= _BLOCK_FEATURES:
            yield block
            block = []
    if block:
        yield block


def _statistics(block: list[Features], labellings: NDArray[np.bool_]) -> Floats:
    """[labellings, aspects]."""
    features, n_rows, n_new = np.hstack(block), labellings.shape[1], int(labellings[0].sum())
    parts = np.array_split(labellings, math.ceil(len(labellings) / _BLOCK_LABELLINGS))
    sums = np.vstack([part.astype(np.float32) @ features for part in parts])
    variances = features.var(0, dtype=np.float64) * n_new * (n_rows - n_new) / (n_rows - 1)
    varies = variances > 1e-9
    gaps = sums - n_new * features.mean(0, dtype=np.float64)
    squares = gaps**2 * varies / np.where(varies, variances, 1)
    starts = np.cumsum([0, *(part.shape[1] for part in block[:-1])])
    counts = np.add.reduceat(varies.astype(int), starts)
    return np.add.reduceat(squares, starts, axis=1) / np.maximum(counts, 1)


def _evidence(statistics: Floats) -> Floats:
    """Minus the logarithm of an approximate p-value, for each labelling and aspect."""
    mean, variance = statistics.mean(0) + 1e-12, statistics.var(0) + 1e-12
    tails = gammaincc(mean**2 / variance, statistics * mean / variance)
    return np.where(variance > 1e-9, -np.log(tails.clip(1e-300)), 0)
