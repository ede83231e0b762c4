"""How good predictions and alarms are. Shares are fractions, never per cent.

`probabilities` is [N, K]. `labels` [N] are positions among the K classes, and -1 stands for a label
that the model does not know, to which it gave probability 0. Higher scores are stranger.
"""

import math
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import betabinom
from sklearn.metrics import roc_auc_score, roc_curve, root_mean_squared_error

Floats = NDArray[np.float64]

N_BINS = 15
SMALLEST_PROBABILITY = 1e-15
"""Keeps the NLL finite: a label thought impossible costs 34.5 nats."""


def accuracy(probabilities: ArrayLike, labels: ArrayLike) -> float:
    return float((np.asarray(probabilities).argmax(1) == np.asarray(labels)).mean())


def nll(probabilities: ArrayLike, labels: ArrayLike) -> float:
    """The mean negative log-likelihood, in nats."""
    return float(-np.log(_of_label(probabilities, labels).clip(SMALLEST_PROBABILITY)).mean())


def brier(probabilities: ArrayLike, labels: ArrayLike) -> float:
    """The squared error summed over classes and averaged over rows: from 0 to 2."""
    squares = np.square(np.asarray(probabilities, np.float64)).sum(1)
    return float((squares - 2 * _of_label(probabilities, labels) + 1).mean())


def reliability(
    probabilities: ArrayLike, labels: ArrayLike, n_bins: int = N_BINS
) -> tuple[Floats, Floats, NDArray[np.int64]]:
    """The mean confidence, the accuracy and the count in each occupied bin of top-class confidence.

    The bins are of equal width and closed on the right.
    """
    table = np.asarray(probabilities, np.float64)
    confidence, correct = table.max(1), table.argmax(1) == np.asarray(labels)
    bins = np.searchsorted(np.arange(1, n_bins) / n_bins, confidence)
    counts = np.bincount(bins)
    used = counts > 0
    means = [np.bincount(bins, values)[used] / counts[used] for values in (confidence, correct)]
    return means[0], means[1], counts[used]


def ece(probabilities: ArrayLike, labels: ArrayLike, n_bins: int = N_BINS) -> float:
    """Expected calibration error: the gap between confidence and accuracy, weighted by count."""
    confidence, correct, counts = reliability(probabilities, labels, n_bins)
    return float(np.average(np.abs(confidence - correct), weights=counts))


def rmse(predictions: ArrayLike, targets: ArrayLike) -> float:
    return float(root_mean_squared_error(np.asarray(targets), np.asarray(predictions)))


def auroc(inliers: ArrayLike, outliers: ArrayLike) -> float:
    """The chance that an outlier scores above an inlier, with ties counting half."""
    return float(roc_auc_score(*_pooled(inliers, outliers)))


def roc(inliers: ArrayLike, outliers: ArrayLike) -> tuple[Floats, Floats]:
    """The shares of the inliers and of the outliers flagged, as the threshold falls."""
    false_alarms, detected, _ = roc_curve(*_pooled(inliers, outliers))
    return false_alarms, detected


def fpr_at_95_tpr(
    inliers: ArrayLike, outliers: ArrayLike, *, positive: Literal["outliers", "inliers"]
) -> float:
    """The false-positive rate where 95% of the `positive` class is found. Papers use both.

    With "outliers" it is the share of inliers flagged when 95% of outliers are. With "inliers" it
    is the share of outliers let through when 95% of inliers are.
    """
    is_outlier, scores = _pooled(inliers, outliers)
    truth, scores = {"outliers": (is_outlier, scores), "inliers": (~is_outlier, -scores)}[positive]
    false_rates, true_rates, _ = roc_curve(truth, scores, drop_intermediate=False)
    return float(false_rates[np.searchsorted(true_rates, 0.95 - 1e-12)])


def most_by_chance(rate: float, n_rows: int, n_calibration: int) -> float:
    """The share of `n_rows` that a conformal promise of `rate` stays within 99 times in 100.

    Both samples are finite, so the count of false alarms, or of targets missed, is beta-binomial.
    """
    rank = math.floor((n_calibration + 1) * rate + 1e-9)
    if not rank:
        return 0.0
    return float(betabinom.ppf(0.99, n_rows, rank, n_calibration + 1 - rank)) / n_rows


def _of_label(probabilities: ArrayLike, labels: ArrayLike) -> Floats:
    codes = np.asarray(labels)
    chosen = np.asarray(probabilities, np.float64)[np.arange(len(codes)), codes]
    return np.where(codes < 0, 0.0, chosen)


def _pooled(inliers: ArrayLike, outliers: ArrayLike) -> tuple[NDArray[np.bool_], Floats]:
    """Which scores are outliers', and the scores. One that overflowed ranks highest."""
    first, second = np.asarray(inliers, np.float64), np.asarray(outliers, np.float64)
    scores = np.nan_to_num(np.concatenate([first, second]), nan=1e300, posinf=1e300, neginf=-1e300)
    return np.arange(len(scores)) >= len(first), scores
