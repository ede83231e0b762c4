"""What the estimators do with the variance floor and with the papers' methods."""

import numpy as np
import pytest

import demur
from demur.predictors.ensemble import method_from_json

X = np.random.default_rng(0).normal(size=(200, 2))
QUICK = {"network": demur.MLP((8,)), "n_members": 2, "max_steps": 20, "random_state": 0}
RELEASED_ORIGINAL = demur.EBDEOriginal(alpha=None, precision="float32")


def test_a_model_keeps_its_variance_floor(tmp_path):
    model = demur.EnsembleRegressor(variance_floor=50.0, **QUICK).fit(X, X[:, 0])
    model.save(tmp_path / "model")
    loaded = demur.load(tmp_path / "model")
    assert loaded.model_.task.likelihood.variance_floor == loaded.variance_floor == 50
    assert loaded.assess(X).equals(model.assess(X))
    usual = demur.EnsembleRegressor(**QUICK).fit(X, X[:, 0])
    assert not np.allclose(model.predict(X), usual.predict(X))


def test_ebde_original_warns_when_its_members_have_not_come_apart():
    method = demur.EBDEOriginal(alpha=1000, langevin_steps=0)
    model = demur.EnsembleClassifier(method, **QUICK | {"max_steps": 100, "learning_rate": 0.05})
    with pytest.warns(demur.DemurWarning, match="have not learnt to disagree"):
        model.fit(X, X[:, 0] > 0)


@pytest.mark.parametrize("former", [demur.FeatureWGD.published(), RELEASED_ORIGINAL])
def test_settings_from_the_first_release_keep_their_meaning(former):
    saved, default = former.to_json(), type(former)()
    assert not {"repulsion", "relative", "precision"} & set(saved)
    assert method_from_json(saved) == default.resuming(saved) == former
    assert method_from_json(default.to_json()) == default.resuming(default.to_json()) == default


def test_resuming_keeps_what_the_caller_chose():
    saved = demur.FeatureWGD.published().to_json() | {"bandwidth": "median", "rank": 2}
    assert demur.FeatureWGD(rank=2, bandwidth="median").resuming(saved).to_json() == saved
    assert demur.FeatureWGD(rank=3, bandwidth="median").resuming(saved).to_json() != saved
