"""Following a batch of outcomes. The old assessor is left as it is."""

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from demur.data.structure import Dependence
from demur.errors import InputError
from demur.notices import silenced, warn
from demur.randomness import derive_seed, seeded
from demur.tasks import TASKS
from demur.tasks.intervals import Intervals
from demur.tasks.joint_intervals import JointIntervals
from demur.tasks.prediction import Prediction
from demur.tasks.quantities import about_target
from demur.tasks.quantity import Quantity
from demur.tasks.target import Target
from demur.trust import records, strays
from demur.trust.assessor import Assessor
from demur.trust.batch import Batch, repeats
from demur.trust.calibration import CONFORMITY, GROUP, SCORE, weight_of
from demur.trust.conformal import Columns
from demur.trust.feedback import Bias
from demur.trust.horizons import has_past, is_held
from demur.trust.renewal import Scored, figures_of, score_held_out
from demur.trust.streams import Stream

MIN_BEYOND = 3
"""So many outcomes beyond a bound that was only guessed are no slip."""


class Followed(NamedTuple):
    model: Assessor
    is_new: Tensor
    """For each row as it was given: whether its outcome counted now."""
    is_far: Tensor
    """Likewise: whether it is far out, and so may be a slip."""


def followed(
    model: Assessor, batch: Batch, *, accepts_change: bool, has_guessed_bounds: bool
) -> Followed:
    """The rows are judged as `assess` judged them, and only then is anything corrected."""
    old = model.calibrated()
    is_known_input, is_known_outcome, receipts = repeats(batch, old.receipts)
    held = is_held(model, batch.encoded, batch.held_out.labelled, batch.held_out.y)
    is_known_input = is_known_input | held
    is_known_outcome = is_known_outcome | held
    is_outcome = batch.held_out.labelled & ~is_known_outcome & (model.target is not None)
    is_wanted = is_outcome | ~is_known_input
    if n_repeats := int((~is_wanted).sum()):
        warn(
            f"{n_repeats:,} of these {len(is_wanted):,} rows were given to update before, and "
            "count once. If they are new, tell them apart by their time or an ID."
        )
    is_new = torch.zeros_like(is_wanted)
    is_far = torch.zeros_like(is_wanted)
    if not len(rows := _in_order(batch, is_wanted & batch.counts & has_past(batch.encoded))):
        return Followed(model, is_new, is_far)

    scored = score_held_out(model, batch.encoded, batch.held_out.take(rows, is_outcome))
    outcome_rows = scored.rows[scored.labelled]
    times = np.empty(0) if batch.times is None else batch.times[outcome_rows.numpy()]
    is_late = receipts.are_late(times) and not accepts_change
    if is_late:
        warn(
            "These outcomes are older than those that were followed last. Their misses count, but "
            f"the model does not go back to them. If it should, {strays.OVERRIDE}."
        )
    else:
        receipts = replace(receipts, times=receipts.times_after(times))
    if len(outcome_rows):
        model, far = _after_outcomes(model, batch, scored, accepts_change, is_late)
        model = _after_bounds(model, has_guessed_bounds)
        is_new[outcome_rows] = True
        is_far[outcome_rows] = far

    alarms = Stream(scored.scores, scored.dependence.groups, scored.dependence.weights)
    alarms = alarms.take(~is_known_input[scored.rows])
    ceiling = strays.GROWTH * strays.largest_ordinary(old.known_scores, alarms.scores)
    calibration = model.calibrated().after_scores(alarms, ceiling, is_late)
    calibration = replace(calibration, receipts=receipts)
    return Followed(replace(model, calibration=calibration), is_new, is_far)


def _in_order(batch: Batch, is_wanted: Tensor) -> Tensor:
    """Rows of one time are put in an order of their own, so that the given one changes nothing."""
    rows = is_wanted.nonzero()[:, 0]
    if batch.times is None:
        return rows
    return rows[batch.hashes[rows.numpy()].argsort(kind="stable")]


def _after_outcomes(
    model: Assessor, batch: Batch, scored: Scored, accepts_change: bool, is_late: bool
) -> tuple[Assessor, Tensor]:
    """The model, and which outcomes are far out."""
    old = model.calibrated()
    target = cast(Target, model.target)
    seed = derive_seed(model.record.seed, old.n_outcomes)
    # What calibration says of targets beyond the bounds need not hold here.
    with silenced():
        columns = figures_of(model, batch.encoded, scored, seed)
    found = strays.no_strays(len(scored.y))
    y = scored.y
    if target.labels is not None:
        is_unknown = _unknown_labels(scored.y, accepts_change)
        # They are in no class that the model has, and are wrong whatever it answers.
        columns["label"] = scored.y.masked_fill(is_unknown, len(target.labels))
        is_learnable = ~is_unknown
    else:
        if not accepts_change:
            found, columns = _with_strays(model, scored, columns)
            y, columns = _with_errors_limited(model, scored, columns, found.is_far)
        _report_beyond(target, columns)
        is_learnable = ~found.is_far

    p_values = old.scores.p_values(columns[SCORE])
    dependence = _dependence(model, scored)
    columns = records.of_outcomes(columns, p_values, model.confidences, dependence, seed)
    n_classes = 0 if target.labels is None else len(target.labels)
    calibration = old.after_outcomes(columns, n_classes, found.ceiling, is_late)
    model = replace(model, calibration=calibration)
    # A series' level follows its outcomes by itself.
    has_series = batch.encoded.baseline(scored.rows) is not None
    is_correctable = model.predictor.is_correctable and not (model.record.reweighted or has_series)
    if not is_correctable or is_late or not is_learnable.any():
        return model, found.is_far
    learnable = is_learnable.nonzero()[:, 0]
    bias = Bias.after(old.bias, target, scored.raw.take(learnable), y[learnable])
    correction = bias.correction(TASKS[model.task].corrector)
    calibration = replace(calibration, bias=bias)
    return replace(model, calibration=calibration, correction=correction), found.is_far


