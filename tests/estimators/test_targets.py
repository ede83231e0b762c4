"""Missing and extreme targets, their units, and the types of labels."""

import warnings

import numpy as np
import pandas as pd
import pytest

import demur
from demur.cli import main
from tests.info import row_counts
from tests.samples import SMALL, mixed_table, regressor

X, Y = mixed_table(500)
NEW_X, NEW_Y = mixed_table(200, seed=1)


@pytest.fixture(scope="module")
def model():
    return regressor().fit(X, Y)


def test_rows_without_a_target_are_skipped_with_a_count():
    with pytest.warns(demur.DemurWarning, match="Skipped 50 row"):
        model = regressor(5).fit(X, np.where(np.arange(500) < 50, np.nan, Y))
    assert sum(row_counts(model).values()) == 450


def test_masked_targets_are_skipped():
    y = np.ma.masked_equal(np.where(np.arange(200) % 5, Y[:200], -999), -999)
    with pytest.warns(demur.DemurWarning, match="Skipped 40 row"):
        assert regressor(3).fit(X[:200], y).predict(X).min() > 0


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1, 1e9)])
def test_the_targets_scale_and_offset_do_not_matter(model, scale, offset):
    moved = regressor().fit(X, scale * Y + offset)
    np.testing.assert_allclose(
        (moved.predict(NEW_X) - offset) / scale, model.predict(NEW_X), atol=0.05
    )


def test_targets_whose_variance_overflows_are_refused():
    with pytest.raises(demur.InputError, match="larger unit"):
        regressor(3).fit(X, Y * 1e160)


@pytest.mark.parametrize(
    "y", [np.full(500, 7.0), 2 * X.length.to_numpy()], ids=["constant", "exact"]
)
def test_a_noise_free_target_gives_a_positive_finite_spread(y):
    mean, std = regressor().fit(X, y).predict(X, return_std=True)
    assert np.abs(mean - y).mean() <= 0.1 * y.std() + 1e-6
    assert ((std > 0) & np.isfinite(std)).all()


def test_per_cent_targets_take_the_unit_that_the_model_learnt(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text = np.array([f"{value:.6f}%" for value in NEW_Y], object)
    NEW_X.assign(y=text).to_csv("new.csv", index=False)
    for factor, n_warnings in ((1, 0), (0.01, 1)):
        regressor(3).fit(X, Y * factor).save("m")
        expected = demur.load("m").calibrate(NEW_X, NEW_Y * factor).assess(NEW_X)
        with warnings.catch_warnings(record=True, action="always") as caught:
            from_python = demur.load("m").calibrate(NEW_X, text)
        assert len(caught) == n_warnings
        assert main(["calibrate", "m", "new.csv", "--target", "y"]) == 0
        assert capsys.readouterr().err.count("50% is read as 0.5") == n_warnings
        for found in (from_python, demur.load("m")):
            pd.testing.assert_frame_equal(found.assess(NEW_X), expected, rtol=0, atol=1e-5 * factor)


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


def test_labels_in_another_type():
    text = getattr(np.dtypes, "StringDType", lambda: str)()
    labels = np.array(["0", "1"] * 100, text)
    assert demur.EnsembleClassifier(max_steps=3, **SMALL).fit(
        X[:200], labels
    ).classes_.tolist() == ["0", "1"]
    fitted = demur.EnsembleClassifier(max_steps=3, **SMALL).fit(X[:200], np.arange(200) % 2)
    fitted.calibrate(mixed_table(200, seed=1)[0], labels)


def test_too_many_classes_are_refused():
    with pytest.raises(demur.InputError, match="limit is 10,000"):
        demur.EnsembleClassifier().fit(np.zeros((10_001, 1)), np.arange(10_001))


def test_the_words_for_a_missing_target_still_hold_after_the_fit():
    with pytest.warns(demur.DemurWarning, match="Skipped"):
        model = regressor(missing=["-999"]).fit(X, np.where(np.arange(500) % 10, Y, -999))
    is_known = np.arange(200) % 4 > 0
    filled = np.where(is_known, NEW_Y, -999)
    with pytest.warns(demur.DemurWarning, match="50 row.* no target"):
        figures = demur.evaluate(model, NEW_X, filled)
    assert figures["rmse"] == pytest.approx(
        demur.evaluate(model, NEW_X[is_known], NEW_Y[is_known])["rmse"]
    )
    assert model.score(NEW_X, filled) == model.score(NEW_X[is_known], NEW_Y[is_known])


def test_a_blank_word_among_labels_is_no_class_but_north_america_is():
    labels = np.where(np.median(Y) < Y, "NA", "EU").astype(object)
    labels[:30] = ["?", "n/a", " "] * 10
    with pytest.warns(demur.DemurWarning, match="Skipped 30 row"):
        model = demur.EnsembleClassifier(max_steps=5, **SMALL).fit(X, labels)
    assert model.classes_.tolist() == ["EU", "NA"]


def test_score_reads_amounts_as_fit_does(model):
    amounts = [f"${value:,.4f}" for value in NEW_Y]
    assert model.score(NEW_X, amounts) == pytest.approx(model.score(NEW_X, NEW_Y), abs=1e-4)


@pytest.mark.parametrize("thousands", [",", "."])
def test_predictions_with_a_thousands_mark_are_read_like_the_target(thousands):
    predicted = (300 * Y + 2000).round().astype(int)
    truth = predicted + np.random.default_rng(0).normal(0, 50, 500)
    guard = demur.Guard(predictions="p", random_state=0).fit(X.assign(p=predicted), truth)
    written = [f"{value:,}".replace(",", thousands) for value in predicted]
    np.testing.assert_array_equal(guard.predict(X.assign(p=written)), predicted)
