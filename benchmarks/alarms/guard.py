"""`Guard` around CatBoost on the table suite. MAPIE gets the same model and calibration rows."""

from pathlib import Path

import numpy as np
from catboost import CatBoostClassifier, CatBoostRegressor
from mapie.classification import SplitConformalClassifier
from mapie.regression import SplitConformalRegressor

import demur
from benchmarks.alarms.novelty import auroc
from benchmarks.tables import peers
from benchmarks.tables.suite import TABLES, Case, make_case, variants
from demur.data.dataset import Dataset
from demur.data.split import RandomSplitter
from demur.fitting.tables import TableKind
from demur.randomness import derive_seed

HELD_OUT = {name: table.held_out for name, table in TABLES.items()}


def filled_case(data: Path, name: str, variant: str, seed: int) -> Case:
    """With a word for a missing category, which CatBoost needs, and codes for labels."""
    case = make_case(data, name, variant, seed)
    case.X, case.X_test = peers.filled(case.X), peers.filled(case.X_test)
    case.outliers = {shift: peers.filled(rows) for shift, rows in case.outliers.items()}
    if not case.is_regression:
        codes = {label: code for code, label in enumerate(np.unique(case.y))}
        case.y, case.y_test = case.y.map(codes), case.y_test.map(codes)
    return case


def guarded(case: Case, seed: int) -> demur.Guard:
    booster = (CatBoostRegressor if case.is_regression else CatBoostClassifier)(
        cat_features=list(case.X.select_dtypes(exclude="number")),
        iterations=300,
        random_seed=seed,
        thread_count=1,
        allow_writing_files=False,
        verbose=False,
    )
    return demur.Guard(booster, random_state=seed).fit(case.X, case.y)


def _mapie(case: Case, guard: demur.Guard, seed: int) -> dict:
    every = Dataset(None, np.arange(len(case.y)), case.y.to_numpy())
    split = RandomSplitter(None, TableKind.held_out_shares).split(every, derive_seed(seed, 0))
    wrap = peers.FittedRegressor if case.is_regression else peers.FittedClassifier
    conformal = SplitConformalRegressor if case.is_regression else SplitConformalClassifier
    mapie = conformal(wrap(guard.estimator_).fit(case.X, case.y), confidence_level=0.9, prefit=True)
    mapie.conformalize(case.X.iloc[split.calibration.rows], split.calibration.targets)
    y = case.y_test.to_numpy()
    if case.is_regression:
        lower, upper = mapie.predict_interval(case.X_test)[1][:, :, 0].T
        return {"coverage": np.mean((lower <= y) & (y <= upper)), "size": np.mean(upper - lower)}
    sets = mapie.predict_set(case.X_test)[1][:, :, 0]
    return {"coverage": sets[np.arange(len(y)), y].mean(), "size": sets.sum(1).clip(1).mean()}


def around_catboost(data: Path, name: str, seed: int) -> dict:
    case = filled_case(data, name, "main", seed)
    guard = guarded(case, seed)
    result = demur.evaluate(guard, case.X_test, case.y_test)
    ours = {"coverage": result["coverage"], "false_alarms": result["false_alarm_rate"]}
    key = "width" if case.is_regression else "set_size"
    peer = _mapie(case, guard, seed)
    ours[f"{key}_ratio"] = result[key] / peer["size"]
    found = {"Guard": ours, "MAPIE": {"coverage": peer["coverage"]}, "5 neighbours": {}}

    def detect(case: Case, guard: demur.Guard, shift: str) -> None:
        encode = peers.standardiser().fit(case.X).transform
        distance = peers.neighbours(encode(case.X))
        scores = {"Guard": guard.ood_score, "5 neighbours": lambda rows: distance(encode(rows))}
        for who, score in scores.items():
            found[who][shift] = auroc(score(case.X_test), score(case.outliers[shift]))

    detect(case, guard, "wrong_unit")
    if "novel" in variants(name):
        case = filled_case(data, name, "novel", seed)
        detect(case, guarded(case, seed), "novel_class")
    return found
