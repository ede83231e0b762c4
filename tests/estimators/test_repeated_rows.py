"""Duplicates among the training rows, and training rows that come back as new ones."""

import warnings

import numpy as np
import pandas as pd
import pytest

import demur
from tests.info import row_counts
from tests.samples import mixed_table, regressor

X, Y = mixed_table(200)


@pytest.mark.parametrize(
    ("drop", "word", "n_rows"), [(False, "Found", 130), (True, "Dropped", 100)]
)
def test_duplicates_are_reported_and_dropped_only_on_request(drop, word, n_rows):
    rows = np.r_[0:100, 0:30]
    model = regressor(5, drop_duplicates=drop).fit(X.iloc[rows], Y[rows])
    assert model.notes_[0].startswith(f"{word} 30 duplicate")
    assert row_counts(model)["training"] + row_counts(model)["validation"] == n_rows
    assert row_counts(model)["calibration"] == 100


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize("columns", [None, {"id": "ignore"}])
def test_duplicates_are_found_in_the_columns_in_use(columns):
    table = pd.concat([X, X[:30]]).assign(id=range(230))
    fitted = regressor(3, drop_duplicates=True, columns=columns)
    assert "Dropped 30 duplicate row(s)." in fitted.fit(table, np.r_[Y, Y[:30]]).notes_


@pytest.mark.parametrize("stored", [5000, 40])
def test_calibrating_on_training_rows_is_refused(stored):
    table, y = mixed_table(400)
    fitted = regressor(3, max_stored_rows=stored).fit(table[:100], y[:100])
    with warnings.catch_warnings(action="error", category=demur.DemurWarning):
        fitted.calibrate(table[100:], y[100:])
    with pytest.raises(demur.InputError, match="are training rows of this model"):
        fitted.calibrate(table[:100], y[:100])


@pytest.mark.filterwarnings("error::demur.errors.DemurWarning")
def test_new_rows_that_repeat_as_the_old_did_are_not_taken_for_training_rows():
    table = np.random.default_rng(0).integers(6, size=(600, 3))
    fitted = regressor(3).fit(table[:300], table[:300, 0])
    fitted.calibrate(table[300:], table[300:, 0])


def test_drift_knows_the_training_file():
    model = regressor(20).fit(X, Y)
    with pytest.warns(demur.DemurWarning, match="are training rows of this model"):
        assert not demur.drift(model, X).drifted
