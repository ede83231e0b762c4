"""How well a fitted model does on data that it has not seen."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.analysis.anomaly_maps import AnomalyMaps, check_has_maps
from demur.analysis.forecasts import forecasts_of, scaled_errors
from demur.analysis.importance import Importance
from demur.analysis.masks import masks_for
from demur.analysis.outcomes import condensed, mean_size, outcomes
from demur.analysis.overlays import SMALL_SIDE, overlay
from demur.analysis.pixel_auroc import pixel_auroc
from demur.analysis.slices import COLUMNS, coverage_by, periods
from demur.columns.index import has_column
from demur.columns.notation import Notation
from demur.data.structure import (
    Coded,
    Grouping,
    Timeline,
    named_frame,
    read_fact,
)
from demur.encoding.encoder import Chunk, Encoded
from demur.encoding.images.listing import images_of
from demur.errors import InputError
from demur.estimators.base import Estimator, assessor_of, rate_for
from demur.likelihood.base import Likelihood
from demur.notices import warn
from demur.tasks.conformity import Conformity
from demur.tasks.joint_intervals import JointIntervals
from demur.tasks.prediction import Prediction
from demur.tasks.target import Target, check_applies, labels_of
from demur.torch_settings import in_standard_torch
from demur.trust import metrics
from demur.trust.assessor import Assessor
from demur.trust.calibration import SCORE
from demur.trust.horizons import history_of, rolled
from demur.trust.overlap import training_rows_among
from demur.trust.request import Request

N_EXAMPLES = 12


class Example(NamedTuple):
    """A flagged input."""

    p_value: float
    reason: str
    place: str
    name: str
    """Its ID or its file, which may tell whose it is."""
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
    task: str
    history: dict[str, Any] | None
    inliers: Scored
    outliers: dict[str, Scored]
    rows: pd.DataFrame | None = None
    reliability: pd.DataFrame | None = None
    coverage_curve: dict[float, float] = field(default_factory=dict)
    confusion: pd.DataFrame | None = None
    slices: pd.DataFrame | None = None
    """The `coverage` of each class, group, period, series or horizon, and if it is `far_off`."""
    forecasts: pd.DataFrame | None = None
    """For series: each row's forecast and interval, beside its target and the naive forecasts."""
    _importance: Importance | None = None

    @property
    def importance(self) -> pd.DataFrame | None:
        """The `rise` in the loss when each column of a table is shuffled, largest first."""
        return self._importance and self._importance.table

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


