"""Many series: each is forecast from its own past, and never from its future."""

import copy

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import demur
from demur.cli import main
from demur.report.verdict import verdict
from tests.samples import WEEKS, shops

pytestmark = pytest.mark.filterwarnings("ignore::demur.DemurWarning")


X, Y = shops()
PAST = X.week < WEEKS[120]


def week(number):
    return X.week == WEEKS[number]


def regressor(**settings):
    return demur.EnsembleRegressor(max_steps=100, n_members=2, random_state=0, **settings)


def fitted(X=X[PAST], y=Y[PAST]):
    return regressor().fit(X, y, time="week", series="shop")


@pytest.fixture(scope="module")
def model():
    return fitted()


def followed(model, horizon):
    model = copy.copy(model)
    results = []
    for number in range(120, 161 - horizon):
        results.append(model.assess(X[week(number + horizon - 1)]))
        model.update(X[week(number)], Y[week(number)])
    result = pd.concat(results).join(X.shop).join(Y)
    return result.assign(covered=result.sales.between(result.lower, result.upper))


@pytest.mark.parametrize("horizon", [1, 4])
def test_each_series_is_covered_and_beats_its_last_value(model, horizon):
    result = followed(model, horizon)
    last = Y.shift(12 * horizon)[result.index]
    errors, naive = (
        (each - result.sales).abs().groupby(result.shop).mean()
        for each in (result.prediction, last)
    )
    assert (errors < naive).all()
    assert result.covered.mean() == pytest.approx(0.9, abs=0.04)
    assert result.groupby("shop").covered.mean().min() > 0.7
    assert result.is_ood.mean() < 0.1


def test_intervals_widen_with_the_horizon_and_rows_beyond_the_reach_are_flagged(model):
    result = model.assess(X[~PAST])
    widths = ((result.upper - result.lower) / result.prediction).groupby(X.week).mean()
    assert widths.iloc[0] < widths.iloc[8] < widths.iloc[39]
    assert result.is_ood[X.week < WEEKS[135]].mean() < 0.15
    assert result.reason[week(150)].str.contains("31 periods ahead|unlike|promo").all()
    assert result.is_ood[X.week >= WEEKS[135]].all()


def test_a_later_outcome_changes_no_earlier_input_or_forecast(model):
    changed = Y.where(X.week < WEEKS[140], 3 * Y)
    first, second = (demur.evaluate(model, X[~PAST], y[~PAST]).forecasts for y in (Y, changed))
    is_earlier = first.time <= WEEKS[140]
    columns = ["prediction", "lower", "upper", "last_value", "seasonal_naive"]
    pd.testing.assert_frame_equal(first[is_earlier][columns], second[is_earlier][columns])
    assert not np.allclose(first.prediction, second.prediction)

    history = model.model_.encoder.history
    places = history.places(X)
    inputs = [
        history.with_outcomes(places, y.to_numpy()).lags(places, 1, True).past.x
        for y in (Y, changed)
    ]
    np.testing.assert_array_equal(*(x[X.week <= WEEKS[140]] for x in inputs))


def test_the_order_of_the_rows_changes_nothing(model):
    order = np.random.default_rng(0).permutation(PAST.sum())
    other = fitted(X.iloc[order], Y.iloc[order])
    pd.testing.assert_frame_equal(other.assess(X[~PAST]), model.assess(X[~PAST]), check_exact=True)


def test_a_table_that_is_plainly_series_needs_no_option(model):
    noticed = regressor().fit(X[PAST], Y[PAST], time="week")
    np.testing.assert_array_equal(noticed.predict(X[~PAST]), model.predict(X[~PAST]))
    plain = regressor(split="random").fit(X[PAST], Y[PAST], time="week")
    assert plain.model_.encoder.history is None


