"""How well a fitted model does on data that it has not seen."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.encoding.encoder import Chunk, Encoded
from demur.errors import warn
from demur.estimators.base import Estimator, assessor_of
from demur.tasks import Prediction, Task
from demur.tasks.targets import read_targets
from demur.trust import metrics
from demur.trust.assessor import Assessor, Request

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
    epds: NDArray[np.float64] | None
    flagged: NDArray[np.bool_] | None
    examples: list[Example]


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Mapping[str, float]):
    """A flat mapping of figures, as in `evaluation["rmse"]`, and what plots and reports draw on."""

    figures: dict[str, float]
    facts: dict[str, Any]
    task: Task
    history: dict[str, Any] | None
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
    model: Estimator,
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
    fitted, request = assessor_of(model), None
    if fitted.alarms is None:
        warn("This model has no calibration rows, so coverage and alarms are not measured.")
    else:
        request = fitted.request(false_alarm_rate, coverage)
    encoded = fitted.encode(X)
    targets = None if y is None else read_targets(y, len(encoded))
    inliers, prediction = _score(fitted, encoded, request)

    figures: dict[str, float] = {"rows": len(encoded)}
    details: dict[str, Any] = {}
    if targets is not None:
        y, present = targets
        if not present.all():
            warn(f"{(~present).sum():,} row(s) have no target, and count only for the alarms.")
        prediction = prediction.take(torch.from_numpy(present))
        outcomes, codes = fitted.task.outcomes(prediction, y)
        figures |= {"labelled_rows": len(y), **outcomes.figures}
        figures["temperature"] = prediction.temperature
        rows = outcomes.rows.assign(ood_score=inliers.scores[present])
        details = {"rows": rows, "reliability": outcomes.reliability}
        if request is not None:
            conformity = fitted.task.conformity(prediction, codes)
            figures["asked_coverage"] = coverage
            figures["coverage"] = _share(conformity <= request.threshold)
            figures |= fitted.task.size(fitted.task.results(prediction, request.threshold))
            details["coverage_curve"] = _coverage_curve(fitted, conformity)
    if inliers.flagged is not None:
        figures["asked_false_alarm_rate"] = false_alarm_rate
        figures["false_alarm_rate"] = float(inliers.flagged.mean())

    sets = named_sets(outliers)
    strange = {name: _score(fitted, fitted.encode(sets[name]), request)[0] for name in sets}
    figures |= _all_detection(inliers, strange)
    encoder, task, facts = fitted.encoder, fitted.task, fitted.predictor.facts
    history = facts.pop("history", None)
    facts |= {"input": encoder.kind, "noun": encoder.noun, "task": task.name}
    facts |= {f"{part}_rows": count for part, count in fitted.record.row_counts.items()}
    facts["target"] = model.target_name_
    return Evaluation(figures, facts, task, history, inliers, strange, **details)


def named_sets(outliers: Any) -> dict[str, Any]:
    if isinstance(outliers, Mapping):
        return {str(name): inputs for name, inputs in outliers.items()}
    return {} if outliers is None else {"outliers": outliers}


def _score(model: Assessor, encoded: Encoded, request: Request | None) -> tuple[Scored, Prediction]:
    """One pass through the predictor."""
    temperature = 1.0

    def measure(chunk: Chunk) -> tuple[Tensor, ...]:
        nonlocal temperature
        prediction, scores = model.score(chunk)
        parts, temperature = (scores, *prediction.summary), prediction.temperature
        if (members := prediction.members) is None:
            return parts
        condensed = model.task.condense(members.nan_to_num(0, 0, 0)).transpose(0, 1)
        return *parts, model.task.likelihood.epds(members), condensed

    scores, value, aleatoric, epistemic, *more = encoded.collect(measure)
    epds, members = (more[0].numpy(), more[1].transpose(0, 1)) if more else (None, None)
    prediction = Prediction(value, aleatoric, epistemic, members=members, temperature=temperature)
    if request is None:
        return Scored(scores.numpy(), epds, None, []), prediction
    results = model.results(prediction, scores, request)
    p_values, flagged = results["ood_p_value"], results["is_ood"]
    top = scores.argsort(descending=True, stable=True)[: min(N_EXAMPLES, int(flagged.sum()))]
    reasons = model.reasons(encoded, scores, torch.zeros_like(flagged).index_fill(0, top, True))
    examples = [Example(float(p_values[i]), reasons[i], *encoded.identify(i)) for i in top.tolist()]
    return Scored(scores.numpy(), epds, flagged.numpy(), examples), prediction


def _share(mask: Tensor) -> float:
    return float(mask.double().mean())


def _coverage_curve(model: Assessor, conformity: Tensor) -> dict[float, float]:
    n_rows = len((coverage := model.calibrated()[1]).conformity)
    levels = [level / 100 for level in range(50, 100) if level / 100 <= n_rows / (n_rows + 1)]
    return {level: _share(conformity <= coverage.threshold(level)) for level in levels}


def _detection(inliers: Scored, outliers: Scored) -> dict[str, float]:
    pair = inliers.scores, outliers.scores
    figures = {} if outliers.flagged is None else {"detected": float(outliers.flagged.mean())}
    figures["auroc"] = metrics.auroc(*pair)
    if inliers.epds is not None and outliers.epds is not None:
        figures["epds_auroc"] = metrics.auroc(inliers.epds, outliers.epds)
    return figures | {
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
