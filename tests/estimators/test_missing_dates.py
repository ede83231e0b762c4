"""Dates that some rows lack, as a blank or as a placeholder."""

import numpy as np
import pandas as pd
import pytest

import demur
from demur.columns.fill_values import find_fill_day
from tests.export.test_graph import assert_matches, serve
from tests.samples import regressor

pytestmark = pytest.mark.filterwarnings("ignore::demur.DemurWarning")


def dates(days):
    return pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")).dt.as_unit("s")


def contracts(fill, seed=0):
    rng = np.random.default_rng(seed)
    x, is_open = rng.normal(size=600), rng.random(600) < 0.4
    ends = dates(rng.integers(1400, size=600)).dt.strftime("%Y-%m-%d").mask(is_open, fill)
    return pd.DataFrame({"x": x, "end": ends}), x + 5 * is_open + rng.normal(0, 0.3, 600)


def growth(blank_share):
    """A thousand days to learn from, which some rows lack, and a thousand more."""
    rng = np.random.default_rng(0)
    days, x = np.arange(2000), rng.normal(size=2000)
    is_blank = (rng.random(2000) < blank_share) & (days < 1000)
    X = pd.DataFrame({"x": x, "date": dates(days).mask(is_blank)})
    return X, x + days / 100 + rng.normal(0, 0.3, 2000)


@pytest.mark.parametrize("fill", ["9999-12-31", "1900-01-01", "2050-01-01"])
def test_a_placeholder_is_as_good_as_a_blank(fill, tmp_path):
    regressor(20).fit(*contracts(fill)).save(tmp_path / "m")
    found = demur.load(tmp_path / "m").assess(contracts(fill, 1)[0])
    expected = regressor(20).fit(*contracts(None)).assess(contracts(None, 1)[0])
    pd.testing.assert_frame_equal(found, expected)


def test_a_placeholder_is_missing_in_onnx_too(tmp_path):
    model = regressor(5).fit(*contracts("1900-01-01"))
    demur.export_onnx(model, tmp_path / "m.onnx", suspects=False)
    new = contracts("1900-01-01", 1)[0].astype({"end": "datetime64[s]"})
    assert_matches(serve(tmp_path / "m.onnx", new), model.assess(new), atol=1e-5)


def test_a_placeholder_among_the_times_is_refused_unless_it_is_confirmed():
    X, y = contracts("1990-01-01")
    with pytest.raises(demur.InputError, match="--not-missing 1990-01-01"):
        regressor(2).fit(X, y, time="end")
    model = regressor(2, not_missing=["1990-01-01"], split="random").fit(X, y, time="end")
    assert model.schema_.numeric[1].fill is None


def test_true_dates_that_lie_far_apart_are_no_placeholders():
    censuses = np.repeat(np.arange(-12, 5) * 3653.0, 9)
    assert find_fill_day(censuses) is None
    assert find_fill_day(np.append(np.arange(18_000.0, 18_400), 1234)) is None
    assert find_fill_day(np.append(np.arange(18_000.0, 18_400), 0)) == 0


@pytest.mark.parametrize("blank_share", [0.18, 0.25, 0.6])
def test_blank_dates_hide_no_trend(blank_share):
    X, y = growth(blank_share)
    model = demur.EnsembleRegressor(random_state=0).fit(X[:1000], y[:1000])
    result = model.assess(X[1000:1020])
    assert np.mean(result.prediction - y[1000:1020]) == pytest.approx(0, abs=0.7)
    late = model.assess(X[1500:])
    is_covered = (late.lower <= y[1500:]) & (y[1500:] <= late.upper)
    assert (is_covered | late.is_ood).mean() > 0.9
