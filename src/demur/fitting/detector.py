"""Fitting a model's signals and their fusion."""

from torch import Tensor

from demur.data.dataset import Dataset
from demur.data.split import VALIDATION_ROWS, known_rows
from demur.encoding.encoder import Chunk
from demur.fitting.job import Job
from demur.fitting.reference import ordinary_rows
from demur.predictors.base import Predictor
from demur.tasks.target import task_name
from demur.trust.detector import Detector, Fusion, measure_signals
from demur.trust.signals.base import Observation, OrdinaryRows, Signal
from demur.trust.signals.weights import fit_signals, weights_for

AMPLE_ROWS = 20_000
"""Beside so many rows, the validation rows would add too little to be worth a second clustering."""


def fit_signals_of(
    job: Job, predictor: Predictor, known: Dataset | None = None
) -> tuple[dict[Signal, float], OrdinaryRows]:
    """With their weights. By default they learn from all the rows that the encoder did."""
    wanted = weights_for(task_name(job.target), job.encoded.encoder.profile, predictor.offers)
    if job.data.series is not None:
        # Series differ in size, so no one fit describes their outputs. Members see the date.
        wanted = {name: w for name, w in wanted.items() if name not in ("output", "epds")}
    if known is None:
        known = known_rows(job.start.split, job.options.seed)
    rows = ordinary_rows(job, predictor, known, wanted)
    return fit_signals(rows, wanted), rows


def fit_detector(job: Job, predictor: Predictor) -> tuple[Detector, OrdinaryRows]:
    known = known_rows(job.start.split, job.options.seed)
    # The scales must be set by rows that are no part of the reference, or they would be too near.
    unvalidated = known if job.target is not None else job.start.split.training.originals()
    weights, rows = fit_signals_of(job, predictor, unvalidated)
    fusion = Fusion.fit(weights, _held_out_values(job, predictor, list(weights)))
    if len(unvalidated) < min(len(known), job.options.max_stored_rows or AMPLE_ROWS):
        weights, rows = fit_signals_of(job, predictor, known)
    return Detector(list(weights), fusion, rows.gaussian), rows


def _held_out_values(job: Job, predictor: Predictor, signals: list[Signal]) -> Tensor:
    def measure(chunk: Chunk) -> tuple[Tensor]:
        seen = Observation(chunk, predictor.predict(chunk), predictor.likelihood)
        return (measure_signals(signals, seen),)

    rows = job.validation.head(VALIDATION_ROWS[1])
    if len(rows) < VALIDATION_ROWS[0]:
        # A table too small to spare enough validation rows has to judge by its training rows too.
        rows = rows.joined(job.training)
    return job.encoded.collect(measure, rows.index)[0]
