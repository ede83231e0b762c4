"""The mean target of each category, for a column with too many to give each a coordinate."""

import numpy as np
from numpy.typing import NDArray

from demur.encoding.scaling import Floats

Codes = NDArray[np.int64]
N_FOLDS = 10


def shrunk_means(codes: Codes, targets: Floats, n_categories: int) -> Floats:
    """[n_categories, K], as offsets from the mean of the `targets` [N, K]. Negative codes are in no
    category.

    Each is the posterior mean under a normal prior, whose variance is that between the categories.
    So a column that tells nothing gives nearly zeros.
    """
    is_listed = codes >= 0
    centred = (targets - targets.mean(0))[is_listed]
    codes = codes[is_listed]
    counts = np.bincount(codes, minlength=n_categories)[:, None]
    sums = np.stack([np.bincount(codes, own, n_categories) for own in centred.T], 1)
    means = sums / counts.clip(1)
    n_present = np.count_nonzero(counts)
    within = np.square(centred - means[codes]).sum(0) / max(len(codes) - n_present, 1)
    between = ((counts * means**2).sum(0) - n_present * within).clip(0) / max(len(codes), 1)
    return sums * between / (counts * between + within).clip(1e-12)


def cross_fitted(codes: Codes, targets: Floats, n_categories: int, units: Codes) -> Floats:
    """For each row, its category's mean without the row's own fold: [N, K]. The rows of one of the
    `units` share a fold. With its own target in the mean, a network would learn to read it off."""
    values = np.zeros(targets.shape)
    for fold in range(N_FOLDS):
        is_own = units % N_FOLDS == fold
        if not is_own.all():
            means = shrunk_means(codes[~is_own], targets[~is_own], n_categories)
            wanted = is_own & (codes >= 0)
            values[wanted] = means[codes[wanted]]
    return values
