import numpy as np
import pandas as pd
import pytest

import demur
from tests.info import row_counts
from tests.pictures import shapes, write_folder
from tests.samples import SMALL, patients


def rates(model, X, y):
    result = model.assess(X)
    return ((result.lower <= y) & (y <= result.upper)).mean(), result.is_ood.mean()


def test_the_promises_hold_for_new_groups_whether_they_are_named_or_noticed():
    new, found = patients(300, seed=99, visits=2), []
    for seed in range(4):
        X, y = patients(60, seed)
        model = demur.EnsembleRegressor(max_steps=250, **SMALL | {"random_state": seed})
        found.append(rates(model.fit(X, y, groups="patient"), *new))
    coverage, flagged = np.mean(found, 0)
    assert coverage >= 0.87
    assert flagged <= 0.07
    with pytest.warns(demur.DemurWarning, match='--group "patient".*--split random'):
        assert rates(model.fit(X, y), *new) == found[-1]
    assert rates(model.set_params(split="random").fit(X, y), *new)[1] > 0.5


def test_a_name_a_series_and_an_array_give_one_model():
    X, y = patients(40)
    ways = (X, "patient"), (X, X.patient), (X.drop(columns="patient"), X.patient.to_numpy())
    model = demur.EnsembleRegressor(max_steps=5, **SMALL)
    first, *others = (model.fit(inputs, y, groups=groups).predict(X) for inputs, groups in ways)
    np.testing.assert_array_equal(others, [first, first])


def test_few_groups_are_said_at_the_fit_and_calibrating_needs_them():
    X, y = patients(15)
    model = demur.EnsembleRegressor(max_steps=5, **SMALL).fit(X, y, groups="patient")
    assert any("5 calibration groups promise" in note for note in model.notes_)
    with pytest.warns(demur.DemurWarning, match="5 calibration groups are too few"):
        model.assess(X)
    more, outcomes = patients(30, seed=1)
    with pytest.raises(demur.InputError, match='the column "patient"'):
        model.calibrate(more.drop(columns="patient"), outcomes)
    assert model.calibrate(more, outcomes).assess(X.assign(dose=50.0)).ood_p_value.max() == 1 / 31


def test_a_row_without_a_group_is_refused():
    X, y = patients(15)
    X.loc[7, "patient"] = None
    with pytest.raises(demur.InputError, match=r"Row 7.*no group"):
        demur.EnsembleRegressor().fit(X, y, groups="patient")


def test_images_of_one_group_stay_together(tmp_path):
    x, y = shapes(120)
    table = pd.DataFrame({"file": write_folder(tmp_path, x, y), "camera": np.arange(120) % 12})
    model = demur.EnsembleClassifier(
        max_steps=1, n_members=2, random_state=0, calibration_fraction=1 / 3
    )
    for X, groups in ((table, "camera"), (x, table.camera)):
        model.fit(X, y, groups=groups)
        assert row_counts(model) == {"training": 70, "validation": 10, "calibration": 40}
    # The thumbnails in the file show which images were trained on.
    model.set_params(max_stored_rows=120).fit(x, y, groups=table.camera).save(tmp_path / "m")
    saved = (tmp_path / "m").read_bytes()
    assert len({number % 12 for number, image in enumerate(x) if image.tobytes() in saved}) == 7


def test_an_update_starts_from_all_the_groups_and_not_the_last():
    model = demur.EnsembleRegressor(max_steps=30, **SMALL).fit(*patients(60), groups="patient")
    X, y = patients(40, seed=1, visits=200)
    order = np.argsort(-X.marker.abs() - X.height.abs(), kind="stable")
    model.calibrate(X.iloc[order], y[order]).update(X[:1], y[:1])
    assert rates(model, *patients(500, seed=2, visits=1))[1] < 0.2
