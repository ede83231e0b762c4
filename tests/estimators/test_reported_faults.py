"""Faults that users of similar tools have reported, from Python."""

import copy
import threading
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import demur
from demur import DemurWarning, EnsembleClassifier, EnsembleRegressor, InputError
from demur.likelihood import Categorical, Likelihood
from tests.pictures import shapes
from tests.samples import SMALL, mixed_table

X, Y = mixed_table(200)
QUICK = {"max_steps": 3, **SMALL}


@pytest.fixture(scope="module")
def model():
    return EnsembleRegressor(max_steps=20, **SMALL).fit(X, Y)


def test_python_hears_of_a_column_that_is_left_out():
    table = X.assign(customer=[f"C{i}" for i in range(len(X))])
    with pytest.warns(DemurWarning, match='Left out "customer".*columns={"customer": "category"}'):
        fitted = EnsembleRegressor(**QUICK).fit(table, Y)
    assert any("customer" in note for note in fitted.notes_)


def test_masked_targets_are_skipped():
    y = np.ma.masked_equal(np.where(np.arange(200) % 5, Y, -999), -999)
    with pytest.warns(DemurWarning, match="Skipped 40 row"):
        assert EnsembleRegressor(**QUICK).fit(X, y).predict(X).min() > 0


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize("columns", [None, {"id": "ignore"}])
def test_duplicates_are_found_in_the_columns_in_use(columns):
    table = pd.concat([X, X[:30]]).assign(id=range(230))
    fitted = EnsembleRegressor(drop_duplicates=True, columns=columns, **QUICK)
    assert "Dropped 30 duplicate row(s)." in fitted.fit(table, np.r_[Y, Y[:30]]).notes_


@pytest.mark.parametrize("stored", [5000, 40])
def test_calibrating_on_training_rows_is_noticed(stored):
    table, y = mixed_table(400)
    fitted = EnsembleRegressor(max_stored_rows=stored, **QUICK).fit(table[:100], y[:100])
    with warnings.catch_warnings(action="error", category=DemurWarning):
        fitted.calibrate(table[100:], y[100:])
    with pytest.warns(DemurWarning, match="are training rows of this model"):
        fitted.calibrate(table[:100], y[:100])


@pytest.mark.filterwarnings("error::demur.errors.DemurWarning")
def test_new_rows_that_repeat_as_the_old_did_are_not_taken_for_training_rows():
    table = np.random.default_rng(0).integers(6, size=(600, 3))
    fitted = EnsembleRegressor(**QUICK).fit(table[:300], table[:300, 0])
    fitted.calibrate(table[300:], table[300:, 0])


def test_unusual_containers_and_modes(model):
    with torch.autocast("cpu"):
        again = EnsembleRegressor(max_steps=20, **SMALL).fit(X, Y)
        pd.testing.assert_frame_equal(again.assess(X), model.assess(X), check_exact=True)
    x = torch.randn(60, 2, requires_grad=True)
    assert len(EnsembleRegressor(**QUICK).fit(x, x[:, 0]).predict(x)) == 60
    broken_text = pd.Series(["a\udc80", "b"] * 100, dtype=object)
    EnsembleRegressor(**QUICK).fit(X.assign(text=broken_text), Y)
    row = X.iloc[0].to_dict()
    assert model.assess(row).prediction[0] == pytest.approx(model.predict(X)[0])


@pytest.mark.parametrize("kind", ["table", "image"])
def test_reasons_and_analyses_ignore_a_callers_autocast(kind):
    if kind == "table":
        (x, y), (new, new_y), options = (X, Y.mean() < Y), mixed_table(100, seed=1), QUICK
        new_y = new_y > Y.mean()
    else:
        (x, y), (new, new_y), options = shapes(200), shapes(100, seed=1), {"max_steps": 3}
    fitted = EnsembleClassifier(**options | {"random_state": 0}).fit(x, y)

    def results(own):
        explained = demur.explain(own, new[:5])
        return [
            own.assess(new, false_alarm_rate=0.5).to_dict(),
            np.asarray(explained if kind == "table" else explained.maps).tolist(),
            str(demur.evaluate(own, new, new_y)),
            str(demur.drift(own, new)),
            own.calibrate(new, new_y).assess(new).to_dict(),
        ]

    with torch.autocast("cpu"):
        found = results(copy.deepcopy(fitted))
    assert found == results(fitted)


def test_labels_in_another_type():
    text = getattr(np.dtypes, "StringDType", lambda: str)()
    labels = np.array(["0", "1"] * 100, text)
    assert EnsembleClassifier(**QUICK).fit(X, labels).classes_.tolist() == ["0", "1"]
    fitted = EnsembleClassifier(**QUICK).fit(X, np.arange(200) % 2)
    fitted.calibrate(mixed_table(200, seed=1)[0], labels)