@in_standard_torch
def evaluate(
    model: Estimator,
    X: Any,
    y: Any = None,
    *,
    outliers: Any = None,
    masks: Any = None,
    false_alarm_rate: float | None = None,
    coverage: float = 0.9,
    per_class: bool = False,
    max_error: float | None = None,
    groups: Any = None,
    time: Any = None,
) -> Evaluation:
    """Measure a model's predictions, its promises and its alarms. Shares are fractions.

    Args:
        model: A fitted estimator.
        X: Ordinary inputs that took no part in the fit.
        y: Their targets. Without them, only the alarms are measured. A model of series takes
            them in after each run of as many periods as it forecasts ahead.
        outliers: Inputs that should be flagged, or a dict from names to several such sets.
        masks: For a detector of defects, which pixels of the outliers are faulty: a folder of
            masks named like them, or masks in the same form as `outliers`.
        false_alarm_rate, coverage, per_class, max_error: As for `assess`.
        groups, time: An array or a column of X, by which to break the coverage down. By default
            they are the fit's, or for `time` a column of dates.

    Examples:
        >>> import demur
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> model = demur.EnsembleRegressor(max_steps=50, random_state=0).fit(X[:300], y[:300])
        >>> evaluation = demur.evaluate(model, X[300:], y[300:])
        >>> evaluation["rmse"] < evaluation["baseline_rmse"]
        True
    """
    fitted = assessor_of(model)
    X, y = fitted.with_own_targets(X, y)
    check_applies(fitted.target, y=y is not None)
    false_alarm_rate = rate_for(model, false_alarm_rate)
    request = None
    if fitted.calibration is None:
        warn("This model has no calibration rows, so coverage and alarms are not measured.")
    else:
        request = fitted.request(
            false_alarm_rate, coverage, per_class=per_class, max_error=max_error
        )
    sets = named_sets(outliers)
    if masks is not None:
        check_has_maps(fitted, "A pixel AUROC")
        masks = masks_for({name: images_of(inputs) for name, inputs in sets.items()}, masks)
    encoded = fitted.encode(X)
    targets = None if y is None else fitted.read_targets(y, len(encoded))
    if targets is not None and history_of(fitted) is not None:
        outcomes_known = torch.from_numpy(np.flatnonzero(targets[1]))
        y_coded = cast(Target, fitted.target).encode(targets[0])
        encoded = rolled(fitted, encoded, outcomes_known, y_coded)[1]
    if found_again := training_rows_among(fitted.seen, encoded, torch.arange(len(encoded))):
        warn(f"{found_again} The figures are for those, and new ones will do worse.")
    inliers, prediction, marked = _score(fitted, encoded, request)
    breakdowns = _breakdowns(fitted, X, len(encoded), groups=groups, time=time)
    own = breakdowns.get(fitted.structure.kind)
    facts = {"structure": fitted.structure.kind, "per_class": per_class, **fitted.predictor.facts}
    names = facts["targets"] = () if fitted.target is None else fitted.target.names
    figures: dict[str, float] = {"rows": len(encoded)}
    details: dict[str, Any] = {}

    if targets is not None:
        y, present = targets
        if not present.all():
            warn(f"{(~present).sum():,} row(s) have no target, and count only for the alarms.")
        y, present = _answered(y, present, prediction)
        labelled = torch.from_numpy(np.flatnonzero(present))
        prediction = prediction.take(labelled)
        found = outcomes(fitted, prediction, y)
        figures |= {"labelled_rows": len(y), **found.figures}
        figures["temperature"] = prediction.temperature
        details["rows"] = found.rows.assign(ood_score=inliers.scores[present])
        details["reliability"] = found.reliability
        details["confusion"] = found.confusion
        details["_importance"] = Importance.of(fitted, encoded, labelled, found.y)
        if request is not None:
            covered = cast(Conformity, fitted.conformity).covers(
                prediction, found.y, request.threshold
            )
            scores = torch.from_numpy(inliers.scores[present])
            results = fitted.results(prediction, scores, request, marked[labelled])
            figures |= {"asked_coverage": coverage, "coverage": _share(covered)}
            figures |= mean_size(results, names)
            if isinstance(fitted.conformity, JointIntervals):
                marginals = fitted.conformity.marginals(prediction, found.y)
                for name, (part, predicted, true) in zip(names, marginals, strict=True):
                    figures[f"coverage_{name}"] = _share(
                        part.covers(predicted, true, request.threshold)
                    )
            details["slices"] = _slices(fitted, y, found.y, breakdowns, present, covered, coverage)
            if history_of(fitted) is not None:
                forecasts = details["forecasts"] = forecasts_of(
                    fitted, encoded, labelled, y, results
                )
                figures |= scaled_errors(forecasts)
                own_slices = (
                    coverage_by(by, forecasts[by], covered.numpy(), coverage).sort_values(
                        "coverage"
                    )
                    for by in ("series", "horizon")
                )
                details["slices"] = pd.concat([*own_slices, details["slices"]], ignore_index=True)
            for by, part in details["slices"].groupby("by", sort=False):
                figures[f"worst_{by}_coverage"] = float(part["coverage"].min())
            if max_error is not None:
                figures |= _decisions(results["decided"].numpy(), found.rows["loss"], max_error)
            details["coverage_curve"] = _coverage_curve(fitted, prediction, found.y, per_class)
            facts["effective_labelled_rows"] = _effective_sizes(
                fitted, ~covered, own, present, coverage
            )

    if inliers.flagged is not None:
        figures["asked_false_alarm_rate"] = false_alarm_rate
        figures["false_alarm_rate"] = float(inliers.flagged.mean())
        flagged = torch.from_numpy(inliers.flagged)
        facts["effective_rows"] = _effective_sizes(
            fitted, flagged, own, slice(None), 1 - false_alarm_rate, SCORE
        )

    strange = {}
    masked = {}
    for name, inputs in sets.items():
        encoded_set = fitted.encode(inputs)
        strange[name] = _score(fitted, encoded_set, request)[0]
        if masks is not None:
            masked[name] = encoded_set
    figures |= _all_detection(inliers, strange)
    if masks is not None:
        figures["pixel_auroc"] = pixel_auroc(fitted, encoded, masked, masks)
    history = facts.pop("history", None)
    facts |= {"input": fitted.encoder.kind, "noun": fitted.encoder.noun, "task": fitted.task}
    facts |= {f"{part}_rows": count for part, count in fitted.record.row_counts.items()}
    facts["cross_validated"] = bool(fitted.calibration and fitted.calibration.is_cross_validated)
    facts["target"] = model.target_name_
    return Evaluation(figures, facts, fitted.task, history, inliers, strange, **details)


