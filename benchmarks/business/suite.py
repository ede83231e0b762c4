"""The business tables and their splits."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score

from benchmarks.tables.suite import Case

MAX_TRAINING_ROWS, MAX_TEST_ROWS = 4000, 8000


class Table(NamedTuple):
    target: str
    held_out: bool = False
    is_regression: bool = False
    dropped: tuple[str, ...] = ()


# Defaults are developed on the tables that are not held out.
TABLES = {
    "telecom_churn": Table("churn"),
    "german_credit": Table("class"),
    "bank_churn": Table("Exited"),
    "coupon": Table("Y"),
    "medical_charges": Table("charges", is_regression=True),
    "splice": Table("Class"),
    "anneal": Table("class"),
    "job_change": Table("target", True),
    "online_shoppers": Table("Revenue", True),
    "marketing_campaign": Table("Response", True),
    "diamonds": Table("price", True, True),
    "sick": Table("Class", True),
    "loan_interest": Table("interest_rate", True, True),
}
MANY_CLASSES = {
    "optdigits": Table("class"),
    "storms": Table("status"),
    "mice_protein": Table("class", True, dropped=("mouse",)),
    "leaves": Table("species", True),
}


def make_case(data: Path, name: str, seed: int) -> Case:
    """Of a table with many classes, a fifth of the classes are withheld as novel."""
    table = (TABLES | MANY_CLASSES)[name]
    [path] = (data / "business").glob(f"{name}.csv*")
    frame = pd.read_csv(path, keep_default_na=False, na_values=[""])
    frame = frame.sample(frac=1, random_state=seed).reset_index(drop=True)
    X, y = frame.drop(columns=[table.target, *table.dropped]), frame[table.target]
    n_fit = min(round(2 * len(X) / 3), MAX_TRAINING_ROWS)
    is_fit, is_test = X.index < n_fit, (X.index >= n_fit) & (X.index < n_fit + MAX_TEST_ROWS)
    outliers = {}
    if name in MANY_CLASSES:
        classes = np.unique(y)
        withheld = np.random.default_rng(seed).choice(classes, len(classes) // 5, replace=False)
        novel = y.isin(withheld)
        is_fit, is_test = is_fit & ~novel, is_test & ~novel
        outliers["novel_class"] = X[novel].head(MAX_TEST_ROWS)
    return Case(table.is_regression, X[is_fit], y[is_fit], X[is_test], y[is_test], outliers)


def error(case: Case, model) -> float:
    """As in TabArena: RMSE for numbers, 1 − AUROC for two classes, and log loss for more."""
    y = case.y_test.to_numpy()
    if case.is_regression:
        return float(np.sqrt(np.mean((model.predict(case.X_test) - y) ** 2)))
    probabilities = model.predict_proba(case.X_test)
    if len(model.classes_) == 2:
        return float(1 - roc_auc_score(y == model.classes_[1], probabilities[:, 1]))
    return float(log_loss(y, probabilities, labels=model.classes_))
