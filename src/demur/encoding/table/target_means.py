"""The mean target of each category, for a column with too many to give each a coordinate."""

import numpy as np
from numpy.typing import NDArray

from demur.encoding.drift_features import DriftFeature, Features, gap, thresholds
from demur.encoding.scaling import Floats

Codes = NDArray[np.int64]
N_FOLDS = 10
LEAST_SIGNAL = 1e-4
"""Of the variance within categories. Means that tell nothing still tell the categories apart."""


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
    between = ((counts * means**2).sum(0) - n_present * within) / max(len(codes), 1)
    between = between.clip(LEAST_SIGNAL * within)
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


def places_among(means: Features, all_means: Floats) -> Features:
    """For `means` [N, K]: from 1 for the lowest of `all_means` to 2, and 0 for a cell with none."""
    # With equal weights, the shares of classes would always sum to the same.
    weights = np.arange(1.0, means.shape[1] + 1)
    places = 1 + np.searchsorted(np.sort(all_means @ weights), means @ weights) / len(all_means)
    return np.where(means.any(1), places, 0).astype(np.float32)


def mix_features(column: str, places: Features, n_old: int) -> list[DriftFeature]:
    """For the drift test: which of the listed categories come, and whether more others do.

    Fewer others are no drift. Where each category has a fixed number of rows, those that missed
    the list have the more among the calibration rows.
    """
    is_listed = places > 0.5
    old, new = (1 - part.mean() for part in np.split(is_listed, [n_old]))
    features = []
    if new > old:
        shares = np.column_stack([is_listed, ~is_listed]).astype(np.float32)
        change = f"a rare or new category in {new:.0%} of rows, was {old:.0%}"
        features.append(
            DriftFeature(column, lambda: shares, lambda: (new - old, change), n_listed=0)
        )
    if max(old, new) < 1:
        below = thresholds(places[is_listed])
        contrasts = np.zeros((len(places), below.shape[1]), np.float32)
        contrasts[is_listed] = below - below.mean(0)
        size = gap(places[is_listed], int(is_listed[:n_old].sum()))
        described = (size, "its categories come in another mix")
        features.append(DriftFeature(column, lambda: contrasts, lambda: described))
    return features
