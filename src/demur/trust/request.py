"""What the user asks of `assess`, as thresholds from the calibration."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.stats import binom
from torch import Tensor

from demur.errors import InputError
from demur.notices import warn
from demur.settings import check_range
from demur.tasks.target import Target, check_applies
from demur.trust.calibration import Calibration
from demur.trust.conformal import Scale
from demur.trust.decisions import least_confidence, rows_needed
from demur.wording import listed

USUAL_COVERAGE = 0.9
REFUTED = 0.01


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
    false_alarm_rate: float = 0.05,
    coverage: float = USUAL_COVERAGE,
    *,
    per_class: bool = False,
    max_error: float | None = None,
    quantiles: Sequence[float] = (),
    probabilities: bool = False,
) -> Request:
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
        threshold = calibration.conformity.threshold(coverage)
    scores = calibration.scores
    rate = scores.checked_rate(false_alarm_rate)
    bar = None if max_error is None else _least_confidence(calibration, scores, rate, max_error)
    positions = zip(quantiles, quantile_positions(calibration, quantiles), strict=True)
    return Request(
        scores, rate, threshold, bar, {f"quantile_{q:g}": at for q, at in positions}, probabilities
    )


def _class_thresholds(target: Any, calibration: Calibration, coverage: float) -> Tensor:
    scales = (calibration.class_conformity(code) for code in range(len(target.labels)))
    thresholds = np.array([scale.bound(coverage) for scale in scales])
    if len(rare := target.labels[np.isinf(thresholds)]):
        unit = "rows" if calibration.alarms.dependence.groups is None else "groups"
        warn(
            f"A coverage of {coverage:g} needs {math.ceil(coverage / (1 - coverage) - 1e-9)} "
            f"calibration {unit} of each class. These have fewer, and so are in every label set: "
            f"{listed(rare.tolist())}. Call calibrate(X, y) with more of them."
        )
    return torch.from_numpy(thresholds)


def _least_confidence(
    calibration: Calibration, scores: Scale, rate: float, max_error: float
) -> float:
    check_range("max_error", max_error, 0, 1, ends="()")
    confidence = calibration.column("confidence", "max_error")
    wrong = calibration.rows["wrong"]
    # Flagged rows are never decided, so the bound is on the others.
    passed = scores.p_values(calibration.rows["decision_score"]) > rate
    effect = calibration.design_effect(wrong)
    bar = least_confidence(confidence[passed], wrong[passed], max_error, effect)
    # After a change, the many older rows would vouch for what the recent ones refute.
    lately = slice(-len(calibration.recent(wrong)), None)
    confidence = confidence[lately][passed[lately]]
    wrong = wrong[lately][passed[lately]]
    errors = wrong[confidence >= bar]
    if calibration.trackers and binom.sf(int(errors.sum()) - 1, len(errors), max_error) < REFUTED:
        bar = max(bar, least_confidence(confidence, wrong, max_error, effect))
    if math.isinf(bar):
        warn(
            f"No row is decided: the {int(passed.sum()):,} unflagged calibration rows do not prove "
            f"an error of {max_error:g}. That takes {rows_needed(max_error) * effect:,.0f} "
            "confident ones with no error, or more with a few. Allow more errors, or calibrate on "
            "more rows."
        )
    return bar


def quantile_positions(
    calibration: Calibration, quantiles: Sequence[float]
) -> list[tuple[float, int]]:
    """Each errs outwards: at least q of new targets are at or below an upper quantile, and at
    least 1 − q at or above a lower one."""
    positions = []
    for quantile in quantiles:
        check_range("Each quantile", quantile, 0, 1, ends="()")
        side = 1 if quantile >= 0.5 else -1
        seen = calibration.column("position_above" if side > 0 else "position_below", "A quantile")
        share = max(quantile, 1 - quantile)
        needed = math.ceil(share / (1 - share) - 1e-9)
        scale = calibration.scale_of(side * calibration.recent(seen, needed))
        if math.isinf(position := scale.bound(share)):
            unit = "groups" if scale.n_groups else "rows"
            raise InputError(
                f"The quantile {quantile:g} needs {needed} {unit} to calibrate on, and this model "
                f"has {scale.n_groups or len(scale.edges)}. Ask for less, or calibrate on more."
            )
        positions.append((side * position, side))
    return positions
