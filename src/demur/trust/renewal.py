"""Calibrating an assessor afresh, and following outcomes. Both leave the old assessor as it is."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.encoding.encoder import Encoded
from demur.errors import InputError, warn
from demur.randomness import derive_seed, seeded
from demur.tasks import Prediction
from demur.trust.assessor import Assessor
from demur.trust.calibration import CONFORMITY, SCORE, Calibration
from demur.trust.conformal import Alarms, Columns
from demur.trust.detector import UNREADABLE
from demur.trust.feedback import Bias


class HeldOut(NamedTuple):
    """Rows of an `Encoded` that took no part in training."""

    rows: Tensor
    y: Tensor
    """Encoded, for the rows that are `labelled`."""
    labelled: Tensor
    units: NDArray[np.int64] | None


class _Scored(NamedTuple):
    """The readable rows, oldest first."""

    rows: Tensor
    scores: Tensor
    units: Tensor | None
    labelled: Tensor
    raw: Prediction
    y: Tensor


def _score(model: Assessor, encoded: Encoded, held_out: HeldOut) -> _Scored:
    prediction, scores = model.score_rows(encoded, held_out.rows, corrected=False)
    kept = (scores < UNREADABLE).nonzero()[:, 0]
    if len(kept) < len(scores):
        row = int(held_out.rows[scores >= UNREADABLE][0])
        fault = encoded.faults.get(row, "the network's outputs are not finite")
        if not len(kept):
            raise InputError(f"None of these rows can be read in full. In the first, {fault}.")
        # They are flagged anyway, and would raise the threshold until nothing else is.
        warn(
            f"{len(scores) - len(kept):,} row(s) cannot be read in full, and were left out. "
            f"The first is row {row}: {fault}."
        )
    units = None if held_out.units is None else torch.from_numpy(held_out.units)
    if units is not None and model.structure.kind == "time":
        kept = kept[units[kept].argsort(stable=True)]
    labelled, place_in_y = held_out.labelled[kept], held_out.labelled.cumsum(0) - 1
    raw, y = prediction.take(kept[labelled]), held_out.y[place_in_y[kept[labelled]]]
    return _Scored(
        held_out.rows[kept], scores[kept], None if units is None else units[kept], labelled, raw, y
    )


def _columns(model: Assessor, scored: _Scored, seed: int) -> Columns:
    errors = model.task.errors(model.corrected(scored.raw), scored.y, seeded(seed))
    errors[CONFORMITY] = errors[CONFORMITY].nan_to_num(math.inf, math.inf)
    return errors | {SCORE: scored.scores[scored.labelled]}


def calibrated(model: Assessor, encoded: Encoded, held_out: HeldOut) -> Assessor:
    """Both guarantees renewed. Without targets the alarm's is, and the coverage's stays."""
    record, scored = model.record, _score(model, encoded, held_out)
    # The drift test needs the stored rows to be a random sample, even of a sorted file.
    order = torch.randperm(len(scored.rows), generator=seeded(record.seed))
    stored = encoded.chunks(scored.rows[order[: record.max_stored_rows]])
    points = [chunk.points.float() for chunk in stored] or [torch.empty(0, 0)]
    units = None if scored.units is None else scored.units[order]
    alarms = Alarms(scored.scores[order], units, torch.cat(points))
    if not model.task.has_targets():
        alone = Calibration(
            alarms, {SCORE: scored.scores}, model.structure.kind, model.predictor.tolerance
        )
        if scored.units is not None:
            alone.rows["units"] = scored.units
        counts = record.row_counts | {"calibration": len(scored.rows)}
        return replace(model, calibration=alone, record=replace(record, row_counts=counts))
    if not len(scored.y):
        kept = model.calibrated()
        trackers = {name: tracker for name, tracker in kept.trackers.items() if name != SCORE}
        return replace(model, calibration=replace(kept, alarms=alarms, trackers=trackers))
    columns = _columns(model, scored, record.seed)
    if scored.units is not None:
        columns["units"] = scored.units[scored.labelled]
    if model.structure.kind != "time":
        # `update` takes the last of them for recent, which must not mean one end of a sorted file.
        order = torch.randperm(len(scored.y), generator=seeded(record.seed))
        columns = {name: values[order] for name, values in columns.items()}
    calibration = Calibration(alarms, columns, model.structure.kind, model.predictor.tolerance)
    if (old := model.calibration) is not None:
        # The new thresholds were measured with the correction, so it must go on as it was.
        calibration = replace(calibration, bias=old.bias, n_outcomes=old.n_outcomes)
    counts = record.row_counts | {"calibration": len(scored.y)}
    return replace(model, calibration=calibration, record=replace(record, row_counts=counts))


def updated(model: Assessor, encoded: Encoded, held_out: HeldOut) -> Assessor:
    """The rows are judged as `assess` judged them, and only then is anything corrected."""
    old, scored = model.calibrated(), _score(model, encoded, held_out)
    if not len(scored.y):
        return replace(model, calibration=old.after(scored.scores, {}, None))
    columns = _columns(model, scored, derive_seed(model.record.seed, old.n_outcomes))
    # No interval can cover a target beyond the bounds, so its debt could never be paid.
    possible: Any = columns[CONFORMITY].isfinite()
    columns = {name: values[possible] for name, values in columns.items()}
    if model.record.reweighted or not model.predictor.is_correctable:
        return replace(model, calibration=old.after(scored.scores, columns, None))
    bias = Bias.after(old.bias, model.task, scored.raw, scored.y)
    calibration = old.after(scored.scores, columns, bias)
    return replace(model, calibration=calibration, correction=bias.correction(model.task))
