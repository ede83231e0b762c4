import copy
import warnings

import numpy as np
import pandas as pd
import pytest

import demur
from demur.report.verdict import verdict
from tests.info import column_lines
from tests.samples import SMALL, daily_sales

PAST, LATER = daily_sales(0, 180), daily_sales(180, 600)


def fit(X, y, **arguments):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", demur.DemurWarning)
        return demur.EnsembleRegressor(max_steps=200, **SMALL).fit(X, y, **arguments)


@pytest.fixture(scope="module")
def model():
    return fit(*PAST, time="date")


def test_a_date_gives_its_weekday_and_hour_but_lateness_changes_nothing(model):
    X, y = daily_sales(180, 210)
    assert model.score(X, y) > 0.9
    much_later = X.assign(date=X.date + pd.Timedelta(weeks=1000), year=2043)
    results = (model.assess(rows).drop(columns="reason") for rows in (much_later, X))
    pd.testing.assert_frame_equal(*results, atol=1e-4)
    assert model.assess(X).is_ood.mean() < 0.1


@pytest.mark.parametrize(("n_days", "cycles"), [(400, "weekday"), (700, "weekday, season")])
def test_the_season_is_used_once_the_history_repeats_it(n_days, cycles):
    X = pd.DataFrame({"day": pd.date_range("2020", periods=n_days), "x": np.arange(n_days) % 5})
    with pytest.warns(demur.DemurWarning, match='only the cycles.*--time "day"'):
        model = demur.EnsembleRegressor(max_steps=1).fit(X, 2 * X.x.to_numpy())
    assert column_lines(model)[0] == ("day", "date", f"used as its {cycles}")


def test_a_birthday_and_a_date_asked_for_keep_their_trend():
    days = pd.Series(pd.date_range("1950", periods=300, freq="50D"))
    X = pd.DataFrame({"date_of_birth": days, "built": days, "x": np.arange(300) % 7})
    model = demur.EnsembleRegressor(max_steps=1, columns={"built": "date"}).fit(
        X, 2 * X.x.to_numpy()
    )
    assert [row[2] for row in column_lines(model)[:2]] == ["used as a number of days"] * 2


@pytest.mark.parametrize("time", [None, "date"])
def test_the_order_of_the_rows_does_not_change_how_columns_are_read(time):
    (X, y), order = PAST, np.random.default_rng(0).permutation(len(PAST[1]))
    with pytest.warns(demur.DemurWarning):
        described = [
            column_lines(demur.EnsembleRegressor(max_steps=1).fit(X.iloc[rows], y[rows], time=time))
            for rows in (np.sort(order), order)
        ]
    assert described[0] == described[1]


def test_a_table_in_order_without_dates_is_pointed_out():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 2)), rng.normal(size=300).cumsum()
    notes = [
        " ".join(demur.EnsembleRegressor(max_steps=1).fit(X, t).notes_)
        for t in (y, rng.permutation(y), np.sort(y))
    ]
    assert ["--time" in said for said in notes] == [True, False, False]


def follow(model, X, y, rows_in_a_week=7 * 8):
    results = []
    for start in range(0, len(X), rows_in_a_week):
        rows = slice(start, start + rows_in_a_week)
        results.append(model.assess(X[rows]))
        model.update(X[rows], y[rows])
    return pd.concat(results)


def test_updates_restore_the_coverage_the_bias_and_the_alarm(model):
    X, y = LATER
    X, y = X.assign(price=X.price + np.linspace(0, 3, len(X))), y * np.linspace(1, 2, len(y))
    unfed, fed = model.assess(X), follow(copy.copy(model), X, y)
    assert ((unfed.lower <= y) & (y <= unfed.upper)).mean() < 0.6
    assert ((fed.lower <= y) & (y <= fed.upper)).mean() == pytest.approx(0.9, abs=0.02)
    assert np.abs(fed.prediction - y).mean() < 0.4 * np.abs(unfed.prediction - y).mean()
    assert unfed.is_ood.mean() > 0.2
    assert fed.is_ood.mean() == pytest.approx(0.05, abs=0.02)


def test_a_model_that_follows_still_flags_a_wild_row_after_a_shock(model):
    X, y = daily_sales(180, 194)
    model = copy.copy(model).update(X.assign(price=X.price + 6), y)
    assert model.assess(X.assign(price=1e4)).is_ood.all()


def test_the_state_is_saved_and_a_failed_update_changes_nothing(model, tmp_path):
    X, y = daily_sales(180, 208)
    model = copy.copy(model).update(X[:100], 1.5 * y[:100])
    model.save(tmp_path / "m")
    with pytest.raises(demur.InputError):
        model.update(X, np.where(np.arange(len(y)) == 9, "many", y.astype(str)))
    loaded = demur.load(tmp_path / "m")
    pd.testing.assert_frame_equal(follow(loaded, X, y), follow(model, X, y), check_exact=True)
    np.testing.assert_array_equal(loaded.predict(X), loaded.assess(X).prediction)


def test_an_update_reads_the_order_from_the_time_column(model):
    X, y = daily_sales(180, 208)
    y = y * np.linspace(1, 2, len(y))
    forwards, backwards = copy.copy(model).update(X, y), copy.copy(model).update(X[::-1], y[::-1])
    np.testing.assert_allclose(forwards.predict(X), backwards.predict(X))


def test_the_report_finds_the_period_that_is_not_covered(model):
    X, y = LATER
    evaluation = demur.evaluate(model, X, np.where(X.date > X.date.quantile(0.92), 2 * y, y))
    assert evaluation.slices.far_off.tolist() == [False] * 9 + [True]
    assert "some periods are covered far less" in verdict(evaluation).headline


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"time": "data"}, "no column"),
        ({"time": np.arange(5)}, "one value for each"),
        ({"time": ["early", "late"] * 720}, "dates or numbers"),
        ({"time": np.r_[np.nan, np.arange(1439)]}, "Row 0.*no time"),
        ({"time": "date", "groups": "year"}, "not both"),
    ],
)
def test_unusable_times_are_refused(arguments, message):
    with pytest.raises(demur.InputError, match=message):
        fit(*PAST, **arguments)


def test_calibrating_keeps_the_correction_for_the_next_update(model):
    X, y = daily_sales(180, 300)
    model, y = copy.copy(model), y + 10
    follow(model, X[:400], y[:400])
    result = model.calibrate(X[400:700], y[400:700]).update(X[700:701], y[700:701]).assess(X[701:])
    assert ((result.lower <= y[701:]) & (y[701:] <= result.upper)).mean() > 0.8


def test_outcomes_that_are_not_in_yet_move_only_the_alarm(model):
    X, y = daily_sales(180, 194)
    followed = copy.copy(model).update(X.assign(price=X.price + 6), np.nan * y).assess(X)
    pd.testing.assert_series_equal(followed.upper, model.assess(X).upper)
    assert followed.ood_p_value.mean() > model.assess(X).ood_p_value.mean()
