import numpy as np
import pytest

import demur
from tests.samples import METHODS, SMALL, mixed_table

X, Y = mixed_table(300)


def regressor(**settings):
    return demur.EnsembleRegressor(max_steps=10, **SMALL | settings)


def test_all_methods_share_one_split_even_without_a_seed():
    result = demur.compare(
        regressor(random_state=None, max_stored_rows=99), X, Y, methods=METHODS[2:]
    )
    assert list(result.table.index) == METHODS[2:]
    assert result.table[["rmse", "nll", "coverage", "auroc", "seconds"]].notna().all(axis=None)
    assert len({tuple(each.rows["target"]) for each in result.evaluations.values()}) == 1
    assert {each.facts["method"] for each in result.evaluations.values()} == set(METHODS[2:])
    assert "fitted on 240 rows and tested on 60" in result.notes[0]
    assert "shuffling each column" in result.notes[1]


def test_the_rarest_usable_class_is_withheld():
    y = np.repeat(["a", "b", "c", "d"], [150, 100, 45, 5])
    classifier = demur.EnsembleClassifier(max_steps=10, **SMALL)
    inputs = X.assign(pH=X["pH"] + 3 * (y == "c"))
    result = demur.compare(classifier, inputs, y, methods=["deep-ensemble"])
    evaluation = result.evaluations["deep-ensemble"]
    assert 'the class "c" (45 rows) was withheld' in result.notes[1]
    assert "c" not in {*evaluation.rows["target"], *evaluation.rows["prediction"]}
    assert evaluation["auroc"] > 0.95
    assert not hasattr(classifier, "model_")


def test_given_outliers_are_used_and_a_failure_is_a_note():
    array = X[["length", "mass"]].to_numpy()
    methods = ["deep-ensemble", "ebde"]
    result = demur.compare(regressor(n_members=1), array, Y, outliers=array + 90, methods=methods)
    assert result.table.loc["deep-ensemble", "auroc"] == 1
    assert result.table.loc["ebde"].isna().all()
    assert result.notes[1].startswith("ebde could not be trained")


def test_two_settings_of_one_method_keep_apart():
    methods = [demur.FunctionWGD(noise=0.1), demur.FunctionWGD(noise=0.5)]
    result = demur.compare(regressor(), X[["length"]], Y, methods=methods)
    assert ["noise=0.5" in name for name in result.table.index] == [False, True]
    assert "auroc" not in result.table


def test_bad_input_is_raised_not_noted():
    with pytest.raises(demur.InputError, match="regression target"):
        demur.compare(regressor(), X, X["colour"])
    with pytest.raises(demur.InputError, match="Did you mean 'ebde'"):
        demur.compare(regressor(), X, Y, methods=["ebd"])