def _dependence(model: Assessor, scored: Scored) -> Dependence:
    """Of the outcomes, as far as the calibration rows have the like."""
    old = model.calibrated().rows
    own = scored.dependence.take(scored.labelled)
    return Dependence(
        groups=own.groups if GROUP in old else None,
        times=torch.arange(len(scored.y)),
        weights=own.weights if weight_of(CONFORMITY) in old else None,
    )


def _unknown_labels(y: Tensor, accepts_change: bool) -> Tensor:
    is_unknown = y < 0
    n_unknown = int(is_unknown.sum())
    if n_unknown >= strays.FEW and n_unknown > len(y) / 2 and not accepts_change:
        raise InputError(
            f"{n_unknown:,} of these {len(y):,} labels were not seen in training. Nothing was "
            f"changed. Spell them as they were then. If they are right, fit again, or "
            f"{strays.OVERRIDE}."
        )
    return is_unknown


def _with_strays(
    model: Assessor, scored: Scored, columns: Columns
) -> tuple[strays.Strays, Columns]:
    intervals = cast(Intervals | JointIntervals, model.conformity)
    marginals = intervals.marginals(model.corrected(scored.raw), scored.y)
    each = []
    for name, marginal in zip(intervals.target.names or [None], marginals, strict=True):
        with about_target(name):
            each.append(_strays_of_one(model, scored, *marginal))
    is_far = torch.stack([found.is_far for found, _ in each]).any(0)
    ceiling = max(found.ceiling for found, _ in each)
    distance = torch.stack([distance for _, distance in each]).amax(0)
    # One that is far out may be a slip, and so says nothing of the bounds.
    columns = columns | {CONFORMITY: distance.where(is_far, columns[CONFORMITY])}
    if "position" in columns:
        columns["position"] = columns["position"].clamp(-ceiling, ceiling)
    return strays.Strays(is_far, ceiling), columns


def _strays_of_one(
    model: Assessor, scored: Scored, intervals: Intervals, prediction: Prediction, y: Tensor
) -> tuple[strays.Strays, Tensor]:
    """And each outcome's conformity, which is finite even beyond the bounds."""
    free = intervals.unbounded()
    with silenced():
        own = intervals.scores(prediction, y, seeded(0))[CONFORMITY]
    distance = own.where(own.isfinite(), free.scores(prediction, y, seeded(0))[CONFORMITY])
    # Its logarithm is rounded later, which must not make it infinite.
    distance = distance.nan_to_num(1e300).clamp_max(1e300)
    old = model.calibrated().rows[CONFORMITY]
    found = strays.find_strays(intervals, prediction, y, distance, old)
    if found.is_far.any():
        first = int(found.is_far.nonzero()[0])
        row = int(scored.rows[scored.labelled][first])
        value = free.target.in_units(y)[first]
        predicted = intervals.target.predicted(prediction)[first]
        warn(
            f"{int(found.is_far.sum()):,} outcome(s) are far out. Each counts as a miss, and moves "
            f"the model no more than other misses do. If they show a change, {strays.OVERRIDE}.",
            example=f"One is row {row}: {value:.4g}, where {predicted:.4g} was predicted.",
        )
    return found, distance


def _with_errors_limited(
    model: Assessor, scored: Scored, columns: Columns, is_far: Tensor
) -> tuple[Tensor, Columns]:
    """The targets for the correction. A vast error conforms if its interval is vast too."""
    losses = columns["loss"]
    old = model.calibrated().rows.get("loss", losses[:0])
    limit = strays.FAR * strays.largest_ordinary(old, losses[~is_far])
    predicted = model.corrected(scored.raw).value
    # The loss of several targets is their mean, and is standardised already.
    reach = limit / model.target.scale if isinstance(model.target, Quantity) else limit
    y = scored.y.clamp(predicted - reach, predicted + reach)
    return y, columns | {"loss": losses.clamp_max(limit)}


def _report_beyond(target: Target, columns: Columns) -> None:
    bounds = f" {tuple(target.bounds)}" if isinstance(target, Quantity) else ""
    if n_beyond := int(columns[CONFORMITY].isinf().sum()):
        warn(f"{n_beyond:,} target(s) are outside the model's bounds{bounds}, and count as missed.")


def _after_bounds(model: Assessor, has_guessed_bounds: bool) -> Assessor:
    """Without a bound that the fit guessed, once outcomes have refuted it."""
    calibration = model.calibrated()
    if not has_guessed_bounds or not isinstance(model.conformity, Intervals | JointIntervals):
        return model
    if not model.conformity.is_bounded or calibration.rows[CONFORMITY].isinf().sum() < MIN_BEYOND:
        return model
    warn(
        "No target was negative in training, but some are now, so intervals may be negative from "
        "here on. To keep the bound, fit with --bounds 0: (in Python: bounds=(0, None))."
    )
    free = model.conformity.unbounded()
    return replace(model, target=free.target, conformity=free, calibration=calibration.unbounded())