@pytest.mark.parametrize("rows_a_day", [1, 3])
def test_with_time_alone_a_trend_is_followed(rows_a_day):
    rng = np.random.default_rng(0)
    day = np.arange(820).repeat(rows_a_day)
    table = pd.DataFrame({"date": pd.Timestamp("2021") + pd.to_timedelta(day, "D")})
    table["promo"] = rng.integers(0, 2, len(day))
    y = (
        100
        + 0.3 * day
        + 15 * (table.date.dt.day_of_week >= 5)
        + 10 * table.promo
        + rng.normal(0, 4, len(day))
    )
    result = regressor().fit(table[day < 790], y[day < 790], time="date").assess(table[day >= 790])
    assert (result.prediction - y[day >= 790]).abs().mean() < 7
    assert y[day >= 790].between(result.lower, result.upper).mean() > 0.75


def test_gaps_short_series_and_zeros_get_sound_answers_and_an_unknown_series_is_marked():
    is_kept = (
        PAST & ~((X.shop == 1) & (X.index % 5 == 0)) & ~((X.shop == 2) & (X.week < WEEKS[118]))
    )
    y = Y.mask(X.shop == 3, 0)
    model = fitted(X[is_kept], y[is_kept])
    new = pd.concat([X[week(120)], X[week(120)][:1].assign(shop=77)], ignore_index=True)
    result = model.assess(new).set_index(new.shop)
    truth = y[week(120)].to_numpy()
    np.testing.assert_allclose(result.prediction[[1, 2]], truth[[1, 2]], rtol=0.3)
    assert result.lower[3] == 0
    assert result.upper[3] < 2
    assert 'the series "77" has no outcome yet' in result.reason[77]
    assert np.isnan(result.prediction[77])
    model.update(new, [*truth, 400])
    assert model.predict(new.assign(week=WEEKS[121]))[-1] == pytest.approx(400, rel=0.3)
    model.update(new[-1:].assign(shop=78), [7])
    assert model.predict(new[-1:].assign(shop=78, week=WEEKS[121]))[0] == pytest.approx(7, rel=0.4)


def test_one_mistyped_outcome_is_held_back_and_a_second_confirms_a_new_level(model):
    def forecast(factors):
        moved = copy.copy(model)
        for number, factor in enumerate(factors, 120):
            moved.update(X[week(number)], Y[week(number)].mask(X.shop == 5, factor * Y))
        return moved.predict(X[week(120 + len(factors))])[5]

    assert forecast([100]) == forecast([np.nan])
    assert forecast([100, 1, 1]) == forecast([np.nan, 1, 1])
    assert forecast([10, 10, 10]) > 6 * forecast([1, 1, 1])
    doubting = copy.copy(model).update(X[week(120)], Y[week(120)].mask(X.shop == 5, 10 * Y))
    assert doubting.assess(X[week(121)]).reason.str.contains("held back").sum() == 1


def test_a_period_that_is_sent_twice_counts_once_and_the_history_stays_bounded(model):
    once = copy.copy(model).update(X[week(120)], Y[week(120)])
    twice = copy.copy(once).update(X[week(120)], Y[week(120)])
    pd.testing.assert_frame_equal(twice.assess(X[week(122)]), once.assess(X[week(122)]))
    longer = copy.copy(model).update(X[~PAST], Y[~PAST])
    history = longer.model_.encoder.history
    assert len(history.values) == 12 * (history.smoothing.length + history.reach)


def test_calibrating_moves_the_series_on(model):
    is_later = ~PAST & (X.week < WEEKS[159])
    renewed = copy.copy(model).calibrate(X[is_later], Y[is_later])
    result = renewed.assess(X[week(159)])
    np.testing.assert_allclose(result.prediction, Y[week(159)], rtol=0.3)
    assert result.is_ood.mean() < 0.3


def test_the_other_columns_raise_alarms_with_reasons(model):
    reasons = model.assess(X[week(120)].assign(promo=40)).reason
    assert reasons.str.startswith("promo = 40").all()
    assert demur.explain(model, X[week(120)].assign(promo=40)).idxmax(axis=1).eq("promo").all()


