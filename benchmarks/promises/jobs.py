"""Each job: from a table and a seed to figures, for demur and for its peer."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.stats import ks_2samp

import demur
from benchmarks.promises import peers, suite
from benchmarks.promises.suite import COVERAGE, FALSE_ALARM_RATE, MAX_ERROR, Case


def fit(case: Case, seed: int, **structure):
    estimator = demur.EnsembleClassifier if case.table.has_classes else demur.EnsembleRegressor
    return estimator(random_state=seed).fit(case.X, case.y, **structure)


def figures(result: pd.DataFrame, y) -> dict:
    flagged = {"flagged": float(result.is_ood.mean())}
    if "label_set" in result:
        return flagged | suite.set_figures(result.label_set.tolist(), y)
    return flagged | suite.interval_figures(result.lower, result.upper, y)


def follow(model, case: Case) -> dict:
    results, week = [], suite.weeks(case.X_test[case.table.by])
    for now in (week == number for number in np.unique(week)):
        results.append(model.assess(case.X_test[now], FALSE_ALARM_RATE, COVERAGE))
        model.update(case.X_test[now], case.y_test[now])
    return figures(pd.concat(results), case.y_test)


def time(data: Path, name: str, seed: int, is_peer: bool) -> dict:
    case = suite.in_halves(data, name)
    if is_peer:
        return peers.adaptive(peers.Boosted(case, "time", seed))
    model = fit(case, seed, time=case.table.by)
    unfed = figures(model.assess(case.X_test), case.y_test)
    return follow(model, case) | {"unfed_coverage": unfed["coverage"]}


def drift(data: Path, name: str, seed: int, is_peer: bool) -> dict:
    """Every fourth week of the first half is kept from the fit, and tested as a batch."""
    half = suite.in_halves(data, name)
    week = suite.weeks(half.X[half.table.by])
    kept = week % 4 != (seed + 2) % 4
    case = half._replace(X=half.X[kept], y=half.y[kept])
    batches = [
        (half.X[week == number], half.y[week == number]) for number in np.unique(week[~kept])
    ]
    if is_peer:
        numbers = list(case.X.drop(columns=case.table.by).select_dtypes("number"))

        def drifted(X, y=None):
            tests = [ks_2samp(case.X[n], X[n], method="asymp").pvalue for n in numbers]
            return bool(min(tests) * len(tests) <= 0.05)
    else:
        model = fit(case, seed, time=case.table.by)

        def drifted(X, y=None):
            return demur.drift(model, X, y=y).drifted

    return {
        "weeks": len(batches),
        "alarms": sum(drifted(X) for X, _ in batches),
        "alarms_with_targets": sum(drifted(X, y) for X, y in batches),
        "second_half_caught": drifted(case.X_test, case.y_test),
    }


def groups(data: Path, name: str, seed: int, is_peer: bool) -> dict:
    case = suite.by_groups(data, name, seed)
    if is_peer:
        return peers.split_conformal(peers.Boosted(case, "groups", seed))
    return figures(fit(case, seed, groups=case.table.by).assess(case.X_test), case.y_test)


def _decisions(decided, wrong) -> dict:
    decided, wrong = np.asarray(decided), np.asarray(wrong)
    return {"rows": len(wrong), "decided": int(decided.sum()), "wrong": int(wrong[decided].sum())}


def classes(data: Path, name: str, seed: int, is_peer: bool) -> dict:
    case = suite.at_random(data, name, seed)
    if is_peer:
        from demur.trust.decisions import least_confidence

        peer = peers.Boosted(case, "", seed)
        wrong = torch.tensor(peer.classes[peer.calibration.argmax(1)] != peer.y)
        bar = least_confidence(torch.tensor(peer.calibration.max(1)), wrong, MAX_ERROR)
        wrong = peer.classes[peer.test.argmax(1)] != case.y_test
        return peers.per_class(peer) | _decisions(peer.test.max(1) >= bar, wrong)
    result = fit(case, seed).assess(case.X_test, per_class=True, max_error=MAX_ERROR)
    return figures(result, case.y_test) | _decisions(
        result.decided, result.prediction != case.y_test
    )


def skew(data: Path, name: str, seed: int, is_peer: bool) -> dict:
    case = suite.at_random(data, name, seed)
    if is_peer:
        return peers.conformalised_quantiles(case, seed)
    return figures(fit(case, seed).assess(case.X_test), case.y_test)


def photos(data: Path, name: str, seed: int, is_peer: bool) -> dict:
    """300 photos of ten classes, against ten other classes. The peer calibrates on a tenth."""
    arrays = np.load(min(data.rglob("cifar100_test.npz")))
    x, y = arrays["x"], arrays["y"]
    known = np.random.default_rng(seed).permutation(np.flatnonzero(y < 10))
    unseen = np.flatnonzero((y >= 10) & (y < 20))[:500]
    model = demur.EnsembleClassifier(
        calibration_fraction=0.1 if is_peer else None, random_state=seed
    )
    model.fit(x[known[:300]], y[known[:300]])
    found = demur.evaluate(model, x[known[300:]], y[known[300:]], outliers=x[unseen])
    return {key: found[key] for key in ("accuracy", "false_alarm_rate", "detected")}


JOBS = {
    "time": (time, suite.TIME, 1),
    "drift": (drift, suite.TIME, 1),
    "groups": (groups, suite.GROUPS, 10),
    "classes": (classes, suite.CLASSES, 10),
    "skew": (skew, suite.SKEW, 5),
    "photos": (photos, {"cifar100": suite.Table("y", has_classes=True)}, 10),
}
"""name -> (function, tables, seeds)."""
