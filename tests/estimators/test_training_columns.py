"""Useless, degenerate and spoilt columns in the table that a model learns from."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import demur
from tests.samples import SCORES, mixed_table, regressor, typical_row

X, Y = mixed_table(500)
NEW_X, NEW_Y = mixed_table(200, seed=1)


@pytest.fixture(scope="module")
def model():
    return regressor().fit(X, Y)


@pytest.mark.parametrize("where", ["column", "target"])
def test_one_absurd_value_in_training_does_little_harm(model, where, recwarn):
    spoilt_X, spoilt_y = X.copy(), Y.copy()
    if where == "column":
        spoilt_X.loc[[3, 4], "length"] = 3e29
    else:
        spoilt_y[[3, 4]] = 3e29
    spoilt = regressor().fit(spoilt_X, spoilt_y)
    assert spoilt.score(NEW_X, NEW_Y) > model.score(NEW_X, NEW_Y) - 0.03
    assert spoilt.assess(typical_row(length=500.0)).is_ood.tolist() == [True, False]


def test_a_hundred_useless_columns_do_not_drown_two_good_ones_and_are_still_watched():
    x = np.random.default_rng(0).normal(size=(800, 102))
    y = 2 * x[:, 0] + np.abs(x[:, 1])
    model = regressor(300, network="auto").fit(x[:600], y[:600])
    assert np.std(model.predict(x[600:]) - y[600:]) < 0.3
    spoilt = x[600:].copy()
    spoilt[:, 50] = 1000
    assert model.assess(spoilt).is_ood.mean() > 0.9


@pytest.mark.parametrize("shape", ["constant and duplicate", "wide"])
def test_every_score_separates_an_easy_case_on_degenerate_columns(shape):
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(3, 150)) if shape == "wide" else np.eye(3)[:, [0, 0, 1, 2, 2]]
    latent = rng.normal(size=(200, 3))
    x, y = np.c_[latent @ mixing, np.ones(200)], latent[:, 0] + rng.normal(0, 0.1, 200)
    model = regressor(150, network="auto").fit(x[:120], y[:120])
    rows = np.r_[x[120:], x[120:] + rng.normal(0, 8, x[120:].shape)]
    for kind in SCORES:
        assert roc_auc_score([0] * 80 + [1] * 80, model.ood_score(rows, kind)) > 0.8, kind


def test_a_column_that_is_left_out_is_warned_of_and_noted():
    table = X.assign(customer=[f"C{i}" for i in range(len(X))])
    with pytest.warns(
        demur.DemurWarning, match='Left out "customer".*columns={"customer": "category"}'
    ):
        fitted = regressor(3).fit(table, Y)
    assert any("customer" in note for note in fitted.notes_)


def test_a_column_may_be_called_name():
    named = X.assign(name=np.resize(["Ana", "Bob"], len(X)))
    fitted = demur.EnsembleRegressor(max_steps=2).fit(named, X.mass)
    assert "name" in fitted.schema_.used
