"""From the user's data to a calibrated assessor, for any predictor."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from demur.encoding.encoder import Encoded
from demur.encoding.schema.frames import place
from demur.encoding.schema.numbers import to_numbers
from demur.encoding.schema.text import quoted
from demur.encoding.structure import Structure, column_or_array
from demur.errors import InputError, warn
from demur.fitting.editions import SIZES
from demur.fitting.images import ImageKind
from demur.fitting.kind import Context, InputKind
from demur.fitting.options import Options
from demur.fitting.sample import Sample
from demur.fitting.split import SPLITTERS, VALIDATION_ROWS, Split, advise_on_calibration
from demur.fitting.tables import TableKind
from demur.notes import Notes
from demur.predictors.base import Predictor
from demur.randomness import derive_seed
from demur.tasks import Task
from demur.tasks.targets import read_targets
from demur.trust.assessor import Assessor, Record
from demur.trust.detector import Detector
from demur.trust.reference import Reference
from demur.trust.renewal import HeldOut, calibrated
from demur.trust.training_rows import NO_GUARANTEE, warn_of_training_rows

KINDS: list[type[InputKind]] = [ImageKind, TableKind]
"""The first that can read the user's data gets it."""

MIN_REFERENCE_ROWS = 5000
MAX_TUNING_ROWS = 4000


@dataclass(frozen=True)
class Job:
    """What a predictor is trained from. It must not look at `split.calibration`."""

    kind: InputKind
    encoded: Encoded
    task: Task
    sample: Sample
    split: Split


class RowFacts(NamedTuple):
    """What `fit` is told about the rows. The first three are arrays or the names of columns."""

    groups: Any = None
    time: Any = None
    sample_weight: Any = None
    reference: Any = None
    """More inputs, without targets, for the alarms to compare with."""


def read_inputs(X: Any, options: Options, notes: Notes) -> InputKind:
    found = ((kind, kind.read(X, options, notes)) for kind in KINDS)
    return next(kind(X, inputs, options, notes) for kind, inputs in found if inputs is not None)


def labelled(y: Any, n_rows: int) -> Sample:
    values, present = read_targets(y, n_rows)
    if not present.all():
        warn(f"Skipped {(~present).sum():,} row(s) with no target.")
    return Sample(np.flatnonzero(present), values)


def fit_assessor(
    task_type: type[Task],
    X: Any,
    y: Any,
    facts: RowFacts,
    options: Options,
    train: Callable[[Job], Predictor],
) -> Assessor:
    kind = read_inputs(X, options, notes := Notes(options.verbose))
    if not (n_rows := len(kind.inputs)):
        raise InputError("There is nothing to fit: X has 0 sample(s).")
    structure = Structure.of(X, n_rows, facts.groups, facts.time, options.date_order)
    weights, weight_column = _sample_weights(X, facts.sample_weight, n_rows)
    units = structure.ordered_units(X, n_rows, facts.groups, facts.time)
    if facts.reference is not None:
        groups = structure.column if structure.kind == "groups" else None
        try:
            kind.append(facts.reference, {name for name in (groups, weight_column) if name})
        except InputError as error:
            raise InputError(f"In the reference: {error}") from error
    sample = _usable_rows(
        kind, task_type, y, Sample(np.arange(n_rows), np.empty(n_rows), units, weights)
    )

    splitter = SPLITTERS[structure.kind](
        options.calibration_fraction,
        options.held_out_shares or kind.held_out_shares,
        SIZES[options.edition],
    )
    split = splitter.split(sample, derive_seed(options.seed, 0))
    task = task_type.fit(sample.y, split.training.y, options.params, notes)
    stored, strata = _to_store(kind, n_rows, split, task)
    encoded = kind.encode(
        Context(sample, structure, weight_column, task.has_targets()), stored.rows, strata
    )
    job = Job(kind, encoded, task, sample, _to_learn_from(split, task, options))
    predictor = train(job)

    counts = {name: len(part) for name, part in job.split._asdict().items()}
    reweighted = strata is not None and job.split.training.weights is not None
    record = Record(options.seed, options.max_stored_rows, counts, notes.kept, reweighted)
    if stored.units is not None:
        units = stored.units[: options.max_stored_rows]
        structure = replace(structure, stored_units=torch.from_numpy(units))
    detector = _fit_detector(job, predictor, split.training, stored)
    assessor = Assessor(
        encoded.encoder, _tuned(job, predictor), predictor, detector, record, structure
    )
    advise_on_calibration(split, structure.kind, notes)
    if not len(part := split.calibration):
        return assessor
    if facts.reference is not None:
        warn_of_training_rows(detector.reference.bank, encoded, part.index, NO_GUARANTEE)
    all_labelled = torch.ones(len(part), dtype=torch.bool)
    return calibrated(
        assessor, encoded, HeldOut(part.index, task.encode(part.y), all_labelled, part.units)
    )


def _to_store(
    kind: InputKind, n_own: int, split: Split, task: Task
) -> tuple[Sample, Tensor | None]:
    """The rows that the encoder learns from and the detector stores, and their strata."""
    rng, training = np.random.default_rng(derive_seed(kind.options.seed, 5)), split.training
    if len(others := np.setdiff1d(np.arange(n_own, len(kind.inputs)), list(kind.unusable()))):
        rows = rng.permutation(np.concatenate([others, training.rows]))
        return Sample(rows, np.empty(len(rows))), None
    if task.stores_validation_rows:
        training = training.joined(split.validation)
    return training, task.strata(task.encode(training.y))


