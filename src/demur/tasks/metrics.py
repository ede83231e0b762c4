"""How good predictions are. Shares are fractions, never per cent.

`probabilities` is [N, K]. `labels` [N] are positions among the K classes, and -1 stands for a label
that the model does not know, to which it gave probability 0.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.metrics import roc_auc_score, root_mean_squared_error

from demur.encoding.scaling import Floats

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
    confidence = table.max(1)
    correct = table.argmax(1) == np.asarray(labels)
    bins = np.searchsorted(np.arange(1, n_bins) / n_bins, confidence)
    counts = np.bincount(bins)
    used = counts > 0
    means = [np.bincount(bins, values)[used] / counts[used] for values in (confidence, correct)]
    return means[0], means[1], counts[used]


def ece(probabilities: ArrayLike, labels: ArrayLike, n_bins: int = N_BINS) -> float:
    """Expected calibration error: the gap between confidence and accuracy, weighted by count."""
    confidence, correct, counts = reliability(probabilities, labels, n_bins)
    return float(np.average(np.abs(confidence - correct), weights=counts))


def auc(probabilities: ArrayLike, labels: ArrayLike) -> float:
    """The area under the ROC curve of each class against the rest, averaged over those present."""
    table = np.asarray(probabilities)
    codes = np.asarray(labels)
    present = np.unique(codes[codes >= 0])
    return float(np.mean([roc_auc_score(codes == code, table[:, code]) for code in present]))


def rmse(predictions: ArrayLike, targets: ArrayLike) -> float:
    return float(root_mean_squared_error(np.asarray(targets), np.asarray(predictions)))


def _of_label(probabilities: ArrayLike, labels: ArrayLike) -> Floats:
    codes = np.asarray(labels)
    chosen = np.asarray(probabilities, np.float64)[np.arange(len(codes)), codes]
    return np.where(codes < 0, 0.0, chosen)
