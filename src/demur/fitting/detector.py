"""Fitting a model's signals and their fusion."""

from collections.abc import Iterator

from demur.data.split import VALIDATION_ROWS, known_rows
from demur.fitting.job import Job
from demur.fitting.reference import ordinary_rows
from demur.predictors.base import Predictor
from demur.tasks.target import task_name
from demur.trust.detector import Detector, Fusion
from demur.trust.signals.base import Observation, OrdinaryRows
from demur.trust.signals.weights import fit_signals, weights_for

AMPLE_ROWS = 20_000
"""Beside so many rows, the validation rows would add too little to be worth a second clustering."""


def fit_detector(job: Job, predictor: Predictor) -> tuple[Detector, OrdinaryRows]:
    wanted = weights_for(task_name(job.target), job.encoded.encoder.profile, predictor.offers)
    if job.data.series is not None:
        # Series differ in size, so no one fit describes their outputs. Members see the date.
        wanted = {name: w for name, w in wanted.items() if name not in ("output", "epds")}
    known = known_rows(job.start.split, job.options.seed)
    # The scales must be set by rows that are no part of the reference, or they would be too near.
    unvalidated = known if job.target is not None else job.start.split.training.originals()
    rows = ordinary_rows(job, predictor, unvalidated, wanted)
    weights = fit_signals(rows, wanted)
    fusion = Fusion.fit(weights, _held_out(job, predictor))
    n_kept = min(len(known), job.options.max_stored_rows or AMPLE_ROWS)
    if len(unvalidated) < n_kept:
        rows = ordinary_rows(job, predictor, known, wanted)
        weights = fit_signals(rows, wanted)
    return Detector(list(weights), fusion, rows.gaussian), rows


def _held_out(job: Job, predictor: Predictor) -> Iterator[Observation]:
    rows = job.validation
    if len(rows) < VALIDATION_ROWS[0]:
        # A table too small to spare enough validation rows has to judge by its training rows too.
        rows = rows.joined(job.training)
    for chunk in job.encoded.chunks(rows.index):
        yield Observation(chunk, predictor.predict(chunk), predictor.likelihood)
