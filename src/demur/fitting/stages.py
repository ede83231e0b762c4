"""From a data set to a calibrated assessor, for any predictor. Each stage returns its part."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from demur.data.building import Arguments, build_dataset
from demur.data.dataset import Dataset
from demur.data.split import (
    VALIDATION_ROWS,
    Shares,
    Split,
    advise_on_calibration,
    known_rows,
    split_dataset,
)
from demur.errors import InputError
from demur.fitting.detector import fit_detector
from demur.fitting.images import ImageKind
from demur.fitting.job import Job, Trained
from demur.fitting.kind import InputKind
from demur.fitting.options import Options
from demur.fitting.tables import TableKind
from demur.notices import note, recording, showing, warn
from demur.storage.runs import SavedRun, Start
from demur.tasks import TASKS
from demur.tasks.classes import Classes
from demur.tasks.conformity import Conformity, Trial
from demur.tasks.target import CLASSIFICATION, NOVELTY, Target
from demur.trust.assessor import Assessor, Record
from demur.trust.overlap import NO_GUARANTEE, BloomFilter, warn_of_training_rows
from demur.trust.renewal import HeldOut, calibrated
from demur.trust.signals.base import OrdinaryRows
from demur.trust.stored import HOLDS_ROWS, StoredRows, TrainingRows
from demur.trust.summaries import Centres, Summaries
from demur.trust.tallies import Tallies

KINDS: dict[str, InputKind] = {"table": TableKind(), "image": ImageKind()}
MAX_TRIAL_ROWS = 4000


def fit_assessor(
    arguments: Arguments,
    task: str,
    options: Options,
    train: Callable[[Job], Trained],
    resumed: SavedRun | None = None,
) -> Assessor:
    with showing(options.verbose), recording() as notices:
        reading = (
            options.reading if resumed is None else resumed.reading(arguments.X, options.reading)
        )
        data = build_dataset(arguments, task, reading)
        start = _start(data, _FreshStart(KINDS[data.inputs.kind], task, options), resumed)
        target = _fit_target(task, data, start.split, options)
        job = _job(options, data, start, target)
        trained = train(job)
        conformity = _fit_conformity(job, trained)
        detector, ordinary = fit_detector(job, trained.predictor)
        model = Assessor(
            encoder=start.encoded.encoder,
            target=target,
            conformity=conformity,
            predictor=trained.predictor,
            detector=detector,
            stored=_stored_rows(ordinary),
            summaries=_summaries(job, ordinary),
            seen=_bloom_filter(ordinary),
            record=_record(job),
            structure=data.structure,
        )
        model = _calibrate(model, start)
        if model.stored is not None:
            note(HOLDS_ROWS.format(model.stored.n_rows, model.encoder.noun))
    return replace(model, record=replace(model.record, notes=[n.message for n in notices]))


@dataclass(frozen=True)
class _FreshStart:
    kind: InputKind
    task: str
    options: Options

    @property
    def device(self) -> torch.device:
        return self.options.device

    @property
    def shares(self) -> Shares:
        return self.options.held_out_shares or self.kind.held_out_shares

    def split(self, data: Dataset) -> Split:
        return split_dataset(
            data, self.options.calibration_fraction, self.shares, self.options.seed
        )

    def with_options(self, **changes: Any) -> "_FreshStart":
        return replace(self, options=replace(self.options, **changes))

    def encode(self, data: Dataset, split: Split) -> Start:
        known = known_rows(split, self.options.seed)
        if len(known) < self.options.min_rows:
            raise InputError(
                f"With n_samples={len(known)} training rows, the model would give them away: it "
                f"needs {self.options.min_rows}. To allow that, use --max-stored-rows (in Python: "
                "max_stored_rows=5)."
            )
        classes = None
        if self.task == CLASSIFICATION and known.targets is not None:
            classes = torch.from_numpy(pd.factorize(known.targets)[0])
        with recording() as notices:
            encoded = self.kind.encode(data, known, classes, self.options)
        return Start(split, encoded, notices)


def _start(data: Dataset, fresh: _FreshStart, resumed: SavedRun | None) -> Start:
    if resumed is not None:
        return resumed.start(data, fresh)
    return fresh.encode(data, fresh.split(data))


def _fit_target(task: str, data: Dataset, split: Split, options: Options) -> Target | None:
    if task == NOVELTY:
        return None
    return TASKS[task].target.fit(data.targets, split.training.targets, options.target)


def _job(options: Options, data: Dataset, start: Start, target: Target | None) -> Job:
    """Calibration rows stay as they are. The others get class weights, and lose absurd targets."""
    rows = start.split.training.joined(start.split.validation)
    is_training = np.arange(len(rows)) < len(start.split.training)
    if isinstance(target, Classes) and options.class_weight is not None:
        weights = target.weights(rows.targets, options.class_weight)
        rows = replace(rows, weights=weights if rows.weights is None else weights * rows.weights)
    is_kept = np.ones(len(rows), bool) if target is None else target.is_learnable(rows.targets)
    if not is_kept.all():
        warn(
            f"Left out {(~is_kept).sum()} row(s) whose target is absurd.",
            example=f"One is {rows.targets[~is_kept][0]}.",
        )
    training = rows.take(is_kept & is_training)
    if training.weights is not None and not training.weights.any():
        raise InputError("Every training row has a weight of zero, so there is nothing to fit.")
    return Job(
        options,
        KINDS[data.inputs.kind],
        data,
        start,
        target,
        training,
        rows.take(is_kept & ~is_training),
    )


def _fit_conformity(job: Job, trained: Trained) -> Conformity | None:
    if job.target is None:
        return None
    trial = trained.out_of_fold
    if trial is None and len(job.validation):
        validation = job.validation.head(VALIDATION_ROWS[1])
        rows = validation.joined(job.training.head(MAX_TRIAL_ROWS - len(validation)))
        prediction = trained.predictor.predict_rows(job.encoded, rows.index)
        trial = Trial(prediction, rows.encode_targets(job.target), len(validation))
    return TASKS[job.target.task].conformity.fit(job.target, trial)


def _stored_rows(ordinary: OrdinaryRows) -> StoredRows | None:
    if not isinstance(ordinary.reference, TrainingRows):
        return None
    return StoredRows(ordinary.reference, torch.empty(0, 0))


def _summaries(job: Job, ordinary: OrdinaryRows) -> Summaries | None:
    if not isinstance(ordinary.reference, Centres) or ordinary.clustered is None:
        return None
    known = known_rows(job.start.split, job.options.seed)
    points = ordinary.clustered[0]
    tallies = Tallies.fit(
        job.encoded.encoder, points, known.dependence, len(known), job.n_calibration
    )
    return Summaries(ordinary.reference, tallies)


def _bloom_filter(ordinary: OrdinaryRows) -> BloomFilter | None:
    if ordinary.clustered is not None:
        return BloomFilter.of(ordinary.clustered[0])
    return None if ordinary.reference is None else BloomFilter.of(ordinary.reference.points)


def _record(job: Job) -> Record:
    counts = {
        "training": len(job.training),
        "validation": len(job.validation),
        "calibration": job.n_calibration,
    }
    reweighted = isinstance(job.target, Classes) and job.training.weights is not None
    return Record(job.options.seed, job.options.max_stored_rows, counts, [], reweighted)


def _calibrate(model: Assessor, start: Start) -> Assessor:
    advise_on_calibration(start.split)
    rows = start.split.calibration
    if not len(rows):
        return model
    if len(rows.reference):
        warn_of_training_rows(model.seen, start.encoded, rows.index, NO_GUARANTEE)
    all_labelled = torch.ones(len(rows), dtype=torch.bool)
    held_out = HeldOut(rows.index, rows.encode_targets(model.target), all_labelled, rows.dependence)
    return calibrated(model, start.encoded, held_out)
