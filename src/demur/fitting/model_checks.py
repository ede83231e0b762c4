"""Refusing a trained model that no Guard could vouch for."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.model_selection import KFold, cross_val_predict
from torch import Tensor

from demur.columns.text import cell_text
from demur.data.structure import named_frame, read_fact
from demur.errors import InputError
from demur.notices import warn
from demur.tasks.prediction import Prediction
from demur.tasks.quantity import Quantity
from demur.tasks.target import Target
from demur.wording import number, quoted

MIN_ROWS = 30
MAX_TRIED_ROWS = 2000
HARD = 0.25
"""Of the error of chance."""
MAX_SHARED = 0.1
FAR_WORSE = 4.0
OTHER_UNITS = 3.0
OVERRIDE = "use --trust-model (in Python: trust_model=True)"


def check_model(target: Target, prediction: Prediction, y: Tensor, points: Tensor) -> None:
    """On rows that should be new to the model."""
    if len(y) < MIN_ROWS:
        return
    if isinstance(target, Quantity):
        _refuse_if_seen(_share_of_exact_numbers(prediction.value, y), "intervals")
        _refuse_if_mismatched(prediction.value * target.scale, y * target.scale)
    elif len(y) >= 2 * MIN_ROWS and torch.equal(prediction.best_class, y):
        if _is_hard(points[:MAX_TRIED_ROWS].numpy(), y[:MAX_TRIED_ROWS].numpy()):
            _refuse_if_seen(1.0, "label sets")
        warn(
            "The model is right on every one of these rows. The task seems easy enough for that, "
            "but make sure that it was not trained on them."
        )


def _is_hard(points: NDArray[np.float32], y: NDArray[np.int64]) -> bool:
    """Whether two plain models both make errors that no new row could be free of."""
    shares = np.bincount(y) / len(y)
    of_chance = 1 - np.square(shares).sum()
    if not of_chance:
        return False
    folds = KFold(5, shuffle=True, random_state=0)
    models = (ExtraTreesClassifier(50, random_state=0), LinearDiscriminantAnalysis("lsqr", 0.01))
    errors = (np.mean(cross_val_predict(model, points, y, cv=folds) != y) for model in models)
    return all(error > HARD * of_chance for error in errors)


def _share_of_exact_numbers(predicted: Tensor, y: Tensor) -> float:
    # A commonest target, such as zero, is easy to get exactly right.
    errors = (y - predicted)[y != y.mode().values]
    return float((errors.abs() < 1e-9).double().mean()) if len(errors) >= MIN_ROWS else 0.0


def _refuse_if_seen(exact_share: float, promised: str) -> None:
    if exact_share > 0.5:
        raise InputError(
            f"The model is exactly right on {exact_share:.0%} of these rows. If it was trained on "
            f"them, its {promised} would be far too small: give it rows that it has never seen. If "
            f"it really is that good, {OVERRIDE}."
        )


def _refuse_if_mismatched(predicted: Tensor, y: Tensor) -> None:
    # A few wild rows are no mismatch.
    low, high = y.quantile(torch.tensor([0.01, 0.99]).double())
    y = y.clamp(low, high)
    predicted = predicted.clamp(*predicted.quantile(torch.tensor([0.05, 0.95]).double()))
    errors = predicted - y
    of_a_constant = y.var()
    is_biased = errors.mean().abs() > 6 * errors.std() / len(y) ** 0.5
    is_in_other_units = (
        is_biased and not 1 / OTHER_UNITS < predicted.mean() / y.mean() < OTHER_UNITS
    )
    limit = 1.0 if is_in_other_units else FAR_WORSE
    if 0 < limit * of_a_constant < errors.square().mean():
        raise InputError(
            f"The model does far worse than a constant guess: its predictions average "
            f"{number(float(predicted.mean()))}, and the targets {number(float(y.mean()))}. It may "
            "predict another target, or its logarithm, or in other units. Convert its predictions, "
            f"or to guard it as it is, {OVERRIDE}."
        )


def refuse_shared_groups(X: Any, reference: Any, name: str) -> None:
    """A model knows a group that it was trained on better than it will know a new one."""
    own, trained = (
        read_fact(named_frame(rows), name, "groups", 0).values for rows in (X, reference)
    )
    if (share := own.map(cell_text).isin(trained.map(cell_text)).mean()) > MAX_SHARED:
        raise InputError(
            f"{share:.0%} of these rows are of groups that the model was trained on, so the "
            f"promises would not hold for new groups. Give rows of other groups. If {quoted(name)} "
            f"only numbers the groups of each table afresh, {OVERRIDE}."
        )
