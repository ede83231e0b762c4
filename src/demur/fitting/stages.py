"""From a data set to a calibrated assessor, for any predictor. Each stage returns its part."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd
import torch

from demur.data.building import Arguments, Reading, build_dataset, settled
from demur.data.dataset import Dataset
from demur.data.folds import fold_splits, is_few, split_whole
from demur.data.inputs import TableInputs
from demur.data.series import with_series_as_columns, with_series_of_index
from demur.data.split import (
    VALIDATION_ROWS,
    Shares,
    Split,
    advise_on_calibration,
    known_rows,
    shares_for,
    split_dataset,
)
from demur.encoding.encoder import Encoded
from demur.encoding.table.encoder import EncodedTable
from demur.errors import InputError
from demur.fitting.cross_validation import CrossValidation, judge_fold
from demur.fitting.detector import fit_detector
from demur.fitting.images import ImageKind
from demur.fitting.job import Job, Trained
from demur.fitting.kind import InputKind
from demur.fitting.large_losses import with_loading
from demur.fitting.options import Options
from demur.fitting.patches import keep_patches
from demur.fitting.screening import screened
from demur.fitting.tables import TableKind
from demur.fitting.tensors import TensorKind
from demur.microaggregation import coarse_levels
from demur.notices import note, recording, showing, silenced, warn
from demur.predictors.base import Predictor
from demur.progress import progress_bar
from demur.storage.runs import SavedRun, Start
from demur.tasks import TASKS
from demur.tasks.classes import Classes
from demur.tasks.conformity import Conformity, Trial
from demur.tasks.intervals import Intervals
from demur.tasks.quantity import Quantity
from demur.tasks.target import CLASSIFICATION, NOVELTY, REGRESSION, Target, check_applies
from demur.trust.assessor import Assessor, Record
from demur.trust.batch_check import BatchCheck
from demur.trust.horizons import fitted_series, with_widenings
from demur.trust.marks import OUTPUT
from demur.trust.overlap import BloomFilter, refuse_training_rows
from demur.trust.renewal import HeldOut, calibrated_on, score_held_out
from demur.trust.signals.base import OrdinaryRows
from demur.trust.stored import HOLDS_ROWS, StoredRows, TrainingRows
from demur.trust.summaries import Centres, Summaries
from demur.trust.tallies import Tallies

KINDS: dict[str, InputKind] = {"table": TableKind(), "image": ImageKind(), "tensor": TensorKind()}
MAX_TRIAL_ROWS = 4000
MIN_CONFIDENCE_ROWS = 100
N_CONFIDENCES = 200


def fit_assessor(
    arguments: Arguments,
    task: str,
    options: Options,
    train: Callable[[Job], Trained],
    resumed: SavedRun | None = None,
) -> Assessor:
    with showing(options.verbose), recording() as notices:
        if not options.target.is_guarded:
            arguments, task = settled(arguments, task)
        reading = (
            options.reading if resumed is None else resumed.reading(arguments.X, options.reading)
        )
        arguments, data = _read(arguments, task, options, reading)
        if resumed is None or resumed.is_screened:
            data = screened(data, task, arguments, options)
        fresh = _FreshStart(KINDS[data.inputs.kind], task, options)
        start = _with_lags(_start(data, fresh, resumed), data)
        target = _fit_target(task, data, start.split, options)
        job = _job(options, data, start, target)
        trained = train(job)
        job = replace(job, target=with_loading(job, trained.predictor))
        conformity = _fit_conformity(job, trained)
        keep_patches(job)
        crossed = _cross_validate(job, fresh, train)
        fit = fit_detector if crossed is None else crossed.fit_detector
        detector, ordinary = fit(job, trained.predictor)
        model = Assessor(
            encoder=start.encoded.encoder,
            target=job.target,
            conformity=conformity,
            predictor=trained.predictor,
            detector=detector,
            stored=_stored_rows(ordinary),
            summaries=_summaries(job, ordinary),
            seen=_bloom_filter(ordinary, start.split.training),
            record=_record(job),
            structure=data.structure,
            batch_check=BatchCheck([]),
            confidences=_confidences(job, trained.predictor),
        )
        model = replace(model, batch_check=_batch_check(job, model))
        model = _calibrate(model, job) if crossed is None else crossed.calibrate(model, job)
        if model.stored is not None:
            note(HOLDS_ROWS.format(model.stored.n_rows, model.encoder.noun))
    return replace(model, record=replace(model.record, notes=[n.message for n in notices]))


def _read(
    given: Arguments, task: str, options: Options, reading: Reading
) -> tuple[Arguments, Dataset]:
    check_applies(task, series=given.series is not None)
    if task == REGRESSION and options.split == "auto" and given.reference is None:
        given = with_series_of_index(given)
    arguments = with_series_as_columns(given)
    data = build_dataset(arguments, task, reading)
    if isinstance(data.inputs, TableInputs):
        # A guarded model gets no column that was made from the index.
        data = replace(data, inputs=replace(data.inputs, given=given.X))
    return arguments, data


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

    def cross_validates(self, data: Dataset) -> bool:
        """A `Guard` has little to learn, so it can spare rows to calibrate on."""
        is_open = self.options.calibration_fraction is None and not self.options.target.is_guarded
        return is_open and is_few(data)

    def split(self, data: Dataset) -> Split:
        if self.cross_validates(data):
            return split_whole(data, self.shares, self.options.seed)
        shares = shares_for(data, self.task, self.shares)
        return split_dataset(data, self.options.calibration_fraction, shares, self.options.seed)

    def with_options(self, **changes: Any) -> "_FreshStart":
        return replace(self, options=replace(self.options, **changes))

    def encode(self, data: Dataset, split: Split, earlier: Encoded | None = None) -> Start:
        """`earlier` is the same data, through an encoder that learnt from other rows."""
        known = known_rows(split, self.options.seed)
        if len(known) < self.options.min_rows:
            raise InputError(
                f"Training needs {self.options.min_rows} different rows or images, and has "
                f"n_samples={len(known)}. With fewer, the model would give them away. To allow "
                "that, use --max-stored-rows (in Python: max_stored_rows=5)."
            )
        classes = None
        if self.task == CLASSIFICATION and known.targets is not None:
            classes = torch.from_numpy(pd.factorize(known.targets)[0])
        encode = self.kind.encode if earlier is None else partial(self.kind.encode_again, earlier)
        with recording() as notices:
            encoded = encode(data, known, classes, self.options)
        return Start(split, encoded, notices)


def _start(data: Dataset, fresh: _FreshStart, resumed: SavedRun | None) -> Start:
    if resumed is not None:
        return resumed.start(data, fresh)
    return fresh.encode(data, fresh.split(data))


def _with_lags(start: Start, data: Dataset) -> Start:
    """The encoder keeps each series' last outcomes, but these rows need all earlier ones."""
    if (series := data.series) is None:
        return start
    lags = series.history.lags(series.places, is_whole=True)
    return start._replace(encoded=cast(EncodedTable, start.encoded).with_lags(lags))


