"""Series as people really have them: with typos, odd clocks, and little past."""

import copy

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import demur
from tests.samples import WEEKS, shops

pytestmark = pytest.mark.filterwarnings("ignore::demur.DemurWarning")

X, Y = shops()
PAST = X.week < WEEKS[120]
NEXT = X.week == WEEKS[120]


def fitted(X, y, **options):
    model = demur.EnsembleRegressor(max_steps=30, n_members=2, random_state=0)
    return model.fit(X, y, **{"time": "week", "series": "shop"} | options)


@pytest.fixture(scope="module")
def model():
    return fitted(X[PAST], Y[PAST])


def forecast(times, shape, n_ahead, noise=1.0):
    """The last periods of six series that all have this shape, with their true values."""
    table = pd.DataFrame({"week": times, "y": shape})
    table = pd.concat([table.assign(shop=shop) for shop in range(6)], ignore_index=True)
    y = table.pop("y") + np.random.default_rng(0).normal(0, noise, len(table))
    is_later = table.index % len(times) >= len(times) - n_ahead
    result = fitted(table[~is_later], y[~is_later]).assess(table[is_later])
    result["error"] = (result.prediction - y).abs()
    return result.assign(covered=y[is_later].between(result.lower, result.upper))


@pytest.mark.parametrize("number", [119, 117, 60])
def test_a_mistyped_outcome_in_training_sets_no_level(model, number):
    y = Y.mask((X.shop == 5) & (X.week == WEEKS[number]), 100 * Y)
    with pytest.warns(demur.DemurWarning, match="1 outcome.* far from all others"):
        result = fitted(X[PAST], y[PAST]).assess(X[NEXT])
    clean = model.assess(X[NEXT])
    np.testing.assert_allclose(result[["lower", "upper"]], clean[["lower", "upper"]], rtol=0.15)


def test_a_mistyped_year_is_refused_but_a_backlog_is_not(model):
    rows = X[NEXT].assign(week=WEEKS[120] + pd.to_timedelta(364 * (X.shop == 0), "D"))
    with pytest.raises(demur.InputError, match="52 periods after any outcome"):
        copy.copy(model).update(rows, Y[NEXT])
    accepted = copy.copy(model).update(rows, Y[NEXT], accept_change=True)
    assert "in the past" in accepted.assess(X[NEXT]).reason.iloc[0]
    assert not copy.copy(model).update(X[~PAST], Y[~PAST]).assess(X[-12:]).prediction.hasnans


@pytest.mark.parametrize("frequency", ["7D", "MS"])
def test_steady_growth_is_followed_at_every_horizon(frequency):
    times = pd.date_range("2010", periods=100, freq=frequency)
    result = forecast(times, 100 + 5 * np.arange(100), 11, noise=0.5)
    assert result.error.max() < 4
    assert result.covered.mean() > 0.8


def test_a_season_raises_no_alarm_at_any_horizon():
    times = pd.date_range("2015", periods=96, freq="MS")
    result = forecast(times, 100 + 30 * np.sin(np.arange(96) * np.pi / 6), 8)
    assert result.error.mean() < 3
    assert not result.is_ood.any()


def test_opening_hours_keep_their_place_when_summer_time_begins():
    times = pd.date_range("2023-03-06", "2023-03-26 18:00", freq="h", tz="Europe/Berlin")
    result = forecast(times, 100 + 50 * ((times.hour >= 8) & (times.hour < 17)), 20)
    assert result.error.max() < 10


@pytest.mark.parametrize(
    ("frequency", "spelling"), [("MS", "%Y%m"), ("7D", "%G%V"), ("QS", "%Y{quarter}")]
)
def test_numbers_such_as_202403_run_on_into_the_next_year(frequency, spelling):
    dates = pd.date_range(end="2021-01-04", periods=80, freq=frequency)
    numbers = [int(date.strftime(spelling).format(quarter=date.quarter)) for date in dates]
    result = forecast(numbers, 100 + 5 * np.arange(80), 1)
    assert result.error.max() < 4
    assert not result.is_ood.any()


def test_a_series_that_heads_below_a_guessed_bound_is_flagged():
    result = forecast(WEEKS[:100], 460 - 5 * np.arange(100), 10)
    assert result.covered[~result.is_ood].mean() > 0.7
    assert "heads beyond the bounds" in result.reason.iloc[-1]


def test_a_series_is_flagged_until_it_has_shown_its_spread(model):
    moved = copy.copy(model)
    new = X.shop == 5
    flags = []
    for number in range(120, 126):
        rows = new & (X.week == WEEKS[number])
        flags.append(moved.assess(X[rows].assign(shop=99, promo=0)).is_ood.item())
        moved.update(X[rows].assign(shop=99), Y[rows])
    assert flags == [True] * 5 + [False]


def test_the_past_of_a_new_series_widens_no_other(model):
    rows = PAST & (X.shop == 5)
    wild = Y[rows] * np.random.default_rng(0).lognormal(0, 1, rows.sum())
    moved = copy.copy(model).update(X[rows].assign(shop=99), wild)
    later = X[X.week == WEEKS[124]]
    pd.testing.assert_frame_equal(moved.assess(later), model.assess(later))


def test_outcomes_that_calibrated_count_once(model):
    rows = ~PAST & (X.week < WEEKS[130])
    renewed = copy.copy(model).calibrate(X[rows], Y[rows])
    again = copy.copy(renewed).update(X[rows], Y[rows])
    later = X[X.week == WEEKS[130]]
    pd.testing.assert_frame_equal(again.assess(later), renewed.assess(later))


@pytest.mark.parametrize("series", ["shop", None])
def test_series_may_be_a_level_of_the_index(model, series):
    past, coming = (X[rows].set_index(["shop", "week"]) for rows in (PAST, NEXT))
    indexed = fitted(past, Y[PAST], series=series)
    np.testing.assert_allclose(indexed.predict(coming), model.predict(X[NEXT]), rtol=0.1)
    indexed.update(coming, Y[NEXT])
    guard = demur.Guard(LinearRegression()).fit(past, Y[PAST], time="week", series=series)
    result = guard.assess(coming)
    assert Y[NEXT].between(result.lower.to_numpy(), result.upper.to_numpy()).mean() > 0.6
    assert guard.estimator_.feature_names_in_.tolist() == ["promo"]


def test_predict_says_which_forecasts_carry_no_promise(model):
    with pytest.warns(demur.DemurWarning, match="12 forecast.* no promise"):
        model.predict(X[X.week == WEEKS[150]])


def test_a_run_of_promotions_does_not_raise_the_level():
    model = demur.EnsembleRegressor(max_steps=100, n_members=2, random_state=0)
    model.fit(X[PAST], Y[PAST], time="week", series="shop")
    usual = Y / np.exp(0.3 * X.promo)
    run = ~PAST & (X.week < WEEKS[126])
    model.update(X[run].assign(promo=1), usual[run] * np.exp(0.3))
    after = X.week == WEEKS[126]
    ratios = model.predict(X[after].assign(promo=0)) / usual[after]
    assert ratios.mean() == pytest.approx(1, abs=0.07)
