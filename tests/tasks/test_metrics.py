import numpy as np
import pytest
from sklearn.metrics import log_loss

from demur.tasks import metrics


def test_class_metrics_match_their_definitions():
    rng = np.random.default_rng(0)
    probabilities, labels = rng.dirichlet(np.ones(4), 300), rng.integers(4, size=300)
    assert metrics.nll(probabilities, labels) == pytest.approx(log_loss(labels, probabilities))
    squares = (probabilities - np.eye(4)[labels]) ** 2
    assert metrics.brier(probabilities, labels) == pytest.approx(squares.sum(1).mean())

    confidence, correct, gap = probabilities.max(1), probabilities.argmax(1) == labels, 0
    for edge in range(15):
        inside = (edge / 15 < confidence) & (confidence <= (edge + 1) / 15)
        gap += abs((confidence - correct)[inside].sum()) / 300
    assert metrics.ece(probabilities, labels) == pytest.approx(gap)


def test_bins_are_closed_on_the_right():
    # 0.6 = 9/15 shares a bin with 0.55, not with 0.65.
    probabilities = [[0.55, 0.45], [0.6, 0.4], [0.65, 0.35], [1.0, 0.0]]
    assert metrics.reliability(probabilities, [0, 0, 0, 0])[2].tolist() == [2, 1, 1]


def test_an_unknown_label_is_an_error_with_probability_zero():
    probabilities, labels = [[0.0, 1.0], [0.0, 1.0]], [1, -1]
    assert metrics.accuracy(probabilities, labels) == 0.5
    assert metrics.brier(probabilities, labels) == 1.0
    assert metrics.nll(probabilities, labels) == pytest.approx(34.54 / 2, abs=0.01)