def test_the_verdict_is_not_green_if_the_last_value_wins_or_a_series_is_missed(model):
    assert "last value" not in verdict(demur.evaluate(model, X[~PAST], Y[~PAST])).headline
    frozen = Y.mask(~PAST, X.shop.map(Y[week(119)].set_axis(range(12))))
    headline = verdict(demur.evaluate(model, X[~PAST], frozen[~PAST])).headline
    assert "worse than the last value" in headline
    wild = Y.mask(X.shop == 5, Y * 1.3 ** (X.index // 12 - 120))
    evaluation = demur.evaluate(model, X[~PAST], wild[~PAST])
    assert "some series are covered far less" in verdict(evaluation).headline
    assert evaluation.slices.iloc[0][["by", "name"]].tolist() == ["series", "5"]


def test_a_guard_gives_each_series_intervals_of_its_own_size(tmp_path):
    table = X.assign(guess=Y * np.random.default_rng(1).lognormal(0, 0.1, len(Y)))
    guard = demur.Guard(predictions="guess", random_state=0)
    guard.fit(table[PAST], Y[PAST], time="week", series="shop").save(tmp_path / "g")
    evaluation = demur.evaluate(demur.load(tmp_path / "g"), table[~PAST], Y[~PAST])
    forecasts = evaluation.forecasts
    np.testing.assert_allclose(forecasts.prediction, table.guess[~PAST])
    assert evaluation["worst_series_coverage"] > 0.7
    assert ((forecasts.upper - forecasts.lower) / forecasts.target).groupby(
        forecasts.series
    ).mean().max() < 1.5


def test_a_guard_trains_its_model_on_series():
    table = X.assign(week=X.index // 12)
    guard = demur.Guard(LinearRegression(), random_state=0)
    guard.fit(table[PAST], Y[PAST], time="week", series=["shop"])
    evaluation = demur.evaluate(guard, table[~PAST], Y[~PAST])
    assert evaluation["worst_series_coverage"] > 0.6
    assert "promo" in evaluation.importance.index


def test_the_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table = X.assign(sales=Y, region=np.where(X.shop % 2, "North", "South"), shop=X.shop // 2)
    for name, rows in {"past": PAST, "next": week(120), "after": week(121), "rest": ~PAST}.items():
        table[rows].to_csv(f"{name}.csv", index=False)
    for command in (
        "fit past.csv --target sales --time week --series region shop --max-steps 30 -o m",
        "evaluate m rest.csv --report report.html",
        "update m next.csv",
        "predict m after.csv -o out.csv",
        "info m",
    ):
        assert main(command.split()) == 0
    said = capsys.readouterr().err
    assert "each one's outcomes of its last" in said
    assert "holds each series' name and its latest outcomes" in said
    scored = pd.read_csv("out.csv")
    np.testing.assert_allclose(scored.prediction, scored.sales, rtol=0.4)
    assert "By horizon" in (tmp_path / "report.html").read_text()
    assert main(["export", "m", "-o", "m.onnx"]) == 2
    assert "needs the latest outcomes" in capsys.readouterr().err


def test_series_as_an_array_with_times_in_the_index_and_a_resumed_run(model, tmp_path):
    indexed = X.set_index("week")
    options = {
        "time": indexed.index[PAST],
        "series": X.shop[PAST].to_numpy(),
        "checkpoint": tmp_path,
    }
    for resume in (False, True):
        other = regressor().fit(indexed[PAST.to_numpy()], Y[PAST], resume=resume, **options)
        predicted = other.predict(indexed[week(120).to_numpy()])
        np.testing.assert_allclose(predicted, model.predict(X[week(120)]), rtol=0.1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"series": "shop"}, "series needs time"),
        ({"series": np.arange(len(X)) % 7, "time": "week"}, "Add it as a column"),
        ({"series": "shop", "time": "promo"}, "at least 8 different times"),
    ],
)
def test_what_cannot_be_series_is_refused(options, words):
    with pytest.raises(demur.InputError, match=words):
        regressor().fit(X, Y, **options)
    with pytest.raises(demur.InputError, match="series does not apply"):
        demur.EnsembleClassifier().fit(X, Y > 9, **options)
