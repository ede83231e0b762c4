import copy

import numpy as np
import pytest

import demur
from demur.analysis import drift as drift_module
from tests.samples import SMALL, mixed_table


def table(n_rows, seed):
    X, y = mixed_table(n_rows, seed)
    return X.assign(version=0.1, pH=X["pH"].round(1)), y


BATCH = table(300, seed=1)[0]
FIRST_THIRD = np.arange(300) < 100


def fit(**settings):
    model = demur.EnsembleRegressor("deep-ensemble", max_steps=20, calibration_fraction=0.4)
    return model.set_params(**SMALL, **settings).fit(*table(800, seed=0))


@pytest.fixture(scope="module")
def model():
    return fit()


def test_batches_like_the_calibration_rows_seldom_drift(model, monkeypatch):
    monkeypatch.setattr("demur.analysis.permutation.MIN_LABELLINGS", 200)
    model, p_values = copy.deepcopy(model), []
    for seed in range(40):
        model.calibrate(*table(60, 100 + seed))
        p_values.append(demur.drift(model, table(40, 200 + seed)[0], random_state=seed).p_value)
    assert np.mean(np.array(p_values) <= 0.05) <= 0.125
    assert 0.35 < np.mean(p_values) < 0.65


@pytest.mark.parametrize(
    ("column", "cells", "words"),
    [
        ("pH", BATCH["pH"] + 0.1, "3.4 (3.2 to 3.6), was 3.3 (3.1 to 3.5)"),
        ("colour", BATCH["colour"].mask(FIRST_THIRD, "red"), '"red" in 5'),
        ("colour", BATCH["colour"].mask(FIRST_THIRD, "mauve"), "not seen in training in 33%"),
        ("colour", BATCH["colour"].mask(FIRST_THIRD), "blank in 33% of rows, was 0%"),
        ("age", BATCH["age"].mask(FIRST_THIRD), "blank or unreadable in 4"),
        ("pH", BATCH["pH"].mask(FIRST_THIRD), "blank or unreadable in 33% of rows, was 0%"),
        ("version", 0.2, "0.2 (0.2 to 0.2), was 0.1"),
    ],
)
def test_the_column_that_moved_is_named(model, column, cells, words):
    found = demur.drift(model, BATCH.assign(**{column: cells}))
    first = found.columns[found.columns["column"].isin(list(BATCH))].iloc[0]
    assert found.drifted
    assert (first["column"], first["p_value"] <= 0.05) == (column, True)
    assert words in first["change"]


def test_a_shift_too_small_to_flag_rows_or_to_show_in_its_column_is_found(model):
    batch = BATCH.assign(mass=BATCH["mass"] + 1.2)
    assert model.assess(batch)["is_ood"].mean() < 0.1
    found = demur.drift(model, batch)
    assert found.drifted
    assert "than the other columns suggest" in found.columns["change"][0]


def test_a_trip_through_float32_is_no_drift(model):
    rounded = BATCH.astype(dict.fromkeys(["pH", "version", "age"], "float32"))
    found = demur.drift(model, rounded)
    assert not found.drifted
    assert found.effect_size < 0.15


def test_a_large_sorted_batch_is_sampled_at_random(model, monkeypatch):
    monkeypatch.setattr(drift_module, "MAX_DRIFT_ROWS", 150)
    found = demur.drift(model, table(3000, seed=2)[0].sort_values("length"))
    assert (found.rows, found.drifted) == (150, False)


def test_calibration_rows_are_stored_at_random_even_from_a_sorted_file():
    X, y = table(600, seed=3)
    order = X["length"].argsort()
    model = fit(max_stored_rows=100).calibrate(X.iloc[order], y[order])
    assert not demur.drift(model, BATCH).drifted


def test_with_few_stored_rows_the_score_is_compared():
    with pytest.warns(demur.DemurWarning, match="only the score"):
        found = demur.drift(fit(max_stored_rows=20), BATCH.assign(mass=BATCH["mass"] + 20))
    assert found.drifted
    assert found.columns["column"].tolist() == ["(ood score)"]
    assert found.score_auroc > 0.8


def test_refusals(model):
    with pytest.raises(demur.InputError, match="level"):
        demur.drift(model, BATCH, level=5)
    with pytest.raises(demur.InputError, match="no p-value can be as small"):
        demur.drift(model, BATCH[:1], level=0.001)
    with pytest.raises(demur.InputError, match="calibrate"):
        demur.drift(fit(calibration_fraction=0), BATCH)


def near_copies(n_rows, rng):
    return rng.normal(size=(n_rows, 1)) + 0.05 * rng.normal(size=(n_rows, 12))


@pytest.mark.parametrize("n_new", [7, 60])
def test_the_level_holds_where_all_columns_move_together(n_new, monkeypatch):
    """Stand-ins whose columns were independent would make each batch look like twelve shifts."""
    monkeypatch.setattr("demur.analysis.permutation.MIN_LABELLINGS", 200)
    rng = np.random.default_rng(0)
    model = demur.NoveltyDetector(max_steps=20, random_state=0).fit(near_copies(400, rng))
    p_values = []
    for seed in range(150):
        model.calibrate(near_copies(150, rng))
        p_values.append(demur.drift(model, near_copies(n_new, rng), random_state=seed).p_value)
    assert np.mean(np.array(p_values) <= 0.1) <= 0.1 + 2 * (0.09 / 150) ** 0.5
    assert 0.42 < np.mean(p_values) < 0.6


def test_of_under_five_rows_only_the_score_is_compared(model):
    with pytest.warns(demur.DemurWarning, match="fewer than 5 rows"):
        found = demur.drift(model, BATCH[:3].assign(mass=500))
    assert found.drifted
    assert found.columns["column"].tolist() == ["(ood score)"]
