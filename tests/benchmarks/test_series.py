import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

from benchmarks.series import jobs, peers, suite
from benchmarks.series.__main__ import sections
from benchmarks.series.suite import HORIZONS, Table

TABLE = Table("sales", "month", ["store"], season=6, n_test=10, n_development=8)
N_PERIODS = 40


def frame_of(outcomes: np.ndarray) -> pd.DataFrame:
    """From a grid to shuffled rows. A NaN leaves its row out."""
    months = pd.date_range("2020", periods=len(outcomes), freq="MS", name="month")
    frame = pd.DataFrame(outcomes, months).rename_axis(columns="store")
    rows = frame.melt(value_name="sales", ignore_index=False).reset_index()
    return rows.dropna().sample(frac=1, random_state=0)


def straight_lines() -> pd.DataFrame:
    return frame_of(np.outer(np.arange(N_PERIODS), [1.0, 100.0]))


class MeanOfHistory:
    """Stands in for both AutoETS and demur. Every outcome that it is given moves its forecast."""

    def __init__(self, **settings):
        self.seen = []

    def fit(self, *given, **structure):
        self.seen.extend(given[-1])
        return self

    update = fit

    def forward(self, y, h, level):
        return dict.fromkeys(["mean", "lo-90", "hi-90"], np.full(h, np.mean([*self.seen, *y])))

    def assess(self, X, coverage):
        return pd.DataFrame(np.mean(self.seen), range(len(X)), ["prediction", "lower", "upper"])


def test_the_figures_are_those_worked_out_by_hand():
    case = suite.divide(straight_lines(), TABLE)
    # The first series is covered. The second is two steps off, and missed by one.
    step = np.where(case.series == 0, 1, 100)
    prediction = case.y + 2 * step * case.series
    bounds = {"lower": prediction - step, "upper": prediction + step}
    forecasts = pd.DataFrame({"prediction": prediction, **bounds, "is_ood": case.period == 39})
    expected = {
        "mase": 1,
        "score": 2 + 20 / 2,
        "coverage": 0.5,
        "well_covered": 0.5,
        "worst_coverage": 0,
    }
    assert suite.figures(case, 1, forecasts) == pytest.approx(expected | {"flagged": 1 / 10})
    assert suite.figures(case, 4, forecasts) == pytest.approx(expected | {"flagged": 1 / 7})


@pytest.mark.parametrize(("job", "lags"), [("last_value", (1, 4)), ("seasonal_naive", (6, 6))])
def test_on_straight_lines_a_naive_forecast_is_off_by_its_lag(job, lags):
    found = jobs.forecast(job, suite.divide(straight_lines(), TABLE))["figures"]
    for horizon, lag in zip(HORIZONS, lags, strict=True):
        assert found[horizon]["mase"] == pytest.approx(lag)
        assert found[horizon]["score"] == pytest.approx(2 * lag)


def test_development_forecasts_the_periods_before_the_test_periods_and_holds_none_of_those():
    case = suite.divide(straight_lines(), TABLE, development=True)
    assert case.X.month.nunique() == 30
    assert set(case.period[case.is_scored(1)]) == set(range(22, 30))


@pytest.mark.parametrize("job", jobs.FORECASTERS)
@pytest.mark.parametrize("changed_from", [30, 34])
def test_an_outcome_first_moves_the_forecast_one_horizon_later(job, changed_from, monkeypatch):
    monkeypatch.setitem(sys.modules, "statsforecast.models", SimpleNamespace(AutoETS=MeanOfHistory))
    monkeypatch.setattr(jobs, "demur", SimpleNamespace(EnsembleRegressor=MeanOfHistory))
    monkeypatch.setattr(peers, "N_TREES", 3)
    outcomes = np.random.default_rng(0).normal(100, 10, (N_PERIODS, 4))
    outcomes[:5, 0] = outcomes[[12, 29, 33], 1] = np.nan
    case = suite.divide(frame_of(outcomes), TABLE)
    changed = case._replace(y=case.y + 1000 * (case.period >= changed_from))
    with threadpool_limits(1):
        before, after = map(jobs.FORECASTERS[job], (case, changed))
    for horizon in HORIZONS:
        assert list(before[horizon].index) == list(case.X.index[case.is_scored(horizon)])
        moved = (before[horizon] != after[horizon]).any(axis=1)
        assert case.period[moved.index[moved]].min() == changed_from + horizon


@pytest.mark.parametrize(
    ("column", "label", "start"),
    [
        ("Date", "05-02-2010", "2010-02-05"),
        ("Week", "1987 W53", "1987-12-28"),
        ("Month", "1972 Jul", "1972-07-01"),
        ("Quarter", "1998 Q2", "1998-04-01"),
    ],
)
def test_a_label_becomes_the_start_of_its_period(column, label, start):
    assert suite.timestamps(pd.Series([label], name=column))[0] == pd.Timestamp(start)


def test_the_report_gives_a_mean_only_over_all_of_its_tables():
    def run(mase):
        return {"figures": {"1": {"mase": mase}, "4": {"mase": mase}}, "seconds": 1}

    runs = {
        ("demur", "ansett", "test"): run(1),
        ("demur", "offences", "test"): run(2),
        ("demur", "walmart", "development"): run(9),
        ("scale", 100): {"fit_seconds": 2, "update_seconds": 0.1},
        ("scale", 1000): {"fit_seconds": 18, "update_seconds": 0.5},
    }
    one_ahead, _, scale = sections(runs, "test")
    assert "| mean, held out | demur | 1.500 |" in one_ahead
    assert "mean of all" not in one_ahead
    assert "walmart" not in one_ahead
    assert "| fit | 2 | 18 | 9.0 |" in scale
