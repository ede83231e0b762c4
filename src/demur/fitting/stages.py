"""From the user's data to a calibrated assessor, for any predictor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from demur.encoding.encoder import Encoded
from demur.errors import InputError, warn
from demur.fitting.images import ImageKind
from demur.fitting.kind import InputKind
from demur.fitting.options import Options
from demur.fitting.sample import Sample
from demur.fitting.split import RandomSplitter, Split
from demur.fitting.tables import TableKind
from demur.notes import Notes
from demur.predictors.base import Predictor
from demur.randomness import derive_seed
from demur.tasks import Task
from demur.tasks.targets import read_targets
from demur.trust.assessor import Assessor, Record
from demur.trust.detector import Detector
from demur.trust.reference import Reference

KINDS: list[type[InputKind]] = [ImageKind, TableKind]
"""The first that can read the user's data gets it."""

MIN_REFERENCE_ROWS = 5000


@dataclass(frozen=True)
class Job:
    """What a predictor is trained from. It must not look at `split.calibration`."""

    kind: InputKind
    encoded: Encoded
    task: Task
    sample: Sample
    split: Split


def read_inputs(X: Any, options: Options, notes: Notes) -> InputKind:
    found = ((kind, kind.read(X, options, notes)) for kind in KINDS)
    return next(kind(inputs, options, notes) for kind, inputs in found if inputs is not None)


def labelled(y: Any, n_rows: int) -> Sample:
    values, present = read_targets(y, n_rows)
    if not present.all():
        warn(f"Skipped {(~present).sum():,} row(s) with no target.")
    return Sample(np.flatnonzero(present), values)


def fit_assessor(
    task_type: type[Task], X: Any, y: Any, options: Options, train: Callable[[Job], Predictor]
) -> Assessor:
    kind = read_inputs(X, options, notes := Notes(options.verbose))
    sample = _usable_rows(kind, task_type, y)
    splitter = RandomSplitter(options.calibration_fraction, kind.held_out_shares)
    split = splitter.split(sample, derive_seed(options.seed, 0))
    task = task_type.fit(sample.y, split.training.y)
    if options.variance_floor is not None:
        task = task.with_variance_floor(options.variance_floor)
    encoded = kind.encode(split.training.rows, task.strata(task.encode(split.training.y)))
    job = Job(kind, encoded, task, sample, _without_absurd_targets(split, task))
    predictor = train(job)

    counts = {name: len(part) for name, part in job.split._asdict().items()}
    record = Record(options.seed, options.max_stored_rows, counts, notes.kept)
    detector = _fit_detector(job, predictor, split.training)
    if len(validation := job.split.validation):
        prediction = predictor.predict_rows(encoded, validation.index)
        task = task.tuned(prediction, task.encode(validation.y))
    assessor = Assessor(encoded.encoder, task, predictor, detector, record)
    if len(calibration := split.calibration):
        return assessor.calibrated_on(encoded, calibration.index, task.encode(calibration.y))
    notes.add("No rows were set aside for calibration: alarms and intervals need `calibrate`.")
    return assessor


def _usable_rows(kind: InputKind, task_type: type[Task], y: Any) -> Sample:
    if not len(kind.inputs):
        raise InputError("There is nothing to fit: X has 0 sample(s).")
    sample = labelled(y, len(kind.inputs))
    sample = Sample(sample.rows, task_type.clean(sample.y))
    if unusable := kind.unusable():
        sample = sample.take(~np.isin(sample.rows, list(unusable)))
        warn(f"Skipped {len(unusable):,} input(s): {'; '.join(list(unusable.values())[:3])}.")
    if (hashes := kind.fingerprints()) is None:
        return sample
    repeats = pd.DataFrame({"x": hashes[sample.rows], "y": sample.y}).duplicated().to_numpy()
    if repeats.any() and kind.options.drop_duplicates:
        kind.notes.add(f"Dropped {repeats.sum():,} duplicate row(s).")
        return sample.take(~repeats)
    if repeats.any():
        kind.notes.add(
            f"Found {repeats.sum():,} duplicate row(s), and kept them. If new data will not "
            "repeat like this, use --drop-duplicates (in Python: drop_duplicates=True)."
        )
    return sample


def _without_absurd_targets(split: Split, task: Task) -> Split:
    y = np.concatenate([split.training.y, split.validation.y])
    if len(absurd := y[~(learnable := task.learnable(y))]):
        warn(f"Left out {len(absurd)} row(s) whose target is absurd, such as {absurd[0]}.")
    training, validation = np.split(learnable, [len(split.training)])
    parts = split.training.take(training), split.validation.take(validation)
    return Split(*parts, split.calibration)


def _fit_detector(job: Job, predictor: Predictor, training: Sample) -> Detector:
    encoded, task, max_rows = job.encoded, job.task, job.kind.options.max_stored_rows
    remembered = training.take(slice(max(max_rows, MIN_REFERENCE_ROWS)))
    chunks = ((c.points, predictor.features(c)) for c in encoded.chunks(remembered.index))
    reference = Reference.fit(chunks, task.strata(task.encode(remembered.y)), max_rows)
    # A table too small to spare validation rows has to judge by its training rows.
    held_out = encoded.chunks((job.split.validation or job.split.training).index)
    weights = task.signal_weights[encoded.encoder.name]
    return Detector.fit(reference, task.likelihood, weights, predictor, held_out)
