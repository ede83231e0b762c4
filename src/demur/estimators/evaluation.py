"""How well a fitted model does on data that it has not seen."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.encoding.encoder import Encoded
from demur.encoding.images.encoder import EncodedImages, as_bytes
from demur.errors import InputError, warn
from demur.estimators.base import EnsembleEstimator
from demur.estimators.judging import JUDGES, Judge
from demur.estimators.model import Model
from demur.tasks.targets import read_targets
from demur.trust import metrics
from demur.trust.conformal import Calibration
from demur.trust.signals import View

N_EXAMPLES = 12


class Example(NamedTuple):
    """A flagged input."""

    p_value: float
    reason: str
    place: str
    image: NDArray[Any] | None


@dataclass(frozen=True)
class Scored:
    """One set of inputs: each one's score, and its most-flagged members."""

    scores: NDArray[np.float64]
    epds: NDArray[np.float64]
    flagged: NDArray[np.bool_] | None
    examples: list[Example]


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Mapping[str, float]):
    """A flat mapping of figures, as in `evaluation["rmse"]`, and what plots and reports draw on."""

    figures: dict[str, float]
    facts: dict[str, Any]
    history: dict[str, Any]
    inliers: Scored
    outliers: dict[str, Scored]
    rows: pd.DataFrame | None = None
    reliability: pd.DataFrame | None = None
    coverage_curve: dict[float, float] = field(default_factory=dict)

    def __getitem__(self, key: str) -> float:
        return self.figures[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.figures)

    def __len__(self) -> int:
        return len(self.figures)

    def __repr__(self) -> str:
        return f"Evaluation({', '.join(f'{key}={value:.4g}' for key, value in self.items())})"

    def detection(self, name: str) -> dict[str, float]:
        """How well the outliers called `name` are told from the ordinary inputs."""
        return _detection(self.inliers, self.outliers[name])


def evaluate(
    model: EnsembleEstimator,
    X: Any,
    y: Any = None,
    *,
    outliers: Any = None,
    false_alarm_rate: float = 0.05,
    coverage: float = 0.9,
) -> Evaluation:
    """Measure a model's predictions, its promises and its alarms. Shares are fractions.

    Args:
        model: A fitted estimator.
        X: Ordinary inputs that took no part in the fit.
        y: Their targets. Without them, only the alarms are measured.
        outliers: Inputs that should be flagged, or a dict from names to several such sets.
        false_alarm_rate, coverage: As for `assess`.
    """
    fitted, calibration = fitted_model(model), model._model.calibration
    if calibration is None:
        warn("This model has no calibration rows, so coverage and alarms are not measured.")
    else:
        calibration.check_rate(false_alarm_rate)
        calibration.threshold(coverage)
    encoded = model._encode(X)
    targets = None if y is None else read_targets(y, len(encoded))
    inliers, kept = _score(fitted, X, encoded, false_alarm_rate)

    figures: dict[str, float] = {"rows": len(encoded)}
    details: dict[str, Any] = {}
    if targets is not None:
        y, present = targets
        if not present.all():
            warn(f"{(~present).sum():,} row(s) have no target, and count only for the alarms.")
        judge = JUDGES[type(fitted.task)](fitted.task, kept[torch.from_numpy(present)], y)
        figures |= {"labelled_rows": len(y), **judge.figures()}
        figures["temperature"] = fitted.task.temperature
        rows = judge.rows.assign(ood_score=inliers.scores[present])
        details = {"rows": rows, "reliability": judge.reliability}
        if calibration is not None:
            figures |= {"asked_coverage": coverage, **_coverage(judge, calibration, coverage)}
            details["coverage_curve"] = _coverage_curve(judge, calibration)
    if inliers.flagged is not None:
        figures["asked_false_alarm_rate"] = false_alarm_rate
        figures["false_alarm_rate"] = float(inliers.flagged.mean())

    strange = {
        name: _score(fitted, inputs, model._encode(inputs), false_alarm_rate)[0]
        for name, inputs in named_sets(outliers).items()
    }
    figures |= _all_detection(inliers, strange)
    history = asdict(fitted.history)
    return Evaluation(figures, _facts(model), history, inliers, strange, **details)