def _fit_target(task: str, data: Dataset, split: Split, options: Options) -> Target | None:
    if task == NOVELTY:
        return None
    unit = None if data.series is None else data.series.unit
    settings = replace(options.target, names=data.target_names, fills=data.target_fills, unit=unit)
    return TASKS[task].target.fit(data.targets, split.training.targets, settings)


def _job(options: Options, data: Dataset, start: Start, target: Target | None) -> Job:
    """Calibration rows stay as they are. The others get class weights, and lose absurd targets."""
    rows = start.split.training.joined(start.split.validation)
    is_training = np.arange(len(rows)) < len(start.split.training)
    if isinstance(target, Classes) and options.class_weight is not None:
        weights = target.weights(rows.targets, options.class_weight)
        rows = replace(rows, weights=weights if rows.weights is None else weights * rows.weights)
    is_kept = np.ones(len(rows), bool)
    if target is not None and data.series is None:
        is_kept = target.is_learnable(rows.targets)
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


def _cross_validate(
    job: Job, fresh: _FreshStart, train: Callable[[Job], Trained]
) -> CrossValidation | None:
    """A run that an earlier release began may have calibration rows, and keeps to them."""
    if job.n_calibration or not fresh.cross_validates(job.data):
        return None
    splits = fold_splits(job.data, fresh.shares, job.options.seed)
    folds = []
    with progress_bar("Cross-validating", len(splits), job.options.verbose) as report:
        for done, split in enumerate(splits, 1):
            # These models are never saved, so they may learn from fewer than five rows.
            min_rows = min(job.options.min_rows, len(known_rows(split, job.options.seed)))
            quiet = fresh.with_options(verbose=False, min_rows=min_rows)
            # A fold may hold all that varies in a tiny table. The others then calibrate alone.
            with silenced(), showing(False), suppress(InputError):
                start = quiet.encode(job.data, split, job.encoded)
                own = _job(quiet.options, job.data, start, job.target)
                folds.append(judge_fold(replace(own, is_fold=True), train))
            report(done)
    return CrossValidation.of(folds)


