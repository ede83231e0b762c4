"""Ordinary trouble in columns, targets and training."""

import gc

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import demur
from tests.samples import METHODS, SMALL, batch_norm_network, mixed_table

X, Y = mixed_table(500)
NEW_X, NEW_Y = mixed_table(200, seed=1)
KINDS = ["auto", "evs", "epds", "ams", "distance", "entropy"]


def regressor(steps=100, **settings):
    return demur.EnsembleRegressor(max_steps=steps, **SMALL | settings)


@pytest.fixture(scope="module")
def model():
    return regressor().fit(X, Y)


def typical_row(**cells):
    row = {"length": 50.0, "mass": 100.0, "pH": 3.3, "age": 5.0, "version": 2.0, "colour": "red"}
    return pd.DataFrame([row | cells, row])


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        ({"pH": 32.1}, r"pH = 32.1 \(similar training rows: [23]\.\d+ to 3\.\d+\)"),
        ({"mass": 122.0}, r"(mass|length) = \d+ \(similar training rows"),
        ({"colour": "mauve"}, 'colour = "mauve" was not seen in training'),
        ({"pH": np.nan}, "pH is missing, which it never was in training"),
        ({"colour": None}, "colour is missing"),
        ({"version": 2.01}, r"version = 2.01 \(always 2 in training\)"),
        ({"mass": 1e30}, r"mass = 1e\+30"),
        ({"mass": -1.7e308}, r"mass = -1.7e\+308"),
        ({"mass": np.inf}, 'mass = "inf" cannot be read'),
        ({"mass": "100 g"}, 'mass = "100 g" cannot be read'),
    ],
)
def test_a_strange_cell_is_flagged_and_named_with_finite_scores(model, cells, reason):
    rows = typical_row(**cells)
    result = model.assess(rows)
    assert result.is_ood.tolist() == [True, False]
    assert result.reason.str.match(reason)[0], result.reason[0]
    assert np.isfinite(result.select_dtypes("number")).all(axis=None)
    assert all(np.isfinite(model.ood_score(rows, kind)).all() for kind in KINDS)


def test_a_blank_is_ordinary_where_training_had_many(model):
    assert not model.assess(typical_row(age=np.nan)).is_ood.any()


def test_an_unreadable_row_is_flagged_even_where_the_rate_is_out_of_reach(model):
    with pytest.warns(demur.DemurWarning, match="smallest false-alarm rate"):
        result = model.assess(typical_row(mass="heavy"), false_alarm_rate=1e-6)
    assert result.is_ood.tolist() == [True, False]
    with pytest.warns(demur.DemurWarning, match="cannot be read in full"):
        model.predict(typical_row(mass="heavy"))


def test_an_emptied_column_is_named(model):
    with pytest.warns(demur.DemurWarning, match="'age' is empty in every row"):
        model.predict(NEW_X.assign(age=np.nan))


@pytest.mark.parametrize("where", ["column", "target"])
def test_one_absurd_value_in_training_does_little_harm(model, where, recwarn):
    spoilt_X, spoilt_y = X.copy(), Y.copy()
    if where == "column":
        spoilt_X.loc[[3, 4], "length"] = 1e30
    else:
        spoilt_y[[3, 4]] = 1e30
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
    for kind in KINDS:
        assert roc_auc_score([0] * 80 + [1] * 80, model.ood_score(rows, kind)) > 0.8, kind


def test_rows_without_a_target_are_skipped_with_a_count():
    with pytest.warns(demur.DemurWarning, match="Skipped 50 row"):
        model = regressor(5).fit(X, np.where(np.arange(500) < 50, np.nan, Y))
    assert sum(model.model_.record.row_counts.values()) == 450


@pytest.mark.parametrize(
    ("drop", "word", "n_rows"), [(False, "Found", 130), (True, "Dropped", 100)]
)
def test_duplicates_are_reported_and_dropped_only_on_request(drop, word, n_rows):
    rows = np.r_[0:100, 0:30]
    model = regressor(5, drop_duplicates=drop).fit(X.iloc[rows], Y[rows])
    assert model.notes_[0].startswith(f"{word} 30 duplicate")
    assert sum(model.model_.record.row_counts.values()) == n_rows


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1, 1e9)])
def test_the_targets_scale_and_offset_do_not_matter(model, scale, offset):
    moved = regressor().fit(X, scale * Y + offset)
    np.testing.assert_allclose(
        (moved.predict(NEW_X) - offset) / scale, model.predict(NEW_X), atol=0.05
    )


@pytest.mark.parametrize("y", [np.full(500, 7.0), X.length.to_numpy()], ids=["constant", "exact"])
def test_a_noise_free_target_gives_a_positive_finite_spread(y):
    mean, std = regressor().fit(X, y).predict(X, return_std=True)
    assert np.abs(mean - y).mean() <= 0.1 * y.std() + 1e-6
    assert ((std > 0) & np.isfinite(std)).all()


@pytest.mark.parametrize(
    "labels", [["cat", "dog", "=1+1"], [False, True], [-1, 1], [3, 7, 42], [1.0, 2.0], ["1", "01"]]
)
def test_labels_come_back_as_given_and_a_lone_one_keeps_its_column(labels, tmp_path):
    y = [labels[i % max(len(labels) - 1, 2)] for i in range(99)] + [labels[-1]]
    demur.EnsembleClassifier(max_steps=5, **SMALL).fit(X[:100], y).save(tmp_path / "m.demur")
    model = demur.load(tmp_path / "m.demur")
    result = model.assess(X)
    assert [(type(v), v) for v in model.classes_.tolist()] == [(type(v), v) for v in sorted(labels)]
    assert model.predict_proba(X).shape == (500, len(labels))
    assert result.prediction.tolist() == model.predict(X).tolist()
    assert result.label_set.str[0].tolist() == model.predict(X).tolist()


def test_nullable_labels_stay_whole_numbers():
    y = pd.Series([1, 2, None, 2] * 25, dtype="Int64")
    with pytest.warns(demur.DemurWarning, match="Skipped 25"):
        model = demur.EnsembleClassifier(max_steps=2, **SMALL).fit(X[:100], y)
    assert model.classes_.dtype.kind == "i"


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


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("network", [batch_norm_network, SMALL["network"]])
def test_fitting_and_ams_work_without_gradients_and_leave_nothing_behind(mode, network):
    def live_tensors():
        gc.collect()
        return sum(type(thing) is torch.Tensor for thing in gc.get_objects())

    with mode():
        model = regressor(5, network=network).fit(X, Y)
    expected, before = model.ood_score(NEW_X[:5], "ams"), live_tensors()
    with mode():
        assert all((model.ood_score(NEW_X[:5], "ams") == expected).all() for _ in range(100))
    assert expected.min() > 0
    assert live_tensors() <= before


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


def test_too_many_classes_are_refused():
    with pytest.raises(demur.InputError, match="limit is 10,000"):
        demur.EnsembleClassifier().fit(np.zeros((10_001, 1)), np.arange(10_001))


def test_a_model_that_stores_no_rows_still_flags_explains_and_samples(tmp_path):
    model = regressor(max_stored_rows=0).fit(X, Y)
    result = model.assess(typical_row(pH=32.1))
    assert result.is_ood.tolist() == [True, False]
    assert result.reason[0].startswith("pH = 32.1 (training rows: ")
    assert len(model.sample(3)) == 3
    assert model.model_.detector.reference.bank.numel() == 0
    assert model.model_.calibration.alarms.points.numel() == 0
