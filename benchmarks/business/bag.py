"""The peer: a small bag of CatBoost models."""

import numpy as np
from catboost import CatBoostClassifier, CatBoostRegressor

from benchmarks.tables.peers import filled

N_MODELS, N_FOLDS = 3, 8


class Bag:
    """Default models with native categories, each stopped early on another eighth of the rows."""

    def __init__(self, is_regression, seed):
        self.is_regression, self.seed = is_regression, seed

    def fit(self, X, y):
        X, y = filled(X), np.asarray(y)
        if not self.is_regression:
            self.classes_, y = np.unique(y, return_inverse=True)
        # Dealt out by target, so that no model lacks a rare class.
        folds = np.argsort(np.argsort(y, kind="stable")) % N_FOLDS
        self.models = [
            (CatBoostRegressor if self.is_regression else CatBoostClassifier)(
                cat_features=list(X.select_dtypes(exclude="number")),
                early_stopping_rounds=50,
                random_seed=N_MODELS * self.seed + fold,
                thread_count=1,
                allow_writing_files=False,
                verbose=False,
            ).fit(X[folds != fold], y[folds != fold], eval_set=(X[folds == fold], y[folds == fold]))
            for fold in range(N_MODELS)
        ]
        return self

    def predict(self, X):
        return np.mean([model.predict(filled(X)) for model in self.models], 0)

    def predict_proba(self, X):
        return np.mean([model.predict_proba(filled(X)) for model in self.models], 0)
