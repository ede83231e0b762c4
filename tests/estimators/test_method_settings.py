"""What the estimators do with the variance floor and with the papers' methods."""

import numpy as np
import pytest

import demur

X = np.random.default_rng(0).normal(size=(200, 2))
QUICK = {"network": demur.MLP((8,)), "n_members": 2, "max_steps": 20, "random_state": 0}


def test_a_model_keeps_its_variance_floor(tmp_path):
    model = demur.EnsembleRegressor(variance_floor=50.0, **QUICK).fit(X, X[:, 0])
    model.save(tmp_path / "model")
    loaded = demur.load(tmp_path / "model")
    assert loaded.variance_floor == 50
    assert loaded.assess(X).equals(model.assess(X))
    usual = demur.EnsembleRegressor(**QUICK).fit(X, X[:, 0])
    assert not np.allclose(model.predict(X), usual.predict(X))


def test_ebde_original_warns_when_its_members_have_not_come_apart():
    method = demur.EBDEOriginal(alpha=1000, langevin_steps=0)
    model = demur.EnsembleClassifier(method, **QUICK | {"max_steps": 100, "learning_rate": 0.05})
    with pytest.warns(demur.DemurWarning, match="have not learnt to disagree"):
        model.fit(X, X[:, 0] > 0)
