"""Tables that come as something other than a plain pandas frame."""

import pandas as pd
import polars as pl
import pytest
import torch

import demur
from tests.samples import mixed_table, regressor

X, Y = mixed_table(200)


@pytest.fixture(scope="module")
def model():
    return regressor(20).fit(X, Y)


def test_polars_and_pandas_agree(model):
    X, _ = mixed_table(50, seed=4)
    pd.testing.assert_frame_equal(model.assess(pl.DataFrame(X.to_dict("list"))), model.assess(X))


def test_a_tensor_that_requires_gradients_is_a_table():
    x = torch.randn(60, 2, requires_grad=True)
    assert len(regressor(3).fit(x, x[:, 0]).predict(x)) == 60


def test_a_column_of_objects_may_hold_broken_unicode():
    regressor(3).fit(X.assign(text=pd.Series(["a\udc80", "b"] * 100, dtype=object)), Y)


def test_a_dict_of_cells_is_one_row(model):
    assert model.assess(X.iloc[0].to_dict()).prediction[0] == pytest.approx(model.predict(X)[0])


def test_a_dict_that_is_no_table_is_refused(model):
    with pytest.raises(demur.InputError, match="not a table"):
        model.assess({"length": [1], "mass": [1, 2]})
