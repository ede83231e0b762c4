"""What the user asks of `assess`, as thresholds from the calibration."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.stats import binom
from scipy.stats import t as student
from torch import Tensor

from demur.errors import InputError
from demur.limits import MIN_SHARE
from demur.notices import warn
from demur.settings import check_range
from demur.tasks.target import Target, check_applies
from demur.trust.calibration import CONFORMITY, GROUP, Calibration, weight_of
from demur.trust.conformal import Columns, Scale, needed_for
from demur.trust.decisions import (
    Decided,
    least_confidence,
    least_confidence_by_class,
    rows_needed,
    weighting_effect,
)
from demur.trust.records import candidate_bars
from demur.wording import listed

USUAL_RATE = 0.05
USUAL_COVERAGE = 0.9
REFUTED = 0.01
MIN_GROUPS = 2


@dataclass(frozen=True)
class Request:
    scores: Scale
    false_alarm_rate: float
    threshold: float | Tensor
    """On the conformity; with `per_class`, one for each class."""
    least_confidence: float | None
    quantiles: dict[str, tuple[float, int]]
    """Each one's column, and its position and side."""
    probabilities: bool


def make_request(
    target: Target | None,
    calibration: Calibration,
    confidences: Tensor | None,
    false_alarm_rate: float = USUAL_RATE,
    coverage: float = USUAL_COVERAGE,
    *,
    per_class: bool = False,
    max_error: float | None = None,
    quantiles: Sequence[float] = (),
    probabilities: bool = False,
) -> Request:
    """`confidences` are those of the `Assessor`."""
    check_applies(
        target,
        coverage=coverage != USUAL_COVERAGE,
        per_class=per_class,
        max_error=max_error is not None,
        quantiles=len(quantiles),
        probabilities=probabilities,
    )
    if None in (false_alarm_rate, coverage, *quantiles):
        raise InputError("A rate, a coverage or a quantile must be a number in (0, 1), not None.")
    check_range("coverage", coverage, 0, 1, ends="()")
    threshold: float | Tensor = 0.0
    if per_class:
        threshold = _class_thresholds(target, calibration, coverage)
    elif target is not None:
        threshold = _threshold(calibration, coverage)
    scores = calibration.scores
    rate = scores.checked_rate(false_alarm_rate)
    bar = None
    check_range("max_error", max_error, MIN_SHARE, 1)
    if max_error is not None and isinstance(threshold, Tensor):
        bar = _least_confidence_by_class(calibration, threshold, rate, max_error)
    elif max_error is not None:
        bar = _least_confidence(calibration, confidences, rate, max_error)
    positions = zip(quantiles, quantile_positions(calibration, quantiles), strict=True)
    return Request(
        scores, rate, threshold, bar, {f"quantile_{q:g}": at for q, at in positions}, probabilities
    )


def _threshold(calibration: Calibration, coverage: float) -> float:
    scale = calibration.conformity
    if CONFORMITY in calibration.trackers:
        _refuse_if_ruled_out(calibration, coverage)
    has_enough = 1 - coverage + 1e-12 >= scale.smallest
    if has_enough or scale.n_groups < MIN_GROUPS or not scale.edges.isfinite().all():
        return scale.threshold(coverage)
    threshold = float(scale.edges[-1])
    if calibration.extrapolates:
        # A normal prediction bound for the worst row of a new group.
        worst = (
            pd.Series(calibration.rows[CONFORMITY].numpy())
            .groupby(calibration.rows[GROUP].numpy())
            .max()
        )
        reach = student.ppf(coverage, len(worst) - 1) * (1 + 1 / len(worst)) ** 0.5
        threshold = max(threshold, worst.mean() + reach * worst.std())
    warn(
        f"{scale.described} are too few for an exact coverage of {coverage:g}, which needs "
        f"{needed_for(coverage)}. All of their rows are covered, which promises "
        f"{1 - scale.smallest:.3g}, and the rest is estimated from how the groups differ."
    )
    return threshold + scale.tolerance


def _refuse_if_ruled_out(calibration: Calibration, coverage: float) -> None:
    scale = calibration.conformity
    if scale.edges.isfinite().all() or math.isfinite(scale.bound(coverage)):
        return
    most = 1 - float(scale.levels[int(scale.edges.isfinite().sum())])
    raise InputError(
        "Too many outcomes have had a class that training never saw, or a target outside the "
        f"bounds, so the largest coverage possible is {math.floor(1e4 * most + 1e-6) / 1e4:g}. Ask "
        "for less, or fit again with those classes, or with other bounds."
    )


def _class_thresholds(target: Any, calibration: Calibration, coverage: float) -> Tensor:
    scales = (calibration.class_conformity(code) for code in range(len(target.labels)))
    thresholds = np.array([scale.bound(coverage) for scale in scales])
    if len(rare := target.labels[np.isinf(thresholds)]):
        unit = "rows" if calibration.alarms.dependence.groups is None else "groups"
        warn(
            f"A coverage of {coverage:g} needs {needed_for(coverage)} "
            f"calibration {unit} of each class. These have fewer, and so are in every label set: "
            f"{listed(rare.tolist())}. Call calibrate(X, y) with more of them."
        )
    return torch.from_numpy(thresholds)


