"""Predictions beside the true targets."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.likelihood.base import Likelihood
from demur.likelihood.categorical import Categorical
from demur.notices import warn
from demur.tasks import metrics
from demur.tasks.classes import Classes
from demur.tasks.joint_intervals import JointIntervals
from demur.tasks.prediction import Prediction
from demur.tasks.quantity import Quantity
from demur.trust.assessor import Assessor
from demur.wording import listed


class Outcomes(NamedTuple):
    """Predictions beside the true targets."""

    figures: dict[str, float]
    rows: pd.DataFrame
    """The `target`, `prediction`, `loss` and `uncertainty` of each row."""
    reliability: pd.DataFrame
    """For rows that are about as uncertain: what was claimed, what came, and their count."""
    y: Tensor
    """The targets, encoded. Those that the model cannot predict count as errors."""
    confusion: pd.DataFrame | None = None
    """How often each true class (a row) was predicted as each class."""


def outcomes(model: Assessor, prediction: Prediction, y: NDArray[Any]) -> Outcomes:
    if isinstance(model.target, Classes):
        return _of_classes(model.target, prediction, y)
    if isinstance(model.conformity, JointIntervals):
        return _of_several(model.conformity, model.predictor.likelihood, prediction, y)
    return _of_numbers(cast(Quantity, model.target), model.predictor.likelihood, prediction, y)


def condensed(likelihood: Likelihood, members: Tensor) -> Tensor:
    """As little of the outputs [M, B, O] as `outcomes` needs."""
    if isinstance(likelihood, Categorical):
        return likelihood.log_probabilities(members)[None]
    return members


def mean_size(results: dict[str, Tensor], names: Sequence[str] = ()) -> dict[str, float]:
    """How large the intervals or label sets are. `names` are those of several targets."""
    if "label_set" in results:
        return {"set_size": float(results["label_set"].sum(1).double().mean())}
    ends = [f"_{name}" for name in names] or [""]
    widths = {f"width{end}": results[f"upper{end}"] - results[f"lower{end}"] for end in ends}
    return {key: float(values.mean()) for key, values in widths.items()}


def _of_classes(target: Classes, prediction: Prediction, y: NDArray[Any]) -> Outcomes:
    codes = target.codes(y)
    probabilities = prediction.value.numpy()
    best = prediction.best_class.numpy()
    is_unseen = codes < 0
    if is_unseen.any():
        warn(
            f"{is_unseen.sum():,} row(s) have a label that was not seen in training, and count "
            f"as errors: {listed(pd.unique(y[is_unseen]).tolist())}."
        )
    n_commonest = np.bincount(codes[~is_unseen], minlength=1).max()
    figures = {"accuracy": float(np.mean(best == codes))}
    figures["baseline_accuracy"] = float(n_commonest / len(y))
    for measure in (metrics.nll, metrics.brier, metrics.ece):
        figures[measure.__name__] = measure(probabilities, codes)
        if prediction.members is not None:
            figures[f"{measure.__name__}_plain"] = measure(prediction.members[0].exp(), codes)
    figures["unseen_labels"] = int(is_unseen.sum())
    figures["balanced_accuracy"] = float(pd.Series(best == codes).groupby(codes).mean().mean())
    if len(np.unique(codes[~is_unseen])) > 1:
        figures["auc"] = metrics.auc(probabilities, codes)
    rows = pd.DataFrame({"target": y, "prediction": target.labels[best]})
    rows["loss"] = (best != codes).astype(float)
    rows["uncertainty"] = 1 - prediction.confidence.numpy()
    confidence, accuracy, count = metrics.reliability(probabilities, codes)
    reliability = pd.DataFrame({"confidence": confidence, "accuracy": accuracy, "count": count})
    confusion = pd.crosstab(target.labels[codes[~is_unseen]], target.labels[best[~is_unseen]])
    return Outcomes(figures, rows, reliability, torch.from_numpy(codes), confusion)


def _of_numbers(
    target: Quantity, likelihood: Any, prediction: Prediction, y: NDArray[Any]
) -> Outcomes:
    y = target.read(y)
    standardised = target.encode(y)
    predicted = target.decode(prediction)
    figures = {"rmse": metrics.rmse(predicted, y), "baseline_rmse": float(y.std())}
    figures["mae"] = float(np.abs(y - predicted).mean())
    figures |= _nlls(likelihood, prediction, standardised, math.log(target.scale))
    deviations = prediction.deviation.numpy() * target.scale
    rows = pd.DataFrame({"target": y, "prediction": predicted, "loss": (y - predicted) ** 2})
    rows["uncertainty"] = deviations
    return Outcomes(figures, rows, _reliability(rows), standardised)


def _of_several(
    intervals: JointIntervals, likelihood: Any, prediction: Prediction, y: NDArray[Any]
) -> Outcomes:
    """A row's loss and uncertainty are over all targets, each in units of its spread."""
    target = intervals.target
    standardised = target.encode(y)
    widened = replace(intervals.widened(prediction), members=None)
    figures: dict[str, float] = {}
    columns: dict[str, pd.Series] = {}
    for place, (name, (part, own)) in enumerate(zip(target.names, target.paired(y), strict=True)):
        found = _of_numbers(part, None, widened.of_target(place), own)
        figures |= {f"{key}_{name}": value for key, value in found.figures.items()}
        columns |= {f"{key}_{name}": found.rows[key] for key in ("target", "prediction")}
    rows = pd.DataFrame(columns)
    rows["loss"] = (standardised - prediction.value).square().mean(1).numpy()
    rows["uncertainty"] = widened.deviation.square().mean(1).sqrt().numpy()
    log_scale = sum(math.log(part.scale) for part in target.parts.values())
    joint = {"scaled_rmse": float(rows["loss"].mean()) ** 0.5}
    joint |= _nlls(likelihood, prediction, standardised, log_scale)
    return Outcomes(joint | figures, rows, _reliability(rows), standardised)


def _nlls(likelihood: Any, prediction: Prediction, y: Tensor, log_scale: float) -> dict[str, float]:
    if prediction.members is None:
        return {}
    # A correction moves every member alike.
    shift = prediction.value - likelihood.summary(prediction.members)[0]
    figures = {}
    for key, temperature in (("nll", prediction.temperature), ("nll_plain", 1.0)):
        nll = likelihood.mixture_nll(prediction.members, y - shift, temperature)
        figures[key] = float(nll.mean()) + log_scale
    return figures


def _reliability(rows: pd.DataFrame) -> pd.DataFrame:
    deviations = rows["uncertainty"].to_numpy()
    n_bins = min(10, max(len(rows) // 20, 1))
    bins = deviations.argsort().argsort() * n_bins // len(rows)
    squares = pd.DataFrame({"predicted": deviations**2, "actual": rows["loss"]}).groupby(bins)
    return (squares.mean() ** 0.5).assign(count=squares.size())
