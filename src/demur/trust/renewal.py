"""Calibrating an assessor afresh. The old assessor is left as it is."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.data.structure import Dependence
from demur.encoding.encoder import Encoded
from demur.errors import InputError
from demur.notices import silenced, warn
from demur.randomness import seeded
from demur.tasks.prediction import Prediction
from demur.trust import records
from demur.trust.assessor import Assessor
from demur.trust.calibration import CONFORMITY, SCORE, Calibration, by_weight
from demur.trust.conformal import Alarms, Columns
from demur.trust.detector import UNREADABLE
from demur.trust.marks import views_of
from demur.trust.tallies import Tallies


class HeldOut(NamedTuple):
    """Rows of an `Encoded` that took no part in training."""

    rows: Tensor
    y: Tensor
    """Encoded, for the rows that are `labelled`. For novelty, all rows are, with zeros."""
    labelled: Tensor
    dependence: Dependence

    def weighted(self, weights: NDArray[np.float64]) -> "HeldOut":
        """Without the rows whose weight is zero."""
        counts = torch.from_numpy(weights > 0)
        dependence = self.dependence.take(counts)
        dependence = replace(dependence, weights=Dependence.of(None, None, weights[counts]).weights)
        y = self.y[counts[self.labelled]]
        return HeldOut(self.rows[counts], y, self.labelled[counts], dependence)

    def take(self, which: Tensor, keeps_target: Tensor) -> "HeldOut":
        """The rows at the positions `which`. The mask `keeps_target` is over all rows."""
        labelled = (self.labelled & keeps_target)[which]
        place_in_y = self.labelled.cumsum(0) - 1
        y = self.y[place_in_y[which[labelled]]]
        return HeldOut(self.rows[which], y, labelled, self.dependence.take(which))


class Scored(NamedTuple):
    """The readable rows, oldest first."""

    rows: Tensor
    scores: Tensor
    dependence: Dependence
    labelled: Tensor
    raw: Prediction
    y: Tensor


def score_held_out(model: Assessor, encoded: Encoded, held_out: HeldOut) -> Scored:
    prediction, scores = model.score_rows(encoded, held_out.rows, corrected=False)
    kept = (scores < UNREADABLE).nonzero()[:, 0]
    if len(kept) < len(scores):
        row = int(held_out.rows[scores >= UNREADABLE][0])
        fault = model.faults(encoded, torch.tensor([row]))[0]
        if not len(kept):
            raise InputError(f"None of these rows can be read in full. In the first, {fault}.")
        # They are flagged anyway, and would raise the threshold until nothing else is.
        warn(
            f"{len(scores) - len(kept):,} row(s) cannot be read in full, and were left out.",
            example=f"The first is row {row}: {fault}.",
        )
    if (times := held_out.dependence.times) is not None:
        kept = kept[times[kept].argsort(stable=True)]
    labelled = held_out.labelled[kept]
    place_in_y = held_out.labelled.cumsum(0) - 1
    return Scored(
        rows=held_out.rows[kept],
        scores=scores[kept],
        dependence=held_out.dependence.take(kept),
        labelled=labelled,
        raw=prediction.take(kept[labelled]),
        y=held_out.y[place_in_y[kept[labelled]]],
    )


def figures_of(model: Assessor, encoded: Encoded, scored: Scored, seed: int) -> Columns:
    """Of the labelled rows."""
    columns = {SCORE: scored.scores[scored.labelled]}
    if model.target is None or model.conformity is None:
        return columns
    prediction = model.corrected(scored.raw)
    columns |= model.conformity.scores(prediction, scored.y, seeded(seed))
    columns[CONFORMITY] = columns[CONFORMITY].nan_to_num(math.inf, math.inf)
    columns["loss"] = model.target.loss(prediction, scored.y)
    if (output := model.output(encoded, scored.rows[scored.labelled], scored.raw)) is not None:
        columns["deviation"] = output.deviations
    return columns


def _with_drift_reference(
    model: Assessor, encoded: Encoded, rows: Tensor, dependence: Dependence, have_trained: bool
) -> Assessor:
    def first_points(count: int) -> Tensor:
        return encoded.collect(lambda chunk: (chunk.points.float(),), rows[:count])[0]

    if model.stored is not None:
        points = first_points(model.record.max_stored_rows)
        return replace(model, stored=replace(model.stored, calibration=points))
    if model.summaries is None:
        return model
    tallies = model.summaries.tallies
    if have_trained:
        tallies = Tallies.of_halves(model.encoder, first_points(len(rows)), dependence) or tallies
        return replace(model, summaries=replace(model.summaries, tallies=tallies))
    count = tallies.n_wanted(len(rows))
    tallies = tallies.calibrated(model.encoder, first_points(count), dependence.take(slice(count)))
    return replace(model, summaries=replace(model.summaries, tallies=tallies))


def accepting(model: Assessor, encoded: Encoded) -> Assessor:
    """The promises are about to hold for rows like these, so later ones need no marks."""
    findings = model.batch_check.findings(views_of(encoded, model.output(encoded)), None)
    for finding in findings:
        warn(f"In these rows, {finding.reason}. The promises now hold for rows like these alone.")
    return replace(model, batch_check=model.batch_check.accepting(findings))


def refuse_marked(model: Assessor, encoded: Encoded) -> None:
    """Where only a part of the model would follow these rows, and the rest would be wrong."""
    with silenced():
        marks = model.marks(encoded)
    if mark := next(filter(None, marks), ""):
        advice = "calibrate on these rows" + ("" if model.target is None else " with their targets")
        raise InputError(
            f"These rows would teach the model that a fault is ordinary: {mark}. Mend the column. "
            f"If it has changed for good, {advice}, or fit again."
        )


def _weight_unit(model: Assessor, weights: Tensor, has_targets: bool) -> float:
    """A power of two, so that it tells no row's weight."""
    if not has_targets and model.calibrated().is_weighted:
        return model.calibrated().weight_unit
    return 2.0 ** min(math.ceil(math.log2(weights.max())), 1023)


