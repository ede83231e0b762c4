"""How well scores tell outliers from ordinary inputs. Higher scores are stranger."""

import math
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import betabinom
from sklearn.metrics import roc_auc_score, roc_curve

Floats = NDArray[np.float64]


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


def chance_of_failures(share: float, rate: float, n_rows: float, n_calibration: float) -> float:
    """The chance that a conformal promise of `rate` fails for this `share` of `n_rows`, or more.

    Both samples are finite, so the count of false alarms, or of targets missed, is beta-binomial.
    """
    n_rows = max(round(n_rows), 1)
    rank = (n_calibration + 1) * rate
    rank = math.floor(rank + 1e-9) or rank
    return float(betabinom.sf(round(share * n_rows) - 1, n_rows, rank, n_calibration + 1 - rank))


def _pooled(inliers: ArrayLike, outliers: ArrayLike) -> tuple[NDArray[np.bool_], Floats]:
    """Which scores are outliers', and the scores. One that overflowed ranks highest."""
    first = np.asarray(inliers, np.float64)
    second = np.asarray(outliers, np.float64)
    scores = np.nan_to_num(np.concatenate([first, second]), nan=1e300, posinf=1e300, neginf=-1e300)
    return np.arange(len(scores)) >= len(first), scores
