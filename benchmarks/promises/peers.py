"""CatBoost under each job's usual conformal method, on the very rows that demur's parts have."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor

from benchmarks.promises.suite import COVERAGE, Case, interval_figures, set_figures, weeks
from demur.data.dataset import Dataset
from demur.data.split import split_dataset
from demur.fitting.tables import TableKind


def _inputs(X: pd.DataFrame, by: str | None) -> pd.DataFrame:
    if by is not None:
        when, X = X[by], X.drop(columns=by)
        if when.dtype.kind == "M":
            X = X.assign(
                at_hour=when.dt.hour, at_weekday=when.dt.day_of_week, at_month=when.dt.month
            )
    return X.fillna(dict.fromkeys(X.select_dtypes(exclude="number"), "missing"))


class Boosted:
    """Stopped early on the validation rows. Holds its outputs on the calibration and test rows."""

    def __init__(self, case: Case, structure: str, seed: int, **settings) -> None:
        by = case.table.by
        data = Dataset(None, np.arange(len(case.y)), case.y.to_numpy())
        if structure == "time":
            data = replace(data, times=pd.factorize(case.X[by], sort=True)[0])
        if structure == "groups":
            data = replace(data, groups=pd.factorize(case.X[by])[0])
        training, validation, calibration = split_dataset(
            data, None, TableKind.held_out_shares, seed
        )
        calibration = calibration.take(calibration.rows.argsort())
        X = _inputs(case.X, by)
        known = (
            validation.take(np.isin(validation.targets, training.targets))
            if case.table.has_classes
            else validation
        )
        booster = (CatBoostClassifier if case.table.has_classes else CatBoostRegressor)(
            cat_features=list(X.select_dtypes(exclude="number")),
            early_stopping_rounds=50,
            random_seed=seed,
            thread_count=1,
            allow_writing_files=False,
            verbose=False,
            **settings,
        ).fit(X.iloc[training.rows], training.targets, eval_set=(X.iloc[known.rows], known.targets))
        predict = booster.predict_proba if case.table.has_classes else booster.predict
        self.case, self.y = case, calibration.targets
        self.classes = np.asarray(booster.classes_) if case.table.has_classes else None
        self.calibration, self.test = (
            predict(X.iloc[calibration.rows]),
            predict(_inputs(case.X_test, by)),
        )

    def errors(self, outputs, y) -> np.ndarray:
        if self.classes is None:
            return np.abs(y - outputs)
        return 1 - (outputs * (np.asarray(y)[:, None] == self.classes)).sum(1)

    def figures(self, thresholds) -> dict:
        """`thresholds` broadcast against the test outputs."""
        if self.classes is None:
            lower = np.maximum(self.test - thresholds, 0)
            return interval_figures(lower, self.test + thresholds, self.case.y_test)
        return set_figures(
            [self.classes[row] for row in 1 - self.test <= thresholds], self.case.y_test
        )


def conformal(errors: np.ndarray, coverage: float = COVERAGE) -> float:
    """The largest error stands in for an infinite threshold."""
    rank = math.ceil((len(errors) + 1) * coverage)
    return np.sort(errors)[np.clip(rank, 1, len(errors)) - 1]


def split_conformal(peer: Boosted) -> dict:
    return peer.figures(conformal(peer.errors(peer.calibration, peer.y)))


def per_class(peer: Boosted) -> dict:
    errors = peer.errors(peer.calibration, peer.y)
    return peer.figures(np.array([conformal(errors[peer.y == label]) for label in peer.classes]))


def adaptive(peer: Boosted) -> dict:
    """Adaptive conformal inference with weekly feedback. It gets the best of 12 settings in
    hindsight, among those that cover at least 88% if any does."""
    week = weeks(peer.case.X_test[peer.case.table.by])
    errors = peer.errors(peer.test, peer.case.y_test.to_numpy())
    per_week, found = len(errors) // (week.max() + 1), []
    for step, n_weeks in itertools.product((0.02, 0.1, 0.5), (1, 4, 16, 1000)):
        past, level = peer.errors(peer.calibration, peer.y), COVERAGE
        thresholds = np.zeros(len(errors))
        for now in (week == number for number in np.unique(week)):
            thresholds[now] = conformal(past[-n_weeks * per_week :], level)
            level += step * (COVERAGE - np.mean(errors[now] <= thresholds[now]))
            past = np.r_[past, errors[now]]
        found.append(peer.figures(thresholds if peer.classes is None else thresholds[:, None]))
    return min(found, key=lambda figures: (figures["coverage"] < 0.88, figures["size"]))


def conformalised_quantiles(case: Case, seed: int) -> dict:
    tail = (1 - COVERAGE) / 2
    peer = Boosted(case, "", seed, loss_function=f"MultiQuantile:alpha={tail:g},{1 - tail:g}")
    (low, high), (lower, upper) = peer.calibration.T, peer.test.T
    margin = conformal(np.maximum(low - peer.y, peer.y - high))
    lower = np.maximum(lower - margin, 0)
    return interval_figures(lower, np.maximum(upper + margin, lower), case.y_test)
