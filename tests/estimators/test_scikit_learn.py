import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import demur
from tests.samples import SMALL, mixed_table

QUICK = {**SMALL, "n_members": 2, "max_steps": 40, "learning_rate": 0.03}


def not_applicable(estimator):
    why = "A repeated row may land on both sides of the random split, and a weighted one cannot."
    return {"check_sample_weight_equivalence_on_dense_data": why}


@pytest.mark.filterwarnings("ignore::demur.DemurWarning")
@parametrize_with_checks(
    [
        demur.EnsembleRegressor(**QUICK),
        demur.EnsembleClassifier(**QUICK),
        demur.NoveltyDetector(**QUICK),
    ],
    expected_failed_checks=not_applicable,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_grid_search_over_a_pipeline_finds_the_trained_model():
    X, y = load_iris(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), demur.EnsembleClassifier(**QUICK))
    search = GridSearchCV(pipeline, {"ensembleclassifier__learning_rate": [1e-9, 0.03]}, cv=2)
    assert search.fit(X, y).best_params_ == {"ensembleclassifier__learning_rate": 0.03}
    assert search.score(X, y) > 0.8


def test_pickling_keeps_every_result():
    X, y = mixed_table(150)
    model = demur.EnsembleRegressor(max_steps=5).fit(X, y)
    copy = pickle.loads(pickle.dumps(model))
    pd.testing.assert_frame_equal(copy.assess(X), model.assess(X), check_exact=True)
    np.testing.assert_array_equal(copy.feature_names_in_, X.columns)