def test_explaining_beside_another_threads_pass():
    images, labels = shapes(60)
    fitted = EnsembleClassifier(network="cnn", max_steps=2, n_members=2).fit(images, labels)
    expected, head = demur.explain(fitted, images[:3]).maps, fitted.model_.predictor.ensemble.head
    found, main = [], threading.get_ident()

    def explain_in_another_thread(*_):
        if threading.get_ident() == main and torch.is_grad_enabled():
            thread = threading.Thread(
                target=lambda: found.append(demur.explain(fitted, images[:3]))
            )
            thread.start()
            thread.join()

    with head.register_forward_pre_hook(explain_in_another_thread):
        np.testing.assert_array_equal(demur.explain(fitted, images[:3]).maps, expected)
    np.testing.assert_array_equal(found[0].maps, expected)


@pytest.mark.parametrize("spelling", ["img/{}", "img\\{}.png", "img\\{}"])
def test_paths_without_extensions_or_with_backslashes(tmp_path, spelling):
    images, labels = shapes(60)
    (tmp_path / "img").mkdir()
    for number, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / "img" / f"{number}.png")
    paths = [spelling.format(number) for number in range(60)]
    pd.DataFrame({"file": paths, "y": labels}).to_csv(tmp_path / "t.csv", index=False)
    table = demur.read_table(tmp_path / "t.csv")
    fitted = EnsembleClassifier(network="cnn", max_steps=2, n_members=2).fit(
        table[["file"]], labels
    )
    np.testing.assert_array_equal(fitted.predict_proba(table), fitted.predict_proba(images))


def test_reasons_search_the_stored_rows_once_however_many_columns_are_suspect(model, monkeypatch):
    strange = X.assign(mass=X.mass.to_numpy()[::-1], pH=X.pH * np.linspace(1, 2, 200))
    model.assess(strange)
    index, searches = model.model_.detector.reference.index, []
    nearest = index.nearest
    monkeypatch.setattr(index, "nearest", lambda *args: searches.append(1) or nearest(*args))
    assert model.assess(strange).reason.nunique() > 20
    assert len(searches) == 1


def test_a_column_may_be_called_name():
    named = X.assign(name=np.resize(["Ana", "Bob"], len(X)))
    fitted = demur.EnsembleRegressor(max_steps=2).fit(named, X.mass)
    assert "name" in fitted.schema_.used


def test_the_members_are_mixed_once_for_all_trial_temperatures(monkeypatch):
    generator = torch.Generator().manual_seed(0)
    outputs = 3 * torch.randn(3, 50, 7, generator=generator, dtype=torch.float64)
    likelihood, y, calls = Categorical(7), torch.arange(50) % 7, []
    with monkeypatch.context() as plain:
        plain.setattr(Categorical, "_nll_by_temperature", Likelihood._nll_by_temperature)
        expected = likelihood.fit_temperature(outputs, y)
    mix = likelihood.log_probabilities
    monkeypatch.setattr(likelihood, "log_probabilities", lambda x: calls.append(1) or mix(x))
    assert likelihood.fit_temperature(outputs, y) == pytest.approx(expected, rel=1e-9)
    assert len(calls) == 1


def test_a_dict_that_is_no_table_is_refused(model):
    with pytest.raises(InputError, match="not a table"):
        model.assess({"length": [1], "mass": [1, 2]})


def test_drift_knows_the_training_file(model):
    with pytest.warns(DemurWarning, match="are training rows of this model"):
        assert not demur.drift(model, X).drifted


def test_a_fill_value_among_the_targets_is_warned_of():
    with pytest.warns(DemurWarning, match="The target holds -999.*--missing -999"):
        EnsembleRegressor(**QUICK).fit(X, np.where(np.arange(200) % 14, Y, -999))


def test_numbers_at_the_edge(model):
    for levels in ([None], [0.05, None]):
        with pytest.raises(InputError, match="not None"):
            model.assess(X, *levels)
    with pytest.warns(DemurWarning, match="smallest false-alarm rate"):
        assert not model.assess(X, 5e-324).is_ood.any()
    with pytest.raises(InputError, match="larger unit"):
        EnsembleRegressor(**QUICK).fit(X, Y * 1e160)


def test_per_cent_targets_take_the_unit_that_the_model_learnt():
    new, y = mixed_table(200, seed=1)
    text = np.array([f"{value:.6f}%" for value in y], object)
    for factor in (1, 0.01):
        task = EnsembleRegressor(**QUICK).fit(X, Y * factor).model_.task
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.testing.assert_close(
                task.encode(text), task.encode(y * factor), atol=1e-5, rtol=0
            )
            cells = task.from_cells(new.assign(y=text), "y")
        np.testing.assert_allclose(cells, y * factor, atol=1e-5)
        assert len(caught) == (0 if factor == 1 else 2)