def _fit_conformity(job: Job, trained: Trained) -> Conformity | None:
    if job.target is None:
        return None
    if job.data.series is not None:
        # A floor or a shape in the target's own units would suit only series of one size.
        return Intervals.fit(cast(Quantity, job.target), None)
    trial = trained.out_of_fold
    if trial is None and len(job.validation):
        validation = job.validation.head(VALIDATION_ROWS[1])
        rows = validation.joined(job.training.head(MAX_TRIAL_ROWS - len(validation)))
        prediction = trained.predictor.predict_rows(job.encoded, rows.index)
        answered = prediction.is_answered
        y = rows.encode_targets(job.target)[answered]
        trial = Trial(prediction.take(answered), y, int(answered[: len(validation)].sum()))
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


def _bloom_filter(ordinary: OrdinaryRows, training: Dataset) -> BloomFilter | None:
    copied_share = 0.0
    if training.copies is not None:
        copied_share = float(pd.Series(training.copies).duplicated(keep=False).mean())
    if ordinary.clustered is not None:
        return BloomFilter.of(ordinary.clustered[0], copied_share)
    if ordinary.reference is None:
        return None
    return BloomFilter.of(ordinary.reference.points, copied_share)


def _confidences(job: Job, predictor: Predictor) -> torch.Tensor | None:
    if not isinstance(job.target, Classes):
        return None
    rows = job.validation.joined(job.training).originals()
    rows = rows.head(max(len(job.validation), MIN_CONFIDENCE_ROWS))
    prediction = predictor.predict_rows(job.encoded, rows.index)
    confidence = prediction.confidence[prediction.is_answered]
    return torch.from_numpy(coarse_levels(confidence.numpy(), N_CONFIDENCES))


def _batch_check(job: Job, model: Assessor) -> BatchCheck:
    rows = job.data
    if rows.times is not None:
        rows = rows.take(rows.times.argsort(kind="stable"))
    views = {name: view.take(rows.rows) for name, view in job.encoded.columns().items()}
    if (output := model.output(job.encoded, rows.index)) is not None:
        views[OUTPUT] = output.view
    return BatchCheck.fit(views, rows.dependence)


def _record(job: Job) -> Record:
    counts = {
        "training": len(job.training),
        "validation": len(job.validation),
        "calibration": job.n_calibration,
    }
    reweighted = isinstance(job.target, Classes) and job.training.weights is not None
    return Record(job.options.seed, job.options.max_stored_rows, counts, [], reweighted)


def _calibrate(model: Assessor, job: Job) -> Assessor:
    split = job.start.split
    advise_on_calibration(split)
    rows = split.calibration
    if not len(rows):
        return model
    if len(rows.reference) and not job.options.trust_model:
        refuse_training_rows(model.seen, job.encoded, rows.index)
    encoded = job.encoded
    if job.data.series is not None:
        later = job.validation.joined(rows)
        model, encoded, whole = fitted_series(
            model, encoded, job.data.series.history, job.data, later
        )
        y = rows.encode_targets(model.target)
        model, encoded = with_widenings(model, encoded, whole, rows.index, y)
    all_labelled = torch.ones(len(rows), dtype=torch.bool)
    y = rows.encode_targets(model.target)
    scored = score_held_out(model, encoded, HeldOut(rows.index, y, all_labelled, rows.dependence))
    return calibrated_on(model, encoded, scored, job.unlisted(scored.y))
