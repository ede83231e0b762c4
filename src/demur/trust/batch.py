"""The rows that `update` is given: what tells them apart, their groups and their weights."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.columns.index import has_column
from demur.columns.names import name_key
from demur.data.structure import Coded, Dependence, Weighting
from demur.encoding.encoder import Encoded
from demur.errors import InputError
from demur.notices import warn
from demur.trust.assessor import Assessor
from demur.trust.receipts import Hashes, Receipts, digest, hashed
from demur.trust.records import rounded_weights
from demur.trust.renewal import HeldOut

MIN_MEASURED = 20
HEAVIEST = 2.0
"""A new row weighs at most so many times the heaviest calibration row."""


class Batch(NamedTuple):
    encoded: Encoded
    held_out: HeldOut
    """All of its rows, as they were given. Without their weights, those are zero."""
    counts: Tensor
    """Which rows have no weight of zero."""
    hashes: Hashes
    """Of all that is known of each row but its target."""
    times: NDArray[np.float64] | None
    by_nature: float
    """The share of new rows whose inputs may equal those of earlier ones."""


def read_batch(
    model: Assessor,
    encoded: Encoded,
    X: Any,
    labelled: Tensor,
    y: Tensor,
    *,
    groups: Any,
    time: Any,
    sample_weight: Any,
) -> Batch:
    n_rows = len(encoded)
    found = model.structure.find(X, n_rows, groups, time)
    weights = _weights(model, X, n_rows, sample_weight)
    counts = torch.ones(n_rows, dtype=torch.bool) if weights is None else weights > 0
    dependence = Dependence(_groups(model, n_rows, found), None, _kept(model, weights, counts))
    columns, has_id = _identifying(model, encoded, X)
    times = None if found is None else found.times
    if found is not None and times is not None:
        dependence = replace(dependence, times=torch.tensor(found.codes))
        columns.append(times)
    elif found is not None:
        names = np.array([found.name(code) for code in range(found.codes.max() + 1)], object)
        columns.append(names[found.codes])
    is_unique = has_id or (times is not None and _has_distinct_times(model))
    by_nature = 0.0 if is_unique or model.seen is None else model.seen.repeated_share
    held_out = HeldOut(torch.arange(n_rows), y, labelled, dependence)
    return Batch(encoded, held_out, counts, hashed(columns), times, by_nature)


def _groups(model: Assessor, n_rows: int, found: Coded | None) -> Tensor | None:
    if model.structure.groups is None:
        return None
    if found is not None:
        return torch.tensor(found.codes)
    old = model.calibrated().alarms.dependence.groups
    size = 1 if old is None else -(-len(old) // len(old.unique()))
    warn(
        f"These rows have no groups, so each run of {size:,} is taken for one, as in calibration. "
        "To keep the promises for a new group exact, give the column of groups, or groups=."
    )
    return torch.arange(n_rows) // size


def _weights(model: Assessor, X: Any, n_rows: int, given: Any) -> Tensor | None:
    is_weighted = model.calibrated().is_weighted
    if given is not None and model.structure.weights is None and not is_weighted:
        raise InputError(
            "This model was not fitted with weights. Pass sample_weight to fit or calibrate first."
        )
    weighting = model.structure.weights or Weighting(None)
    if given is not None or has_column(X, weighting.column):
        return torch.tensor(weighting.find(X, n_rows, given))
    if is_weighted:
        warn(
            "These rows have no weights, so the promises for the weighted population still rest "
            "on earlier rows. To follow those too, give the column of weights, or sample_weight=."
        )
    return None


def _kept(model: Assessor, weights: Tensor | None, counts: Tensor) -> Tensor:
    """The weights as a model keeps them."""
    kept = torch.zeros(len(counts), dtype=torch.float64)
    if weights is not None:
        scaled = (weights[counts] / model.calibrated().weight_unit).clamp_max(HEAVIEST)
        kept[counts] = rounded_weights(scaled) * scaled.max()
    return kept


def _identifying(model: Assessor, encoded: Encoded, X: Any) -> tuple[list[Any], bool]:
    """Columns that tell the rows apart, and whether an ID is among them.

    A table's are its cells, since encoding drops IDs and all of a date but its cycles.
    """
    if (schema := model.encoder.schema) is None:
        rows = torch.arange(len(encoded)).split(1)
        return [[digest(encoded.fingerprint(row)) for row in rows]], False
    frame = model.encoder.as_rows(X)
    # A row's number changes with the file that it is in.
    numbering = {name for name, why in schema.left_out if why.startswith("a row number")}
    wanted = {*schema.used, *model.context_columns} - numbering - {model.structure.column}
    offered = {name_key(str(name)): place for place, name in enumerate(frame.columns)}
    places = [offered[key] for key in sorted(name_key(str(n)) for n in wanted) if key in offered]
    if schema.unnamed or not places:
        places = list(range(frame.shape[1]))
    label = model.encoder.label_column
    has_id = label in wanted and label not in schema.dates and has_column(frame, label)
    return [frame.iloc[:, place] for place in places], has_id


def _has_distinct_times(model: Assessor) -> bool:
    times = model.calibrated().alarms.dependence.times
    return times is not None and len(times.unique()) == len(times)


def repeats(batch: Batch, receipts: Receipts) -> tuple[Tensor, Tensor, Receipts]:
    """Which rows the alarm has had before, which outcomes were given before, and new receipts."""
    labelled = batch.held_out.labelled.numpy()
    y = batch.held_out.y
    has_times = batch.times is not None
    # Measured numbers are all different, even where their inputs are not.
    is_measured = (
        y.is_floating_point() and len(y) >= MIN_MEASURED and len(y.unique(dim=0)) == len(y)
    )
    hashes = hashed([batch.hashes[labelled].astype(str), *np.atleast_2d(y.numpy().T)])
    known = receipts.outcomes.repeats(hashes, 0.0 if is_measured else batch.by_nature, has_times)
    is_known_outcome = np.zeros(len(labelled), bool)
    is_known_outcome[labelled] = known
    is_known_input = receipts.inputs.repeats(batch.hashes, batch.by_nature, has_times)
    is_known_input = is_known_input | is_known_outcome
    receipts = replace(
        receipts,
        inputs=receipts.inputs.after(batch.hashes, is_known_input),
        outcomes=receipts.outcomes.after(hashes, known),
    )
    return torch.from_numpy(is_known_input), torch.from_numpy(is_known_outcome), receipts
