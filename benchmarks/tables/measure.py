"""Fit one contender on one case, and measure it."""

import time

import numpy as np
from sklearn.metrics import log_loss, roc_auc_score

import demur
from benchmarks.tables.suite import Case

CONTENDERS = ("demur", "deep-ensemble", "stack", "detectors")
DETECTORS = ["5 neighbours", "LOF", "Mahalanobis", "Isolation Forest"]


def auroc(ordinary, strange):
    return 100 * roc_auc_score([0] * len(ordinary) + [1] * len(strange), np.r_[ordinary, strange])


def detection(case: Case, score) -> dict:
    ordinary = score(case.X_test)
    return {shift: auroc(ordinary, score(rows)) for shift, rows in case.outliers.items()}


def prediction(case: Case, model) -> dict:
    result, y = model.assess(case.X_test), case.y_test.to_numpy()
    figures = {"false_alarms": 100 * result.is_ood.mean()}
    if case.is_regression:
        return figures | {
            "error": np.sqrt(np.mean((result.prediction.to_numpy() - y) ** 2)),
            "coverage": 100 * np.mean((result.lower.to_numpy() <= y) & (y <= result.upper)),
            "size": np.mean(result.upper - result.lower),
        }
    sizes = result.label_set.map(len)
    return figures | {
        "error": log_loss(y, model.predict_proba(case.X_test), labels=model.classes_),
        "coverage": 100 * np.mean([a in b for a, b in zip(y, result.label_set, strict=True)]),
        # MAPIE may give an empty set, which demur never does.
        "size": sizes.clip(lower=1).mean(),
        "size_with_empty_sets": sizes.mean(),
    }


def named(case: Case, model) -> dict:
    """How often the reason for a flagged row names the cell that is ten times too large."""
    result = model.assess(case.outliers["wrong_unit"])
    pairs = zip(case.wrong_columns, result.reason, strict=True)
    is_named = np.array([f"{column} = " in reason for column, reason in pairs])
    return {"named": 100 * is_named[result.is_ood].mean()}


def timed_fit(model, case: Case) -> dict:
    wall, cpu = time.perf_counter(), time.process_time()
    model.fit(case.X, case.y)
    return {"seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - cpu}


def measure(contender: str, case: Case, is_main: bool, seed: int, threads: int) -> dict:
    """Row label -> figures."""
    if contender in ("stack", "detectors"):
        from benchmarks.tables import peers

        if contender == "detectors":
            return {name: detection(case, f) for name, f in peers.detectors(case.X, seed).items()}
        if not is_main:
            return {}
        stack = peers.Stack(case.is_regression, seed, threads)
        return {"stack": timed_fit(stack, case) | prediction(case, stack)}

    estimator = demur.EnsembleRegressor if case.is_regression else demur.EnsembleClassifier
    model = estimator("ebde" if contender == "demur" else contender, random_state=seed)
    timing = timed_fit(model, case)
    figures = timing | prediction(case, model) | named(case, model) if is_main else {}
    return {
        contender: figures | detection(case, model.ood_score),
        f"{contender}, EPDS alone": detection(case, lambda X: model.ood_score(X, "epds")),
        f"{contender}, energy alone": detection(case, lambda X: model.ood_score(X, "energy")),
    }
