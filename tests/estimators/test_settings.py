"""The estimators' arguments, at their limits and beyond."""

import random

import numpy as np
import pandas as pd
import pytest
import torch

import demur
from tests.samples import (
    METHODS,
    batch_norm_network,
    mixed_table,
    regressor,
)

X, Y = mixed_table(500)
NEW_X, NEW_Y = mixed_table(200, seed=1)


@pytest.mark.filterwarnings("ignore:Training diverged")
@pytest.mark.parametrize("learning_rate", [1.0, 100.0])
def test_a_wild_learning_rate_still_gives_a_useful_model(learning_rate):
    model = regressor(200, learning_rate=learning_rate).fit(X, Y)
    assert model.score(NEW_X, NEW_Y) > 0.5


def test_one_member_works_only_as_a_plain_ensemble():
    result = regressor(20, method="deep-ensemble", n_members=1).fit(X, Y).assess(NEW_X)
    assert not result.epistemic.any()
    assert np.isfinite(result.ood_score).all()
    for method in set(METHODS) - {"deep-ensemble"}:
        with pytest.raises(demur.InputError, match="at least 2 members"):
            regressor(method=method, n_members=1).fit(X, Y)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("estimator", [demur.EnsembleRegressor, demur.EnsembleClassifier])
def test_every_method_learns_on_the_users_network_and_saves(method, estimator, tmp_path):
    y, new_y = (Y, NEW_Y) if estimator is demur.EnsembleRegressor else (Y > 10.7, NEW_Y > 10.7)
    if method == "ebde-original":
        method = demur.EBDEOriginal(alpha=100, langevin_steps=1, buffer_size=100)
    settings = {"n_members": 2, "max_steps": 80, "learning_rate": 0.02, "random_state": 0}
    # 382 rows train, so batches of 127 leave one over.
    model = estimator(method, network=batch_norm_network, batch_size=127, **settings).fit(X, y)
    assert model.score(NEW_X, new_y) > 0.75
    model.save(tmp_path / "m.demur")
    with pytest.raises(demur.InputError, match=r"batch_norm_network.*network=factory"):
        demur.load(tmp_path / "m.demur")
    loaded = demur.load(tmp_path / "m.demur", network=batch_norm_network)
    pd.testing.assert_frame_equal(loaded.assess(NEW_X), model.assess(NEW_X), check_exact=True)


def test_a_seed_gives_one_model_and_global_state_is_left_alone():
    def global_state():
        numpy_state = np.random.get_state()[1].tolist()
        return (
            random.getstate(),
            numpy_state,
            torch.get_rng_state().tolist(),
            torch.get_num_threads(),
        )

    X, y = mixed_table(100)
    before = global_state()
    first, second, other = (
        demur.EnsembleRegressor(max_steps=10, random_state=seed).fit(X, y).predict(X)
        for seed in (1, 1, None)
    )
    assert global_state() == before
    assert (first == second).all()
    assert (first != other).any()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"method": "ebdee"}, "Did you mean 'ebde'"),
        ({"n_members": 2.5}, "n_members must be a whole number"),
        ({"learning_rate": float("nan")}, "learning_rate must be a number"),
        ({"calibration_fraction": 1}, r"calibration_fraction must be a number in \[0, 1\)"),
        ({"network": torch.nn.Linear(2, 2)}, "a factory, not a module"),
        ({"device": "abacus"}, "device must be"),
    ],
)
def test_a_bad_setting_is_named(setting, message):
    with pytest.raises(demur.InputError, match=message):
        regressor(**setting).fit(X, Y)


def test_a_level_of_none_is_refused_and_a_tiny_rate_is_the_least_possible():
    model = regressor(20).fit(X, Y)
    for levels in ([None], [0.05, None]):
        with pytest.raises(demur.InputError, match="not None"):
            model.assess(X, *levels)
    with pytest.warns(demur.DemurWarning, match="stranger than all of them"):
        result = model.assess(X, 5e-324)
    assert result.is_ood.equals(result.ood_p_value == 1 / 100)