def _sample_weights(X: Any, given: Any, n_rows: int) -> tuple[Any, str | None]:
    if given is None:
        return None, None
    cells, column = column_or_array(X, given, "sample_weight", n_rows)
    weights = to_numbers(cells.iloc[:, 0])[0]
    if (faulty := ~(weights >= 0)).any():
        row = int(faulty.argmax())
        raise InputError(
            f"{place(cells, row)}: a sample weight must be a number of at least zero; "
            f"got {quoted(cells.iloc[row, 0])}."
        )
    if not weights.any():
        raise InputError("Every sample weight is zero, so there is nothing to fit.")
    return weights, column


def _usable_rows(kind: InputKind, task_type: type[Task], y: Any, every: Sample) -> Sample:
    with_targets = labelled(y if task_type.has_targets() else np.zeros(len(every)), len(every))
    sample = replace(every.take(with_targets.rows), y=task_type.clean(with_targets.y))
    if sample.weights is not None and not sample.weights.all():
        kind.notes.add(f"Left out {(sample.weights == 0).sum():,} row(s) whose weight is zero.")
        sample = sample.take(sample.weights > 0)
    if unusable := kind.unusable():
        sample = sample.take(~np.isin(sample.rows, list(unusable)))
        warn(f"Skipped {len(unusable):,} input(s): {'; '.join(list(unusable.values())[:3])}.")
    if (hashes := kind.fingerprints()) is None:
        return sample
    repeats = (
        pd.DataFrame({"x": hashes[sample.rows], "y": sample.y, "unit": sample.units})
        .duplicated()
        .to_numpy()
    )
    if repeats.any() and kind.options.drop_duplicates:
        kind.notes.add(f"Dropped {repeats.sum():,} duplicate row(s).")
        return sample.take(~repeats)
    if repeats.any():
        kind.notes.add(
            f"Found {repeats.sum():,} duplicate row(s), and kept them. If new data will not "
            "repeat like this, use --drop-duplicates (in Python: drop_duplicates=True)."
        )
    return sample


def _to_learn_from(split: Split, task: Task, options: Options) -> Split:
    """Without absurd targets, and with the task's own weights. Calibration rows stay as they
    are."""
    y = np.concatenate([split.training.y, split.validation.y])
    if len(absurd := y[~(learnable := task.learnable(y))]):
        warn(f"Left out {len(absurd)} row(s) whose target is absurd, such as {absurd[0]}.")
    by_target, parts = task.row_weights(y, options.params), []
    for part, own in zip(
        split[:2], np.split(np.arange(len(y)), [len(split.training)]), strict=True
    ):
        if by_target is not None:
            part = replace(
                part, weights=by_target[own] * (1 if part.weights is None else part.weights)
            )
        parts.append(part.take(learnable[own]))
    if parts[0].weights is not None and not parts[0].weights.any():
        raise InputError("Every training row has a weight of zero, so there is nothing to fit.")
    return Split(parts[0], parts[1], split.calibration)


def _tuned(job: Job, predictor: Predictor) -> Task:
    if not len(validation := job.split.validation.take(slice(VALIDATION_ROWS[1]))):
        return job.task
    if predictor.out_of_fold is not None:
        (prediction, y), predictor.out_of_fold = predictor.out_of_fold, None
        return job.task.tuned(prediction, y, len(y))
    training = job.split.training.take(slice(MAX_TUNING_ROWS - len(validation)))
    prediction = predictor.predict_rows(job.encoded, torch.cat([validation.index, training.index]))
    y = job.task.encode(np.concatenate([validation.y, training.y]))
    return job.task.tuned(prediction, y, len(validation))


def _fit_detector(job: Job, predictor: Predictor, training: Sample, stored: Sample) -> Detector:
    encoded, task, max_rows = job.encoded, job.task, job.kind.options.max_stored_rows

    def remember(part: Sample, is_predicted: bool = True) -> Reference:
        part = part.take(slice(max(max_rows, MIN_REFERENCE_ROWS)))
        chunks = (
            (c.points, predictor.features(c) if is_predicted else None)
            for c in encoded.chunks(part.index)
        )
        strata = task.strata(task.encode(part.y)) if is_predicted else None
        return Reference.fit(chunks, strata, max_rows, encoded.encoder.apart)

    rows = job.split.validation.index
    if stored is training or task.stores_validation_rows:
        reference = remember(training)
    else:
        reference = remember(stored, is_predicted=False)
        if task.labels is not None:
            # Only the rows with targets show how a class varies.
            reference = replace(remember(training), bank=reference.bank)
    if len(rows) < VALIDATION_ROWS[0]:
        # A table too small to spare enough validation rows has to judge by its training rows too.
        rows = torch.cat([rows, job.split.training.index])
    weights = task.signal_weights[
        encoded.encoder.signals if "members" in predictor.offers else "plain"
    ]
    detector = Detector.fit(reference, task.likelihood, weights, predictor, encoded.chunks(rows))
    if task.stores_validation_rows and len(training) < max_rows:
        return replace(detector, reference=remember(stored))
    return detector