def named_sets(outliers: Any) -> dict[str, Any]:
    if isinstance(outliers, Mapping):
        return {str(name): inputs for name, inputs in outliers.items()}
    return {} if outliers is None else {"outliers": outliers}


def _answered(
    y: NDArray[Any], present: NDArray[np.bool_], prediction: Prediction
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """The targets that are `present`, without those of rows that have no prediction."""
    is_answered = prediction.is_answered.numpy()
    if not is_answered[present].any():
        raise InputError("No row with a target has a prediction. `assess` says why.")
    if not is_answered.all():
        warn(f"{(~is_answered).sum():,} row(s) have no prediction, and count only for the alarms.")
    return y[is_answered[present]], present & is_answered


def _score(
    model: Assessor, encoded: Encoded, request: Request | None
) -> tuple[Scored, Prediction, Tensor]:
    """One pass through the predictor. The last are the rows that a fault of the batch concerns."""
    temperature = 1.0

    def measure(chunk: Chunk) -> tuple[Tensor, ...]:
        nonlocal temperature
        prediction, scores = model.score(chunk)
        parts = (scores, *prediction.summary)
        temperature = prediction.temperature
        if (members := prediction.members) is None:
            return parts
        likelihood = cast(Likelihood, model.predictor.likelihood)
        outputs = condensed(likelihood, members.nan_to_num(0, 0, 0))
        return *parts, likelihood.epds(members), outputs.transpose(0, 1)

    scores, *summary = encoded.collect(measure)
    epds = members = None
    if "members" in model.predictor.offers:
        members = summary.pop().transpose(0, 1)
        # Those of series predict only what a linear forecast leaves.
        members = members if history_of(model) is None else None
        epds = summary.pop().numpy()
        # Beside patches, the whole image's members count for next to nothing.
        epds = epds if encoded.patches is None else None
    prediction = Prediction.of_summary(summary, members=members, temperature=temperature)
    marks = model.with_doubts(model.marks(encoded, prediction), encoded, prediction)
    marked = torch.from_numpy(marks != "")
    if request is None:
        return Scored(scores.numpy(), epds, None, []), prediction, marked
    results = model.results(prediction, scores, request, marked)
    p_values = results["ood_p_value"]
    flagged = results["is_ood"]
    ranked = scores.argsort(descending=True, stable=True)
    top = ranked[flagged[ranked]][:N_EXAMPLES]
    wanted = torch.zeros_like(flagged).index_fill(0, top, True)
    reasons = model.reasons(encoded, scores, wanted, marks, request.false_alarm_rate)
    examples = [Example(float(p_values[i]), reasons[i], *encoded.identify(i)) for i in top.tolist()]
    if (maps := AnomalyMaps.of(model, encoded)) is not None:
        for place, row in enumerate(top.tolist()):
            if (drawn := overlay(maps, row, SMALL_SIDE)) is not None:
                examples[place] = examples[place]._replace(image=drawn)
    return Scored(scores.numpy(), epds, flagged.numpy(), examples), prediction, marked


def _share(mask: Tensor) -> float:
    return float(mask.double().mean())


def _breakdowns(model: Assessor, X: Any, n_rows: int, groups: Any, time: Any) -> dict[str, Coded]:
    """The rows' groups and times, where they are known."""
    dates = model.encoder.schema.dates if model.encoder.schema else []
    found = {}
    for kind, given in {"groups": groups, "time": time}.items():
        is_own = kind == model.structure.kind
        try:
            if is_own:
                found[kind] = model.structure.find(X, n_rows, **{kind: given})
            elif given is not None:
                found[kind] = _coded(X, n_rows, kind, given)
            elif kind == "time" and dates and has_column(X, dates[0]):
                found[kind] = _coded(X, n_rows, kind, dates[0])
        except InputError as error:
            if given is not None:
                raise
            if is_own:
                warn(f"The coverage is not broken down by {kind}. {error}")
    return {kind: coded for kind, coded in found.items() if coded is not None}


def _coded(X: Any, n_rows: int, kind: str, given: Any) -> Coded:
    fact = read_fact(named_frame(X), given, kind, n_rows)
    if kind == "groups":
        return Grouping(fact.column).read(fact)
    return Timeline.fit(fact, Notation()).read(fact)


def _slices(
    model: Assessor,
    y: Any,
    codes: Tensor,
    breakdowns: dict[str, Coded],
    present: Any,
    covered: Tensor,
    asked: float,
) -> pd.DataFrame:
    names: dict[str, Any] = {}
    if (labels := labels_of(model.target)) is not None:
        names["class"] = np.where(codes >= 0, labels[codes.numpy()].astype(str), y.astype(str))
    if groups := breakdowns.get("groups"):
        names["group"] = np.array([groups.name(code) for code in groups.codes[present]])
    if times := breakdowns.get("time"):
        names["period"] = periods(times._replace(codes=times.codes[present]))
    tables = [coverage_by(by, own, covered.numpy(), asked) for by, own in names.items()]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=COLUMNS)