def fitted_model(estimator: Any) -> Model:
    if not isinstance(estimator, EnsembleEstimator):
        raise InputError(
            f"Expected an EnsembleClassifier or EnsembleRegressor, got {type(estimator).__name__}. "
            "Open a model file with demur.load."
        )
    return estimator._model


def named_sets(outliers: Any) -> dict[str, Any]:
    if isinstance(outliers, Mapping):
        return {str(name): inputs for name, inputs in outliers.items()}
    return {} if outliers is None else {"outliers": outliers}


def _score(model: Model, X: Any, encoded: Encoded, rate: float) -> tuple[Scored, Tensor]:
    """One pass through the network."""

    def measure(view: View) -> tuple[Tensor, ...]:
        outputs = view.outputs.nan_to_num(0, 0, 0)
        kept = JUDGES[type(model.task)].keep(model.task, outputs)
        return model.fused_score(encoded, view), model.task.likelihood.epds(view.outputs), kept

    scores, epds, kept = model.collect(encoded, measure)
    if model.calibration is None:
        return Scored(scores.numpy(), epds.numpy(), None, []), kept
    p_values, flagged = model.alarms(scores, rate)
    top = scores.argsort(descending=True, stable=True)[: min(N_EXAMPLES, int(flagged.sum()))]
    reasons = model.reasons(encoded, scores, torch.zeros_like(flagged).index_fill(0, top, True))
    examples = [
        Example(float(p_values[row]), reasons[row], *_identify(X, encoded, row))
        for row in top.tolist()
    ]
    return Scored(scores.numpy(), epds.numpy(), flagged.numpy(), examples), kept


def _identify(X: Any, encoded: Encoded, row: int) -> tuple[str, NDArray[np.uint8] | None]:
    """What the user calls an input, and if it is an image, how the network sees it."""
    if isinstance(encoded, EncodedImages):
        return encoded.images.name(row), as_bytes(encoded.pictures([row]))[0]
    if isinstance(X, pd.DataFrame):
        return f"{X.index.name or 'row'} {X.index[row]}", None
    return f"row {row}", None


def _coverage(judge: Judge, calibration: Calibration, level: float) -> dict[str, float]:
    threshold = calibration.threshold(level)
    covered = judge.conformity <= threshold
    return {"coverage": float(covered.double().mean()), **judge.size(threshold)}


def _coverage_curve(judge: Judge, calibration: Calibration) -> dict[float, float]:
    n_rows = len(calibration.conformity)
    return {
        level: float((judge.conformity <= calibration.threshold(level)).double().mean())
        for level in (np.arange(50, 100) / 100).tolist()
        if level <= n_rows / (n_rows + 1)
    }


def _detection(inliers: Scored, outliers: Scored) -> dict[str, float]:
    pair = inliers.scores, outliers.scores
    figures = {} if outliers.flagged is None else {"detected": float(outliers.flagged.mean())}
    return figures | {
        "auroc": metrics.auroc(*pair),
        "epds_auroc": metrics.auroc(inliers.epds, outliers.epds),
        "fpr95_outliers_positive": metrics.fpr_at_95_tpr(*pair, positive="outliers"),
        "fpr95_inliers_positive": metrics.fpr_at_95_tpr(*pair, positive="inliers"),
    }


def _all_detection(inliers: Scored, outliers: dict[str, Scored]) -> dict[str, float]:
    """The mean over the sets, and if there are several, each one's figures under its name."""
    by_set = pd.DataFrame([_detection(inliers, scored) for scored in outliers.values()])
    figures = {str(key): float(mean) for key, mean in by_set.mean().items()}
    if len(outliers) > 1:
        for number, name in enumerate(outliers):
            suffix = re.sub(r"\W+", "_", name.lower()).strip("_")
            while not suffix or f"auroc_{suffix}" in figures:
                suffix = f"{suffix}_{number + 1}".lstrip("_")
            figures |= {f"{key}_{suffix}": float(by_set.at[number, key]) for key in by_set}
    return figures


def _facts(estimator: EnsembleEstimator) -> dict[str, Any]:
    model = estimator._model
    return {
        "input": model.modality.name,
        "task": model.task.name,
        "target": estimator.target_name_,
        "method": model.method.name,
        "members": model.plan.n_members,
        **{f"{part}_rows": count for part, count in model.row_counts.items()},
    }
