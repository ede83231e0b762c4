import numpy as np
import pytest

from demur.trust import metrics


def test_what_chance_explains_matches_a_simulation():
    scores = np.random.default_rng(0).random((20_000, 59 + 100))
    threshold = np.sort(scores[:, :59])[:, -3:-2]  # p ≤ 3/60
    flagged = (scores[:, 59:] > threshold).mean(1)
    for share in (0.05, 0.1, 0.15):
        chance = metrics.chance_of_failures(share, 0.05, 100, 59)
        assert chance == pytest.approx(
            np.mean(flagged >= share - 1e-9), abs=3 * (chance / 20_000) ** 0.5
        )


def test_auroc_counts_ties_half_and_ranks_overflow_highest():
    assert metrics.auroc([0, 1], [1, np.nan]) == pytest.approx(3.5 / 4)


def test_fpr_depends_on_which_class_is_positive():
    inliers = np.arange(100.0)
    outliers = np.concatenate([np.full(10, 49.5), np.full(90, 200.0)])
    assert metrics.fpr_at_95_tpr(inliers, outliers, positive="outliers") == 0.5
    assert metrics.fpr_at_95_tpr(inliers, outliers, positive="inliers") == pytest.approx(0.1)
