import numpy as np
import pytest

import demur
from tests.samples import SMALL, daily_sales, mixed_table, patients

pytestmark = pytest.mark.filterwarnings("ignore:Left out")


@pytest.fixture(autouse=True)
def few_labellings(monkeypatch):
    monkeypatch.setattr("demur.analysis.permutation.MIN_LABELLINGS", 200)


def regressor():
    return demur.EnsembleRegressor(max_steps=150, **SMALL)


@pytest.fixture(scope="module")
def in_time():
    return regressor().fit(*daily_sales(0, 300), time="date")


def test_ordinary_weeks_alarm_near_the_level_only_if_time_is_respected(in_time):
    weeks = [daily_sales(301, 308, seed) for seed in range(80)]
    assert np.mean([demur.drift(in_time, X, 0.1, y=y).drifted for X, y in weeks]) <= 0.15
    assert np.mean([demur.drift(in_time, X, 0.1).drifted for X, _ in weeks]) <= 0.2
    X, y = daily_sales(0, 300)
    blind = regressor().fit(X[["price"]], y)
    assert np.mean([demur.drift(blind, X, 0.1).drifted for X, _ in weeks[:30]]) > 0.5


def test_a_week_that_has_moved_is_found_and_can_be_ignored(in_time):
    X, _ = daily_sales(301, 308)
    found = demur.drift(in_time, X.assign(price=X.price + 4))
    assert (found.drifted, found.columns.column[0]) == (True, "price")
    with pytest.raises(demur.InputError, match="Nothing is left"):
        demur.drift(in_time, X, ignore=["price"])


def test_targets_show_a_change_that_the_inputs_hide(in_time):
    X, y = daily_sales(301, 308)
    assert not demur.drift(in_time, X).drifted
    found = demur.drift(in_time, X, y=y + 3)
    assert found.drifted
    assert found.coverage < 0.2
    assert set(found.columns.column[:2]) == {"(coverage)", "(error)"}


def test_new_groups_are_no_drift_but_shifted_ones_are():
    model = regressor().fit(*patients(90), groups="patient")
    batches = [patients(8, seed) for seed in range(1, 61)]
    assert np.mean([demur.drift(model, X, 0.1, y=y).drifted for X, y in batches]) <= 0.15
    assert all(demur.drift(model, X.assign(height=X.height + 3)).drifted for X, _ in batches[:5])


def test_ignoring_a_column_and_giving_a_reference():
    model, (X, y) = regressor().fit(*mixed_table(1500)), mixed_table(300, seed=1)
    moved, other = X.assign(length=X.length + 10), mixed_table(300, seed=2)[0]
    assert demur.drift(model, moved).drifted
    assert not demur.drift(model, moved, ignore=["Length"]).drifted
    assert (
        demur.drift(model, moved.assign(pH=X.pH + 0.2), ignore=["length"]).columns.column[0] == "pH"
    )
    assert not demur.drift(model, moved, reference=other.assign(length=other.length + 10)).drifted
    assert demur.drift(model, X, reference=moved).drifted
    assert not demur.drift(model, X, y=y).drifted
    with pytest.raises(demur.InputError, match="no column"):
        demur.drift(model, X, ignore=["width"])
