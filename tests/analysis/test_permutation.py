import numpy as np
import pytest
from scipy.stats import binom

from demur.analysis.permutation import of_rows
from demur.analysis.permutation import permutation_test as under_labellings
from demur.encoding.drift_features import residual_axes, thresholds


def permutation_test(aspects, n_old, n_new, level, seed):
    return under_labellings(
        aspects, of_rows(n_old, n_new, None, level, np.random.default_rng(seed))
    )


@pytest.fixture(autouse=True)
def few_labellings(monkeypatch):
    monkeypatch.setattr("demur.analysis.permutation.MIN_LABELLINGS", 200)


def awkward_aspects(rng, n_rows):
    """Dependent, heavy-tailed, tied, rare and constant columns."""
    shared = rng.normal(size=n_rows)
    numbers = np.stack(
        [shared, shared + 0.1 * rng.normal(size=n_rows), rng.standard_cauchy(n_rows)], 1
    )
    others = [rng.poisson(0.5, n_rows), rng.random(n_rows) < 0.03, np.ones(n_rows)]
    columns = [*numbers.T, *(numbers @ residual_axes(numbers).numpy()).T, *others]
    categories = np.eye(6, dtype=np.float32)[rng.integers(6, size=n_rows)]
    return [*(thresholds(column.astype(float)) for column in columns), categories]


@pytest.mark.parametrize(("n_reference", "n_new"), [(40, 60), (80, 5)])
def test_false_alarms_stay_at_the_level(n_reference, n_new):
    rng, trials = np.random.default_rng(0), 500
    verdicts = [
        permutation_test(awkward_aspects(rng, n_reference + n_new), n_reference, n_new, 0.05, i)
        for i in range(trials)
    ]
    for level in (0.05, 0.2):
        low, high = binom.interval(0.99, trials, level)
        assert low <= sum(verdict.p_value <= level for verdict in verdicts) <= high
    assert all(verdict.p_value <= verdict.p_values.min() for verdict in verdicts)


def test_the_statistic_of_a_yes_or_no_is_pearsons():
    marks = np.repeat(np.float32([1, 0, 1, 0]), [10, 30, 35, 25])[:, None]
    pearson = 100 * (10 * 25 - 30 * 35) ** 2 / (40 * 60 * 45 * 55)
    verdict = permutation_test([marks], 40, 60, 0.05, 0)
    assert verdict.strengths[0] == pytest.approx(pearson * 99 / 100)


def test_small_shifts_in_many_columns_add_up():
    columns = np.random.default_rng(0).normal(size=(300, 200))
    columns[:, 100:] += 0.1
    verdict = permutation_test(map(thresholds, columns), 100, 100, 0.05, 0)
    assert verdict.p_value <= 0.01 < verdict.p_values.min()


def test_identical_samples_have_not_drifted():
    assert permutation_test([thresholds(np.ones(50))], 25, 25, 0.05, 0).p_value == 1