def calibrated(model: Assessor, encoded: Encoded, held_out: HeldOut) -> Assessor:
    """Both guarantees renewed. Without targets the alarm's is, and the coverage's stays."""
    return calibrated_on(model, encoded, score_held_out(model, encoded, held_out))


def calibrated_on(
    model: Assessor,
    encoded: Encoded,
    scored: Scored,
    is_unlisted: Tensor | None = None,
    is_cross_validated: bool = False,
) -> Assessor:
    """`is_unlisted` marks the rows whose class the model lists only because they have it."""
    seed = model.record.seed
    # The drift test needs the first rows to be a random sample, even of a sorted file.
    order = torch.randperm(len(scored.rows), generator=seeded(seed))
    unit = 1.0
    if (weights := scored.dependence.weights) is not None:
        unit = _weight_unit(model, weights, has_targets=len(scored.y) > 0)
        kept_weights = records.rounded_weights(weights) * (weights.max() / unit)
        scored = scored._replace(dependence=replace(scored.dependence, weights=kept_weights))
    alarms = Alarms(scored.scores[order], scored.dependence.take(order))
    rows = scored.rows[order]
    model = _with_drift_reference(model, encoded, rows, alarms.dependence, is_cross_validated)
    if not len(scored.y):
        kept = model.calibrated()
        renewed = (SCORE, by_weight(SCORE))
        trackers = {name: tracker for name, tracker in kept.trackers.items() if name not in renewed}
        kept = replace(kept, alarms=alarms, trackers=trackers)
        if weights is not None:
            kept = replace(kept, weight_unit=unit)
        return replace(model, calibration=kept)

    columns = figures_of(model, encoded, scored, seed)
    if is_unlisted is not None and is_unlisted.any():
        # New rows will as often have a class that the model cannot name.
        columns[CONFORMITY][is_unlisted] = math.inf
    columns = records.of_calibration(
        columns,
        model.corrected(scored.raw).value,
        alarms.scale(model.predictor.tolerance).p_values(columns[SCORE]),
        model.confidences,
        scored.dependence.take(scored.labelled),
        seed,
    )
    calibration = Calibration(alarms, columns, model.predictor.tolerance, weight_unit=unit)
    calibration = replace(calibration, is_cross_validated=is_cross_validated)
    if (old := model.calibration) is not None:
        # The new thresholds were measured with the correction, so it must go on as it was.
        calibration = replace(calibration, bias=old.bias, n_outcomes=old.n_outcomes)
        calibration = replace(calibration, receipts=old.receipts)
    counts = model.record.row_counts | {"calibration": len(scored.y)}
    return replace(model, calibration=calibration, record=replace(model.record, row_counts=counts))
