from dataclasses import replace

import numpy as np
import pytest

import demur
from tests.samples import SMALL, mixed_table

CHANGES = [("pH", 32.1), ("colour", "mauve"), ("length", None), ("version", 3), ("age", "old")]


def fit(**settings):
    settings |= {"max_steps": 10, "calibration_fraction": 0.15}
    model = demur.EnsembleRegressor("deep-ensemble", **SMALL, **settings)
    return model.fit(*mixed_table(400))


def spoilt_rows():
    rows = mixed_table(len(CHANGES), seed=1)[0].astype(object).set_axis(list("abcde"))
    for row, (column, value) in zip(rows.index, CHANGES, strict=True):
        rows.loc[row, column] = value
    return rows


def test_the_spoilt_cell_has_the_largest_share():
    model, rows = fit(), spoilt_rows()
    shares = demur.explain(model, rows)
    assert (list(shares), list(shares.index)) == (list(rows), list("abcde"))
    assert shares.idxmax(axis=1).tolist() == [column for column, _ in CHANGES]
    assert shares.max(axis=1).min() > 0.6
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    np.testing.assert_allclose(demur.explain(model, rows[1:2]), shares[1:2], atol=1e-6)

    # Each value is ordinary, and only the pair is not.
    odd_pairs = demur.explain(model, mixed_table(200, seed=1)[0].assign(length=44.0, mass=112.0))
    assert (odd_pairs.length + odd_pairs.mass).quantile(0.25) > 0.8


def test_without_rows_or_centres_cells_are_judged_alone():
    model = fit()
    model.model_ = replace(model.model_, summaries=None)
    with pytest.warns(demur.DemurWarning, match="judged on its own"):
        shares = demur.explain(model, spoilt_rows())
    assert shares.idxmax(axis=1).tolist() == [column for column, _ in CHANGES]
