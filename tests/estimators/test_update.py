"""No slip in what `update` is given moves a model far."""

import copy
import threading

import numpy as np
import pandas as pd
import pytest

import demur
from demur.cli import main
from demur.locks import changing_file
from tests.outcomes import guard, is_covered, n_outcomes, rows, rule, width
from tests.samples import SMALL
from tests.storage.fixtures import FORMATS, cases

pytestmark = pytest.mark.filterwarnings("ignore::demur.DemurWarning")
TEST = rows(1000, 98)


@pytest.fixture(scope="module")
def fitted():
    model = demur.EnsembleRegressor("deep-ensemble", max_steps=100, **SMALL)
    return model.fit(*rows(1500, 0), time=np.arange(1500))


@pytest.fixture
def model(fitted):
    return copy.copy(fitted)


def error(model, shift=0.0):
    return np.abs(model.predict(TEST[0]) - TEST[1] - shift).mean()


@pytest.mark.parametrize(("n_rows", "n_wrong"), [(1, 1), (10, 1), (200, 10)])
@pytest.mark.parametrize("factor", [10, -1e200])
def test_far_out_outcomes_are_reported_and_move_little(model, n_rows, n_wrong, factor):
    X, y = rows(n_rows, 1)
    sound = copy.copy(model).update(X, y)
    y[-n_wrong:] *= factor
    with pytest.warns(demur.DemurWarning, match=rf"^{n_wrong} outcome\(s\) are far out"):
        model.update(X, y)
    assert error(model) < 1.03 * error(sound)
    assert is_covered(model.assess(TEST[0]), TEST[1]).mean() > 0.85
    for coverage in (0.9, 0.995):
        assert width(model, coverage=coverage) < 1.6 * width(sound, coverage=coverage)
    assert np.ptp(model.predict_quantiles(X[:1], [0.005, 0.995])) < 25


def test_a_slip_in_every_batch_never_sets_the_width(model):
    before = width(model)
    for week in range(30):
        X, y = rows(100, 10 + week)
        y[0] *= 100
        model.update(X, y)
    assert width(model.update(*rows(100, 5, shift=6))) < 7 * before


@pytest.mark.parametrize("unit", [100, 2.2, 0.001, 0, -10])
def test_a_batch_in_other_units_is_refused(model, unit):
    X, y = rows(20, 1)
    before = model.model_
    with pytest.raises(demur.InputError, match=r"other units.*accept_change"):
        model.update(X, unit * y)
    assert model.model_ is before


def test_a_change_that_is_accepted_is_followed_from_then_on():
    model = guard(rule, *rows(600, 0))
    for week in range(4):
        X, y = rows(100, 1 + week)
        model.update(X, 100 * y, accept_change=week == 0)
    assert is_covered(model.assess(TEST[0]), 100 * TEST[1]).mean() > 0.85


def test_a_change_that_comes_a_row_at_a_time_is_followed(model):
    X, y = rows(60, 1, shift=20)
    for row in range(60):
        model.update(X[row : row + 1], y[row : row + 1])
    assert error(model, 20) < 7


def test_each_row_is_judged_by_its_own_spread():
    def shops(n_rows, seed):
        rng = np.random.default_rng(seed)
        size = rng.uniform(0, 3, n_rows)
        return pd.DataFrame({"size": size}), 10**size * rng.normal(1, 0.1, n_rows)

    model = guard(lambda X: 10 ** X["size"], *shops(2000, 0))
    X, y = shops(200, 1)
    with demur.collect_notices() as notices:
        copy.copy(model).update(X, y)
    assert not notices
    # A hundred times these is still less than the large shops sell.
    is_small = X["size"] < 0.9
    with pytest.raises(demur.InputError, match="other units"):
        model.update(X[is_small], 100 * y[is_small])


def test_intervals_come_back_after_a_backlog(model):
    usual = width(model)
    model.update(*rows(5000, 1, shift=10))
    widths = [width(model.update(*rows(100, 10 + week, shift=10))) for week in range(20)]
    assert max(widths) < 5 * usual
    assert widths[-1] < 1.5 * usual


@pytest.mark.parametrize("sizes", [[2000], [100, 100, 2000]])
def test_wild_rows_stay_flagged_after_a_backlog(model, sizes):
    def moved(n_rows, seed):
        X, y = rows(n_rows, seed)
        return X.assign(c=X.c + 6), y

    for seed, size in enumerate(sizes):
        model.update(*(moved if size > 100 else rows)(size, 1 + seed))
    wild = moved(50, 7)[0].eval("b = b + 8")
    for week in range(12):
        model.update(*moved(100, 10 + week))
        assert model.assess(wild).is_ood.mean() > 0.9


def test_one_wild_row_does_not_blind_a_strict_alarm(model):
    X, y = rows(20, 1)
    X.loc[0, "c"] = 1e6
    wild = rows(50, 7)[0].eval("b = b + 20")
    assert model.update(X, y).assess(wild, false_alarm_rate=0.005).is_ood.all()


def test_rows_count_once_in_any_order_and_in_part(model, tmp_path):
    X, y = rows(60, 1)
    model.update(X[:40], y[:40]).save(tmp_path / "m")
    once = model.assess(TEST[0])
    model = demur.load(tmp_path / "m")
    for again in (slice(40), slice(39, None, -1), slice(7, 8)):
        with pytest.warns(demur.DemurWarning, match="given to update before"):
            model.update(X[again][["c", "a", "b"]], y[again])
        pd.testing.assert_frame_equal(model.assess(TEST[0]), once)
    only_new = copy.copy(model).update(X[40:], y[40:])
    model.update(X[30:], y[30:])
    pd.testing.assert_frame_equal(model.assess(TEST[0]), only_new.assess(TEST[0]))
    assert n_outcomes(model.calibrate(*rows(100, 2)).update(X, y)) == 60


