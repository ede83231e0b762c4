"""Times in the index, in a zone and in any order, and what only counts them."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import ExtraTreesRegressor

import demur
from demur.data.building import Arguments, Reading, build_dataset
from demur.data.counters import counters
from demur.storage.older_runs import SecondRun, _in_utc
from tests.samples import SMALL

pytestmark = pytest.mark.filterwarnings("ignore::demur.errors.DemurWarning")


def regressor(**settings):
    return demur.EnsembleRegressor(max_steps=5, **SMALL | settings)


def office(start="2024-02-01", days=12, zone=None):
    stamps = pd.date_range(start, periods=24 * days, freq="h", tz=zone, name="stamp")
    outside = np.random.default_rng(days).normal(15, 3, len(stamps))
    X = pd.DataFrame({"outside": outside}, stamps)
    return X, 40.0 * stamps.hour.isin(range(8, 18)) + outside


def predictions(model, X):
    return model.assess(X).prediction.tolist()


X, y = office()
NEW, NEW_Y = office("2024-02-13", 3)


@pytest.fixture(scope="module")
def by_column():
    return regressor().fit(X.assign(stamp=X.index).reset_index(drop=True), y, time="stamp")


@pytest.mark.parametrize(
    ("form", "time"),
    [
        (lambda X: X, lambda X: X.index),
        (lambda X: X.rename_axis(None), lambda X: X.index.to_numpy()),
        (lambda X: X.to_period("h"), lambda X: X.index),
        (lambda X: X.set_axis(X.index.astype(str)), lambda X: X.index),
        (lambda X: X.assign(site="a").set_index("site", append=True), lambda X: "stamp"),
        (lambda X: X.assign(stamp=X.index), lambda X: X.index),
    ],
)
def test_dates_in_the_index_are_as_good_as_a_column(by_column, form, time):
    model = regressor().fit(form(X), y, time=time(form(X)))
    assert predictions(model, form(NEW)) == predictions(by_column, NEW.reset_index())
    assert model.feature_names_in_.tolist() == list(form(X))


def test_new_rows_need_their_dates_in_the_index_or_a_column(tmp_path):
    regressor().fit(X, y, time=X.index).save(tmp_path / "m")
    model = demur.load(tmp_path / "m")
    assert predictions(model, NEW.reset_index()) == predictions(model, NEW)
    for undated in (NEW.reset_index(drop=True), NEW.to_numpy()):
        with pytest.raises(demur.InputError, match='index of dates, or a column "stamp"'):
            model.assess(undated)
    found = model.model_.structure.find(NEW[::-1], len(NEW))
    assert found.codes.tolist() == list(range(len(NEW)))[::-1]
    assert demur.drift(model, NEW) is not None
    model.update(NEW, NEW_Y)


def test_an_index_may_be_the_only_input():
    model = regressor().fit(X[[]], y, time=X.index)
    assert len(set(predictions(model, NEW[[]]))) > 24


def test_an_index_is_noticed_if_the_target_moves_with_it():
    with pytest.warns(demur.DemurWarning, match="moves with the dates in the index"):
        model = regressor().fit(X, y + np.arange(len(y)))
    assert model.model_.structure.column == "stamp"
    assert model.schema_.dates == ["stamp"]
    assert regressor().fit(X, X.outside**2).schema_.dates == []


class ByHour(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.columns_ = list(X)
        self.means_ = pd.Series(y).groupby(X.index.hour).mean().to_numpy()
        return self

    def predict(self, X):
        return self.means_[X.index.hour]


def test_a_guarded_model_gets_its_index_and_no_more_columns():
    guard = demur.Guard(ByHour(), random_state=0).fit(X, y, time="stamp")
    assert guard.estimator_.columns_ == ["outside"]
    assert guard.schema_.dates == ["stamp"]
    assert guard.score(NEW, NEW_Y) > 0.9


def test_summer_time_does_not_move_the_office_hours(by_column):
    zoned = office(zone="America/New_York")[0]
    model = regressor().fit(zoned, y, time="stamp")
    summer = office("2024-07-01", 3, "America/New_York")[0]
    expected = predictions(by_column, summer.tz_localize(None).reset_index())
    assert predictions(model, summer) == pytest.approx(expected)
    assert predictions(model, summer.tz_convert("UTC")) == pytest.approx(expected)


def test_rows_in_utc_are_flagged_if_the_training_zone_has_no_name():
    zoned = office(zone="Europe/Berlin")[0].reset_index().astype({"stamp": str})
    model = regressor().fit(zoned, y, time="stamp")
    summer = office("2024-07-01", 3, "Europe/Berlin")[0]
    assert model.assess(summer.reset_index()).is_ood.mean() < 0.3
    found = model.assess(summer.tz_convert("UTC").reset_index())
    assert found.is_ood.all()
    assert found.reason.str.contains("another UTC offset").all()


def pumps(n_days=200):
    rng = np.random.default_rng(0)
    day = np.tile(np.arange(n_days), 4)
    pump = np.repeat(np.arange(4), n_days)
    hours = 500 + 40 * pump + rng.uniform(10, 20, (4, n_days)).cumsum(1).ravel()
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D")
    columns = {"day": dates, "pump": pump, "hours": hours, "heat": rng.normal(60, 2, len(day))}
    return pd.DataFrame(columns), day, pump


def test_healthy_pumps_are_not_flagged_for_their_hours():
    log, day, _ = pumps()
    log["pump"] = "P" + log.pump.astype(str)
    model = demur.NoveltyDetector(max_steps=5, **SMALL).fit(log[day < 130], time="day")
    assert list(dict(model.schema_.left_out)) == ["hours"]
    assert model.assess(log[day >= 130]).is_ood.mean() < 0.2


def test_counters_are_told_from_cycles_and_measurements():
    log, day, pump = pumps(500)
    rng = np.random.default_rng(1)
    log = log.assign(
        reset=log.hours - np.where((pump < 3) & (day > 200 + 30 * pump), 3400, 0),
        patchy=log.hours.mask(rng.random(len(log)) < 0.1),
        remaining=20_000 - log.hours,
        wear=(log.hours % 400).round(1),
        week=log.day.dt.day_of_year // 7,
        year=log.day.dt.year,
        refitted=(day > 100 * pump).astype(int),
        walk=100 + rng.normal(0.2, 1, (4, 500)).cumsum(1).ravel(),
    )
    # Neither of these alone names a pump.
    by_two = log.assign(pump=pump // 2, hall=pump % 2)
    for frame in (log, by_two, log[pump == 0]):
        data = build_dataset(Arguments(frame, time="day"), "novelty", Reading())
        found = counters(data.inputs.table, data.rows, data.times)
        assert found == ["hours", "reset", "patchy", "remaining"]


@pytest.mark.parametrize(
    ("estimator", "time"),
    [
        (regressor(), "day"),
        (regressor(), None),
        (demur.EnsembleClassifier(max_steps=5, **SMALL), "day"),
        (demur.NoveltyDetector(max_steps=5, **SMALL), "day"),
        (
            demur.Guard(ExtraTreesRegressor(3, bootstrap=True, random_state=0), random_state=0),
            "day",
        ),
    ],
)
def test_the_order_of_the_rows_does_not_change_the_model(estimator, time, tmp_path):
    log, day, _ = pumps(60)
    log["y"] = log.heat + day
    if isinstance(estimator, demur.EnsembleClassifier):
        log["y"] = np.where(log.heat > 60, "hot", "cool")
    # Copies, and rows that differ only in their target.
    log = pd.concat([log, log[::7], log[::11].assign(y=log.y[::-11].to_numpy())])
    for name, rows in {"a": log, "b": log.sample(frac=1, random_state=0)}.items():
        y = None if isinstance(estimator, demur.NoveltyDetector) else rows.y
        estimator.fit(rows.drop(columns="y"), y, time=time).save(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_a_run_resumes_on_unsorted_rows_but_not_on_another_order(tmp_path):
    log = pumps(60)[0]
    options = {"time": "day", "checkpoint": tmp_path}
    first = predictions(regressor().fit(log, log.heat**2, **options), log)
    assert predictions(regressor().fit(log, log.heat**2, resume=True, **options), log) == first
    with pytest.raises(demur.InputError, match="different data"):
        regressor().fit(log[::-1], log.heat[::-1] ** 2, resume=True, **options)


def test_a_run_of_an_earlier_release_reads_times_as_that_did():
    frame = office(zone="Asia/Tokyo")[0]
    frame = frame.assign(seen=frame.index, quarter=np.resize(["2004Q1", "2004Q2"], len(frame)))
    reading = SecondRun.__new__(SecondRun).reading(frame, Reading())
    data = _in_utc(build_dataset(Arguments(frame, y, time=frame.index), "regression", reading))
    table = data.inputs.table
    assert table.used_kinds() == {"outside": "number", "seen": "date", "quarter": "category"}
    assert table.columns["seen"].parser.zone is None
