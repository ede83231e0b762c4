"""Fitting a model's signals and their fusion, and choosing the rows that it stores."""

from collections.abc import Iterator
from typing import cast

import torch
from torch import Tensor

from demur.data.dataset import Dataset
from demur.data.split import VALIDATION_ROWS, known_rows
from demur.fitting.job import Job
from demur.predictors.base import Predictor
from demur.tasks.classes import Classes
from demur.tasks.target import task_name
from demur.trust.detector import Detector, Fusion
from demur.trust.signals.base import Observation, OrdinaryRows
from demur.trust.signals.weights import fit_signals
from demur.trust.stored import StoredFeatures, TrainingRows, joined_features

MIN_MEASURED_ROWS = 5000


def fit_detector(job: Job, predictor: Predictor) -> tuple[Detector, TrainingRows | None]:
    training = job.start.split.training
    known = known_rows(job.start.split, job.options.seed)
    # The scales must be set by rows that are not stored, or their distances would be zero.
    unvalidated = known if job.target is not None else training
    rows = _ordinary_rows(job, predictor, unvalidated)
    weights = fit_signals(rows, task_name(job.target), job.encoded.encoder.profile)
    fusion = Fusion.fit(weights, _held_out(job, predictor))
    if len(unvalidated) < min(len(known), job.options.max_stored_rows):
        rows = _ordinary_rows(job, predictor, known)
        weights = fit_signals(rows, task_name(job.target), job.encoded.encoder.profile)
    return Detector(list(weights), fusion, rows.gaussian), rows.stored


def _held_out(job: Job, predictor: Predictor) -> Iterator[Observation]:
    rows = job.validation
    if len(rows) < VALIDATION_ROWS[0]:
        # A table too small to spare enough validation rows has to judge by its training rows too.
        rows = rows.joined(job.training)
    for chunk in job.encoded.chunks(rows.index):
        yield Observation(chunk, predictor.predict(chunk), predictor.likelihood)


def _ordinary_rows(job: Job, predictor: Predictor, known: Dataset) -> OrdinaryRows:
    max_rows = job.options.max_stored_rows
    measured = known
    if isinstance(job.target, Classes):
        # Only the rows with targets show how a class varies, and a Guard's reference has none.
        measured = job.start.split.training
    measured = measured.head(max(max_rows, MIN_MEASURED_ROWS))
    classes = measured.classes(job.target)
    if classes is None:
        classes = torch.zeros(len(measured), dtype=torch.long)
    stored = None
    if max_rows:
        kept = known.head(max_rows)
        stored = TrainingRows(
            points=_points(job, kept).float(),
            dependence=kept.dependence,
            features=_features(job, predictor, measured, classes),
            originals=job.encoded.originals(kept.index),
        )
    text_ids = job.encoded.encoder.text_ids
    return OrdinaryRows(_points(job, measured), classes, text_ids, predictor.offers, stored)


def _points(job: Job, rows: Dataset) -> Tensor:
    return job.encoded.collect(lambda chunk: (chunk.points,), rows.index)[0]


def _features(
    job: Job, predictor: Predictor, rows: Dataset, classes: Tensor
) -> StoredFeatures | None:
    if "features" not in predictor.offers:
        return None
    chunks = job.encoded.chunks(rows.index)
    features = torch.cat([joined_features(cast(Tensor, predictor.features(c))) for c in chunks])
    return StoredFeatures.fit(features, classes, job.options.max_stored_rows)