def test_a_target_that_comes_later_counts_and_its_row_does_not_count_again(model):
    X, y = rows(50, 1)
    at_once = copy.copy(model).update(X, y).assess(TEST[0])
    later = model.update(X).update(X, y).update(X).assess(TEST[0])
    pd.testing.assert_series_equal(later.ood_p_value, at_once.ood_p_value)
    pd.testing.assert_series_equal(later.upper, at_once.upper)


def test_data_that_repeats_by_nature_still_counts():
    def answers(n_rows, seed):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame(rng.integers(0, 3, (n_rows, 2)), columns=["a", "b"])
        return X, (rng.random(n_rows) < risk(X)).astype(int)

    def risk(X):
        return 0.2 + 0.3 * X.a.to_numpy()

    model = guard(risk, *answers(600, 0), "classification")
    sizes = [1] * 15 + [3] * 5 + [200] * 4
    for seed, size in enumerate(sizes, 1):
        model.update(*answers(size, seed))
    assert n_outcomes(model) == sum(sizes)
    X, y = answers(200, len(sizes))
    assert n_outcomes(model.update(X[::-1], y[::-1])) == sum(sizes)


def test_equal_rows_of_another_time_are_new(model):
    X, y = rows(30, 1)
    for day in (2000, 2001, 2001):
        model.update(X, y, time=np.full(30, day))
    assert n_outcomes(model) == 60


def test_the_order_of_the_rows_of_one_time_changes_nothing(model):
    X, y = rows(50, 1, shift=3)
    day = np.full(50, 2000)
    forwards = copy.copy(model).update(X, y, time=day).assess(TEST[0])
    pd.testing.assert_frame_equal(
        model.update(X[::-1], y[::-1], time=day).assess(TEST[0]), forwards
    )


def test_an_older_batch_does_not_take_the_model_back(model):
    model.update(*rows(300, 1, shift=20), time=np.arange(5000, 5300))
    before = error(model, 20)
    with pytest.warns(demur.DemurWarning, match="older than"):
        model.update(*rows(300, 2), time=np.arange(2000, 2300))
    assert error(model, 20) == before
    assert n_outcomes(model) == 600


def test_the_file_stays_bounded_and_holds_no_row(model, tmp_path):
    sizes = []
    for seed in (1, 2):
        X, y = rows(21_000, seed)
        model.update(X, y).save(tmp_path / "m")
        sizes.append((tmp_path / "m").stat().st_size)
    assert sizes[1] - sizes[0] < 500
    saved = (tmp_path / "m").read_bytes()
    values = np.r_[X[-20:].to_numpy().ravel(), y[-20:]]
    assert not any(value.tobytes() in saved for value in values)
    assert n_outcomes(model.update(X, y)) == 42_000


def test_two_threads_lose_nothing():
    def slow_rule(X):
        if is_armed and not is_inside.is_set():
            is_inside.set()
            # With no lock, the other thread is done by the end of this.
            other.join(0.5)
        return rule(X)

    def second():
        is_inside.wait()
        model.update(*rows(30, 2))

    is_armed = False
    is_inside = threading.Event()
    model = guard(slow_rule, *rows(300, 0))
    is_armed = True
    other = threading.Thread(target=second, daemon=True)
    other.start()
    model.update(*rows(20, 1))
    other.join()
    assert n_outcomes(model) == 50


def test_a_command_waits_for_another_and_loses_nothing(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("m")
    X, y = rows(30, 1)
    X.assign(y=y).to_csv("week.csv", index=False)
    is_waiting = threading.Event()
    monkeypatch.setattr("demur.cli.console.say", lambda message: is_waiting.set())
    command = threading.Thread(target=main, args=(["update", "m", "week.csv", "--target", "y"],))
    with changing_file(tmp_path / "m", is_waiting.set):
        command.start()
        assert is_waiting.wait(60)
        model.update(*rows(20, 2)).save("m")
    command.join()
    assert n_outcomes(demur.load("m")) == 50


def test_the_command_says_what_counted(model, tmp_path, monkeypatch, capsys):
    def said(targets, *options):
        X.assign(y=targets).to_csv("week.csv", index=False)
        status = main(["update", "m", "week.csv", "--target", "y", *options])
        return status, " ".join(capsys.readouterr().err.split())

    monkeypatch.chdir(tmp_path)
    model.save("m")
    X, y = rows(30, 1)
    for blank in (np.nan, "NA"):
        assert "No row has a target" in said(blank)[1]
    assert "30 new outcome" in said(y)[1]
    assert "with 0 new outcome" in said(y)[1]
    assert n_outcomes(demur.load("m").update(X, y)) == 30
    assert said(100 * y)[0] == 2
    assert said(100 * y, "--accept-change")[0] == 0


def test_no_quantiles_are_refused(model):
    with pytest.raises(demur.InputError, match="at least one quantile"):
        model.predict_quantiles(TEST[0], [])


def test_a_model_that_an_earlier_release_updated_goes_on_from_there():
    model = demur.load(FORMATS / "2" / "updated.demur")
    X, y = cases()["updated"].outcomes
    X = X.assign(bill_length_mm=X.bill_length_mm + 0.1)
    assert n_outcomes(model.update(X, y).update(X, y)) == 80
    assert is_covered(model.assess(X), y).mean() > 0.8
