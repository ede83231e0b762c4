"""What holds of every row, at any rates and for any batch."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier

import demur
from tests.samples import SMALL

pytestmark = pytest.mark.filterwarnings("ignore::demur.DemurWarning")
quick = settings(max_examples=60, derandomize=True, deadline=None)


def applicants(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"income": rng.normal(50, 10, n_rows), "debt": rng.normal(20, 5, n_rows)})
    return X, np.where(X.income - X.debt + rng.normal(0, 2, n_rows) > 22, "approve", "refuse")


NEW, NEW_Y = applicants(200, 1)


@pytest.fixture(scope="module")
def models():
    X, y = applicants(4000, 0)
    cautious = FixedThresholdClassifier(LogisticRegression(), threshold=0.2)
    weights = np.random.default_rng(0).lognormal(0, 0.5, len(y))
    return [
        demur.EnsembleClassifier(max_steps=100, **SMALL).fit(X, y),
        demur.Guard(cautious, random_state=0).fit(X, y, groups=X.index // 4),
        demur.Guard(LogisticRegression(), random_state=0).fit(X, y, sample_weight=weights),
    ]


rates = st.floats(1e-9, 0.5)
cells = st.one_of(st.floats(), st.sampled_from([None, "n/a", "12 kg", "", 5e4]))
edits = st.lists(st.tuples(st.integers(0, 199), st.integers(0, 1), cells), max_size=5)


@quick
@given(st.integers(0, 2), rates, st.floats(0.3, 0.98), st.floats(0.02, 0.6), st.booleans(), edits)
def test_no_row_is_decided_if_it_is_flagged_unreadable_or_against_its_set(
    models, which, rate, coverage, max_error, per_class, edits
):
    batch = NEW.astype(object)
    for row, column, cell in edits:
        batch.iat[row, column] = cell
    result = models[which].assess(batch, rate, coverage, per_class=per_class, max_error=max_error)
    decided = result[result.decided]
    assert not decided.is_ood.any()
    assert not batch[result.decided].isin(["12 kg", np.inf, -np.inf]).any(axis=None)
    assert all(map(list.__contains__, decided.label_set, decided.prediction))
    assert (result.reason != "").equals(result.is_ood)


@quick
@given(st.integers(0, 2), rates, st.integers(0, 199), st.sampled_from(list(NEW)), st.floats(2, 30))
def test_no_rate_is_so_strict_that_it_hides_an_absurd_row(models, which, rate, row, column, power):
    batch = NEW[row : row + 1].copy()
    batch[column] *= 10**power
    result = models[which].assess(batch, rate, max_error=0.1)
    assert result.is_ood.all()
    assert not result.decided.any()


@pytest.mark.parametrize("per_class", [False, True])
def test_most_rows_of_an_easy_task_are_decided(models, per_class):
    for model in models:
        assert model.assess(NEW, per_class=per_class, max_error=0.25).decided.mean() > 0.6


def test_with_per_class_a_rare_class_is_not_decided_wrongly():
    def patients(n_rows, seed):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(n_rows, 1))
        return X, rng.random(n_rows) < 1 / (1 + np.exp(4.5 - 1.5 * X[:, 0]))

    guard = demur.Guard(LogisticRegression(), random_state=0).fit(*patients(20_000, 0))
    new, is_ill = patients(5000, 1)
    assert guard.assess(new, max_error=0.05).decided[is_ill].mean() > 0.5
    assert not guard.assess(new, max_error=0.05, per_class=True).decided[is_ill].any()
