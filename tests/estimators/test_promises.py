"""The false-alarm and coverage guarantees, and what calibration may and may not change."""

import numpy as np
import pandas as pd
import pytest

import demur
from demur.data.dataset import Dataset
from demur.data.split import RandomSplitter
from demur.fitting.tables import TableKind
from demur.randomness import derive_seed
from tests.samples import SMALL, mixed_table


def repeated_table(n_rows, seed):
    """Categories only, with a few very common rows and a long tail of rare ones."""
    rng = np.random.default_rng(seed)
    kind, site = rng.choice(3, n_rows, p=[0.8, 0.15, 0.05]), rng.zipf(2.5, n_rows)
    frame = pd.DataFrame({"kind": [f"k{v}" for v in kind], "site": [f"s{v}" for v in site]})
    return frame, kind + rng.integers(0, 2, n_rows)


def covered(result, y):
    if "lower" in result:
        return ((result.lower <= y) & (y <= result.upper)).mean()
    assert result.label_set.map(len).min() >= 1
    return np.mean([label in labels for label, labels in zip(y, result.label_set, strict=True)])


@pytest.fixture(scope="module")
def model():
    return demur.EnsembleRegressor(max_steps=150, **SMALL).fit(*mixed_table(700))


@pytest.mark.parametrize("estimator", [demur.EnsembleRegressor, demur.EnsembleClassifier])
@pytest.mark.parametrize("table", [mixed_table, repeated_table])
def test_false_alarms_and_coverage_hold_over_many_splits(estimator, table):
    alarms, coverage = [], []
    for seed in range(40):
        X, y = table(460, seed)
        if estimator is demur.EnsembleClassifier:
            y = np.argsort(np.argsort(y, kind="stable")) // 116 if table is mixed_table else y % 3
        fitted = estimator(
            max_steps=5, calibration_fraction=99 / 260, **{**SMALL, "random_state": seed}
        )
        result = fitted.fit(X[:260], y[:260]).assess(X[260:], false_alarm_rate=0.1, coverage=0.8)
        alarms.append(result.is_ood.mean())
        coverage.append(covered(result, y[260:]))
    # Three standard errors. Without ties the rates are exact, so they may not be far off either.
    assert np.mean(alarms) <= 0.1 + 0.018
    assert np.mean(coverage) >= 0.8 - 0.024
    if table is mixed_table:
        assert np.mean(alarms) >= 0.1 - 0.018
        assert np.mean(coverage) <= 0.8 + 0.024


def test_calibration_rows_shape_nothing_but_the_calibration():
    X, y = mixed_table(300)
    aside = (
        RandomSplitter(None, TableKind.held_out_shares)
        .split(Dataset(None, np.arange(300)), derive_seed(0, 0))
        .calibration.rows
    )
    other_X, other_y = X.copy(), y.copy()
    other_X.loc[aside, ["length", "version", "colour"]] = [900.0, 3.0, "mauve"]
    other_y[aside] += 50
    first, second = (
        demur.EnsembleRegressor(max_steps=20, **SMALL).fit(*data).assess(X)
        for data in ((X, y), (other_X, other_y))
    )
    same = ["prediction", "aleatoric", "epistemic", "ood_score"]
    pd.testing.assert_frame_equal(first[same], second[same], check_exact=True)
    assert (second.upper > first.upper).all()


def test_calibrate_renews_both_guarantees_after_a_shift():
    model = demur.EnsembleRegressor(max_steps=60, **SMALL).fit(*mixed_table(300))
    X, y = mixed_table(2000, seed=1)
    X, y = X.assign(pH=X.pH + 1), y + 3
    before = model.assess(X[1000:])
    after = model.calibrate(X[:1000], y[:1000]).assess(X[1000:])
    assert before.is_ood.mean() > 0.5
    assert covered(before, y[1000:]) < 0.6
    assert after.is_ood.mean() == pytest.approx(0.05, abs=0.03)
    assert covered(after, y[1000:]) == pytest.approx(0.9, abs=0.04)
    assert after.prediction.equals(before.prediction)


def test_without_calibration_predict_works_and_assess_asks_for_it():
    X, y = mixed_table(100)
    model = demur.EnsembleRegressor(max_steps=5, calibration_fraction=0, **SMALL).fit(X, y)
    assert np.isfinite(model.predict(X)).all()
    with pytest.raises(demur.InputError, match="calibrate"):
        model.assess(X)


def test_a_row_scores_the_same_alone_repeated_and_among_outliers(model):
    X, _ = mixed_table(1500, seed=1)
    X.loc[::2, "mass"] *= 10
    together = model.assess(X)
    for row in (0, 1, 1400):
        for alone in (X.iloc[[row]], X.iloc[[row] * 3]):
            pd.testing.assert_frame_equal(model.assess(alone)[:1], together.iloc[[row]], rtol=1e-9)


def test_a_larger_rate_flags_a_superset_and_more_coverage_widens(model):
    X, _ = mixed_table(500, seed=2)
    strict, loose = model.assess(X, 0.02, 0.5), model.assess(X, 0.2, 0.95)
    assert loose.is_ood[strict.is_ood].all()
    assert loose.is_ood.sum() > strict.is_ood.sum()
    assert (loose.upper > strict.upper).all()
    assert ((loose.reason != "") == loose.is_ood).all()


def test_intervals_widen_with_the_predicted_spread(model):
    X, _ = mixed_table(200, seed=3)
    result, (mean, std) = model.assess(X), model.predict(X, return_std=True)
    np.testing.assert_allclose(result.prediction, mean)
    np.testing.assert_allclose(result.aleatoric + result.epistemic, std**2)
    assert (result.upper - result.lower)[np.argsort(std)].is_monotonic_increasing
