import numpy as np
import pandas as pd
import pytest

import demur

pytestmark = pytest.mark.filterwarnings("ignore:The rows look grouped")


def shops(n_rows, n_shops):
    rng = np.random.default_rng(0)
    codes = rng.integers(n_shops, size=n_rows)
    X = pd.DataFrame({"shop": [f"s{code}" for code in codes], "noise": rng.normal(size=n_rows)})
    return X, rng.normal(size=n_shops)[codes]


@pytest.mark.parametrize(("n_rows", "max_stored_rows"), [(4000, 100), (10_000, 0)])
def test_a_column_of_500_categories_that_decides_the_target_is_learnt(n_rows, max_stored_rows):
    """Unless rows may be stored, a category needs five training rows."""
    X, y = shops(n_rows + 1000, 500)
    model = demur.EnsembleRegressor(
        n_members=4, max_steps=200, max_stored_rows=max_stored_rows, random_state=0
    )
    assert model.fit(X[:n_rows], y[:n_rows]).score(X[n_rows:], y[n_rows:]) > 0.9


def test_categories_that_are_not_told_apart_are_named():
    model = demur.EnsembleRegressor(max_steps=1, columns={"shop": "category"}, random_state=0)
    with pytest.warns(demur.DemurWarning, match='categories of "shop", only the .* treated alike'):
        model.fit(*shops(1000, 1000))


@pytest.mark.parametrize(
    ("settings", "facts", "has_folds"),
    [
        ({}, {}, True),
        ({"n_members": 3}, {}, False),
        ({"method": "ebde-original"}, {}, False),
        ({"network": demur.MLP((8,))}, {}, False),
        ({}, {"time": np.arange(600)}, False),
        ({}, {"groups": np.arange(600) % 100}, False),
    ],
)
def test_members_take_turns_to_validate_only_on_independent_rows(
    settings, facts, has_folds, capsys
):
    model = demur.EnsembleRegressor(max_steps=1, random_state=0, verbose=True, **settings)
    model.fit(*shops(600, 5), **facts)
    assert "keeping step 1, validation NLL" in capsys.readouterr().err
    assert any("take turns" in note for note in model.notes_) == has_folds


def test_a_row_far_out_along_its_own_class_is_flagged():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=700)
    x = rng.normal(size=(700, 6)) + 4 * np.eye(6)[y]
    model = demur.EnsembleClassifier(max_steps=100, random_state=0).fit(x[:600], y[:600])
    assert model.assess(x[600:] + 8 * np.eye(6)[y[600:]]).is_ood.mean() > 0.95


def test_intervals_are_shaped_by_predictions_that_never_saw_their_rows():
    """The targets are skewed noise, so only rows that were learnt by heart would suggest that the
    quantiles rise with the prediction."""
    rng = np.random.default_rng(0)
    x, y, new = rng.normal(size=(600, 20)), rng.normal(size=600).clip(0), rng.normal(size=(300, 20))
    model = demur.EnsembleRegressor(max_steps=100, random_state=0).fit(x, y)
    assert np.corrcoef(model.predict(x), y)[0, 1] > 0.5
    slopes = np.polyfit(model.predict(new), model.predict_quantiles(new, [0.5, 0.75]), 1)[0]
    assert np.abs(slopes).max() < 0.25
