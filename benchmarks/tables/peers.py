"""What a competent user glues together today."""

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor
from mapie.classification import SplitConformalClassifier
from mapie.regression import SplitConformalRegressor
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.covariance import EmpiricalCovariance
from sklearn.ensemble import IsolationForest
from sklearn.impute import SimpleImputer
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from demur.data.split import held_out_sizes
from demur.fitting.tables import TableKind


def standardiser():
    return make_column_transformer(
        (
            make_pipeline(SimpleImputer(), StandardScaler()),
            make_column_selector(dtype_include="number"),
        ),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )


def neighbours(z):
    search = NearestNeighbors(n_neighbors=5).fit(z)
    return lambda rows: search.kneighbors(rows)[0].mean(1)


def detectors(X, seed):
    """Name -> function from a frame to scores, each fitted on all of `X`."""
    encode = standardiser().fit(X)
    z = encode.transform(X)
    factor = LocalOutlierFactor(novelty=True).fit(z)
    forest = IsolationForest(random_state=seed).fit(z)
    fitted = {
        "5 neighbours": neighbours(z),
        "LOF": lambda rows: -factor.score_samples(rows),
        "Mahalanobis": EmpiricalCovariance().fit(z).mahalanobis,
        "Isolation Forest": lambda rows: -forest.score_samples(rows),
    }
    return {name: lambda rows, f=f: f(encode.transform(rows)) for name, f in fitted.items()}


def filled(X):
    return X.fillna(dict.fromkeys(X.select_dtypes(exclude="number"), "missing"))


class _Fitted(BaseEstimator):
    """A fitted CatBoost model in the form that MAPIE accepts."""

    def __init__(self, booster):
        self.booster = booster

    def fit(self, X, y):
        self.fitted_ = True
        return self

    def predict(self, X):
        return self.booster.predict(X).ravel()


class FittedRegressor(RegressorMixin, _Fitted):
    pass


class FittedClassifier(ClassifierMixin, _Fitted):
    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return super().fit(X, y)

    def predict_proba(self, X):
        probabilities = np.zeros((len(X), len(self.classes_)))
        columns = np.searchsorted(self.classes_, self.booster.classes_)
        probabilities[:, columns] = self.booster.predict_proba(X)
        return probabilities


class Stack:
    """CatBoost with early stopping, MAPIE over it, and a calibrated nearest-neighbour alarm."""

    def __init__(self, is_regression, seed, threads):
        self.is_regression, self.seed, self.threads = is_regression, seed, threads

    def fit(self, X, y):
        # As many rows as demur sets aside, so that both learn from as many.
        n_calibration, n_validation = held_out_sizes(len(X), None, TableKind.held_out_shares)
        n_rest = len(X) - n_calibration
        n_train = n_rest - n_validation
        self.encode = standardiser().fit(X[:n_rest])
        self.distance = neighbours(self.encode.transform(X[:n_rest]))
        self.distances = np.sort(self.distance(self.encode.transform(X[n_rest:])))

        X = filled(X)
        if not self.is_regression:
            self.classes_, y = np.unique(y, return_inverse=True)
        y = np.asarray(y)
        booster = (CatBoostRegressor if self.is_regression else CatBoostClassifier)(
            cat_features=list(X.select_dtypes(exclude="number")),
            early_stopping_rounds=50,
            random_seed=self.seed,
            thread_count=self.threads,
            allow_writing_files=False,
            verbose=False,
        ).fit(X[:n_train], y[:n_train], eval_set=(X[n_train:n_rest], y[n_train:n_rest]))
        wrap, conformal = (
            (FittedRegressor, SplitConformalRegressor)
            if self.is_regression
            else (FittedClassifier, SplitConformalClassifier)
        )
        self.model = wrap(booster).fit(X, y)
        self.mapie = conformal(self.model, confidence_level=0.9, prefit=True)
        self.mapie.conformalize(X[n_rest:], y[n_rest:])
        return self

    def predict_proba(self, X):
        return self.model.predict_proba(filled(X))

    def assess(self, X):
        """The columns of demur's `assess` that the stack can give."""
        smaller = np.searchsorted(self.distances, self.distance(self.encode.transform(X)))
        p_values = (1 + len(self.distances) - smaller) / (len(self.distances) + 1)
        if self.is_regression:
            prediction, bounds = self.mapie.predict_interval(filled(X))
            columns = {"lower": bounds[:, 0, 0], "upper": bounds[:, 1, 0]}
        else:
            codes, sets = self.mapie.predict_set(filled(X))
            prediction = self.classes_[codes.astype(int)]
            columns = {"label_set": [list(self.classes_[row]) for row in sets[:, :, 0]]}
        return pd.DataFrame({"prediction": prediction, **columns, "is_ood": p_values <= 0.05})
