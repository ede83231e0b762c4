import copy

import numpy as np
import pandas as pd
import pytest

import demur
from tests.samples import SMALL, mixed_table


def bills(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 2)), columns=["size", "age"])
    return X, np.exp(0.7 * X["size"].to_numpy() + rng.normal(0, 0.8, n_rows))


def fit(X, y, **settings):
    return demur.EnsembleRegressor(max_steps=150, **SMALL, **settings).fit(X, y)


@pytest.fixture(scope="module")
def model():
    return fit(*bills(2500, 0))


def test_intervals_lean_with_the_target_and_are_nearly_the_best(model):
    X, y = bills(4000, 1)
    result = model.assess(X)
    assert result.lower.min() >= 0
    assert np.mean(y < result.lower) == pytest.approx(0.05, abs=0.025)
    assert np.mean(y > result.upper) == pytest.approx(0.05, abs=0.025)
    best = np.exp(0.7 * X["size"]) * 2 * np.sinh(1.645 * 0.8)
    assert (result.upper - result.lower).mean() < 1.2 * best.mean()
    assert any("No target is negative" in note for note in model.notes_)


def test_quantiles_are_ordered_and_hold_on_average(model):
    (X, y), levels, shares = bills(2000, 1), [0.02, 0.3, 0.5, 0.8, 0.99], []
    for seed in range(40):
        quantiles = copy.copy(model).calibrate(*bills(299, 10 + seed)).predict_quantiles(X, levels)
        assert quantiles.shape == (2000, 5)
        assert (np.diff(quantiles) >= 0).all()
        shares.append((y[:, None] <= quantiles).mean(0))
    np.testing.assert_allclose(np.mean(shares, 0), levels, atol=0.025)
    with pytest.raises(demur.InputError, match="needs 999 rows"):
        model.predict_quantiles(X, [0.999])


def test_bounds_hold_far_from_the_data_and_can_be_set_or_lifted():
    X, y = mixed_table(300)
    y -= y.min()
    wild = X.assign(length=np.linspace(-500, 500, 300), mass=np.linspace(-1000, 1000, 300))
    default, lifted, set_ = (
        fit(X, y, bounds=b).assess(wild) for b in (None, (None, None), (-1, 9))
    )
    assert lifted.lower.min() < 0 == default.lower.min() <= default.prediction.min()
    assert (set_.lower.min(), set_.upper.max()) == (-1, 9)
    assert set_.prediction.between(-1, 9).all()


def test_a_target_beyond_the_bounds_is_a_miss_and_is_named(model):
    X, y = bills(200, 2)
    y[:100] = -1
    assert demur.evaluate(model, X, y)["coverage"] <= 0.5
    with pytest.warns(demur.DemurWarning, match="100 target.*outside the model's bounds"):
        assert np.isfinite(copy.copy(model).update(X, y).assess(X).upper).all()


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ((0, 1), "outside bounds"),
        ((3, 2), "below the upper"),
        (0, "lowest, highest"),
        (("a", 1), "number"),
    ],
)
def test_unusable_bounds_are_refused(bounds, message):
    with pytest.raises(demur.InputError, match=message):
        fit(*bills(100, 0), bounds=bounds)


@pytest.mark.parametrize("option", [{"per_class": True}, {"max_error": 0.1}])
def test_what_is_for_classes_is_refused_by_name(model, option):
    with pytest.raises(
        demur.InputError, match=f"{next(iter(option))} does not apply to regression"
    ):
        model.assess(bills(5, 0)[0], **option)


def test_a_quantile_on_a_tie_has_the_tie_on_its_own_side():
    X, y = bills(1500, 0)
    y = np.where(np.arange(1500) % 7, 1, 1 + y)
    low, median = fit(X, y).predict_quantiles(X, [0.4, 0.5]).T
    assert np.mean(y <= median) >= 0.5
    assert np.mean(y >= low) >= 0.6