def _decisions(decided: NDArray[np.bool_], wrong: pd.Series, max_error: float) -> dict[str, float]:
    error = float(wrong[decided].mean()) if decided.any() else 0.0
    return {"asked_max_error": max_error, "decided": float(decided.mean()), "decided_error": error}


def _effective_sizes(
    model: Assessor, failed: Tensor, own: Coded | None, rows: Any, *quantile: Any
) -> tuple[float, float]:
    """`own` are the groups or the times that the model was fitted with."""
    if own is None:
        return model.calibrated().effective_sizes(failed, None, *quantile)
    codes, order = torch.from_numpy(own.codes[rows]).sort(stable=True)
    groups = codes if model.structure.groups else None
    return model.calibrated().effective_sizes(failed[order], groups, *quantile)


def _coverage_curve(
    model: Assessor, prediction: Prediction, y: Tensor, per_class: bool
) -> dict[float, float]:
    calibration = model.calibrated()
    scale = calibration.conformity
    by_class = []
    if per_class and (labels := labels_of(model.target)) is not None:
        by_class = [calibration.class_conformity(code) for code in range(len(labels))]
    curve = {}
    for level in (n / 100 for n in range(50, 100) if n / 100 <= 1 - scale.smallest):
        threshold: Any = scale.bound(level)
        if by_class:
            threshold = torch.tensor([own.bound(level) for own in by_class])
        curve[level] = _share(cast(Conformity, model.conformity).covers(prediction, y, threshold))
    return curve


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