def _least_confidence(
    calibration: Calibration, confidences: Tensor | None, rate: float, max_error: float
) -> float:
    confidence = calibration.column("confidence", "max_error")
    wrong = calibration.rows["wrong"]
    weights = calibration.rows.get(weight_of("wrong"))
    # Flagged rows are never decided, so the bound is on the others.
    passed = calibration.scores.p_values(calibration.rows["decision_score"]) > rate
    effect = max(calibration.design_effect(wrong), calibration.least_effects.get("wrong", 1.0))

    def bar_among(is_wanted: Tensor) -> float:
        rows = Decided(confidence[is_wanted], wrong[is_wanted])
        if weights is not None and weights[is_wanted].any():
            rows = rows._replace(weights=weights[is_wanted])
        others = rows.confidence if confidences is None else candidate_bars(confidences)
        return least_confidence(rows, others, max_error, effect)

    bar = bar_among(passed)
    # After a change, the many older rows would vouch for what the recent ones refute.
    lately = passed & (torch.arange(len(wrong)) >= len(wrong) - len(calibration.recent(wrong)))
    errors = wrong[lately & (confidence >= bar)]
    if calibration.trackers and binom.sf(int(errors.sum()) - 1, len(errors), max_error) < REFUTED:
        bar = max(bar, bar_among(lately))
    if math.isinf(bar):
        needed = rows_needed(max_error) * effect * weighting_effect(weights)
        warn(
            f"No row is decided: the {int(passed.sum()):,} unflagged calibration rows do not prove "
            f"an error of {max_error:g}. That takes {needed:,.0f} "
            "confident ones with no error, or more with a few. Allow more errors, or calibrate on "
            "more rows."
        )
    return bar


def _least_confidence_by_class(
    calibration: Calibration, thresholds: Tensor, rate: float, max_error: float
) -> float:
    highest_score = calibration.scores.bound(1 - rate)
    bar = least_confidence_by_class(calibration, thresholds, highest_score, max_error)
    if calibration.is_followed_in_full:
        recent = {name: calibration.recent(values) for name, values in calibration.rows.items()}
        if _refutes_for_a_class(recent, len(thresholds), bar, max_error):
            lately = replace(calibration, rows=recent)
            bar = max(bar, least_confidence_by_class(lately, thresholds, highest_score, max_error))
    if math.isinf(bar):
        counts = calibration.rows["label"].bincount(minlength=len(thresholds))
        rarest = int(counts[: len(thresholds)].min())
        warn(
            f"No row is decided: the calibration rows do not prove an error of {max_error:g} for "
            f"each class. That takes about {2 * rows_needed(max_error):,.0f} confident ones of "
            f"each with no error, and the rarest class has {rarest:,} in all. Allow more "
            "errors, or calibrate on more rows."
        )
    return bar


def _refutes_for_a_class(rows: Columns, n_classes: int, bar: float, max_error: float) -> bool:
    """Whether the rows that reach the `bar` are wrong too often in some class."""
    bar = max(bar, 0.5)
    probability = 1 - rows["class_conformity"]
    wrong, right = (
        rows["label"][among].bincount(minlength=n_classes)[:n_classes].numpy()
        for among in (probability <= 1 - bar, probability > bar)
    )
    return bool(binom.sf(wrong - 1, wrong + right, max_error).min() < REFUTED / n_classes)


def quantile_positions(
    calibration: Calibration, quantiles: Sequence[float]
) -> list[tuple[float, int]]:
    """Each errs outwards: at least q of new targets are at or below an upper quantile, and at
    least 1 − q at or above a lower one."""
    positions = []
    for quantile in quantiles:
        check_range("Each quantile", quantile, MIN_SHARE, 1)
        side = 1 if quantile >= 0.5 else -1
        name = "position_above" if side > 0 else "position_below"
        seen = calibration.column(name, "A quantile")
        share = max(quantile, 1 - quantile)
        needed = needed_for(share)
        recent = Scale.of(side * calibration.recent(seen, needed), calibration.tolerance)
        scale = recent
        if GROUP in calibration.rows or weight_of(name) in calibration.rows:
            # The recent rows may be of few groups, or lack their weights.
            scale = calibration.scale_of(side * seen, name)
        position = scale.bound(share)
        if calibration.is_followed_in_full:
            position = max(position, recent.bound(share))
        if math.isinf(position):
            raise InputError(
                f"The quantile {quantile:g} needs {needed} {scale.unit} to calibrate on, and this "
                f"model has {scale.worth}. Ask for less, or calibrate on more."
            )
        positions.append((side * position, side))
    return positions
