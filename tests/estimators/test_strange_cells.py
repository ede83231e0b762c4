"""Odd, blank and unreadable cells in the rows that a model scores."""

import numpy as np
import pytest

import demur
from tests.info import facts
from tests.samples import SCORES, mixed_table, regressor, typical_row

X, Y = mixed_table(500)
NEW_X = mixed_table(200, seed=1)[0]


@pytest.fixture(scope="module")
def model():
    return regressor().fit(X, Y)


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
    assert all(np.isfinite(model.ood_score(rows, kind)).all() for kind in SCORES)


def test_a_blank_is_ordinary_where_training_had_many(model):
    assert not model.assess(typical_row(age=np.nan)).is_ood.any()


def test_an_unreadable_row_is_flagged_even_where_the_rate_is_out_of_reach(model):
    with pytest.warns(demur.DemurWarning, match="too few for a false-alarm rate"):
        result = model.assess(typical_row(mass="heavy"), false_alarm_rate=1e-6)
    assert result.is_ood.tolist() == [True, False]
    with pytest.warns(demur.DemurWarning, match="get NaN.*cannot be read"):
        assert np.isnan(model.predict(typical_row(mass="heavy"))).tolist() == [True, False]


def test_an_emptied_column_is_named(model):
    with pytest.warns(demur.DemurWarning, match="age is missing in 100% of this batch"):
        assert np.isnan(model.predict(NEW_X.assign(age=np.nan))).all()


def test_rows_with_several_suspect_columns_get_reasons_of_their_own(model):
    strange = NEW_X.assign(mass=NEW_X.mass.to_numpy()[::-1], pH=NEW_X.pH * np.linspace(1, 2, 200))
    assert model.assess(strange).reason.nunique() > 20


def test_a_model_that_stores_no_rows_still_flags_explains_and_samples():
    model = regressor().fit(X, Y)
    result = model.assess(typical_row(pH=32.1))
    assert result.is_ood.tolist() == [True, False]
    assert result.reason[0].startswith("pH = 32.1 (similar training rows: ")
    assert len(model.sample(3)) == 3
    assert facts(model)["stored_rows"] == 0
