"""Rows whose targets follow a known rule, and quick models of them to give outcomes to."""

import numpy as np
import pandas as pd

import demur


def rows(n_rows, seed, shift=0.0, noise=2.0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=list("abc"))
    return X, rule(X) + noise * rng.normal(size=n_rows) + shift


def rule(X):
    return 100 + 10 * X.a + 5 * X.b


def guard(function, X, y, task="regression", settings=None, **facts):
    model = demur.Guard(function, prefit=True, task=task, random_state=0, **settings or {})
    return model.fit(X, y, **facts)


def is_covered(result, y):
    if "label_set" in result:
        return np.array([label in found for label, found in zip(y, result.label_set, strict=True)])
    return np.asarray((result.lower <= y) & (y <= result.upper))


def width(model, **rates):
    result = model.assess(rows(50, 99)[0], **rates)
    return (result.upper - result.lower).mean()


def n_outcomes(model):
    return model.model_.calibration.n_outcomes
