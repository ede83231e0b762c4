"""Judging each row of a small data set by a model that was fitted without its fold.

These models are not kept, as those of CV+ would be: the centres of clusters of overlapping rows
could be subtracted, and would give the rows away.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from demur.data.dataset import Dataset
from demur.data.split import advise_on_count
from demur.encoding.encoder import Chunk
from demur.fitting.detector import fit_signals_of
from demur.fitting.job import Job, Trained
from demur.notices import note, warn
from demur.predictors.base import Predictor
from demur.tasks.prediction import Prediction
from demur.trust.assessor import Assessor
from demur.trust.detector import Detector, Fusion, measure_signals
from demur.trust.renewal import Scored, calibrated_on
from demur.trust.signals.base import Observation, OrdinaryRows, Signal

MAX_ROWS_UNDER_ONE = 38
"""With so many, the threshold for 5% is the single highest score."""
STRAY = 2.0
USUAL_HIGHEST = 1.5
"""The fused score that one ordinary input in ten reaches."""


class Fold(NamedTuple):
    """The readable rows of one fold, and what a model of the other folds made of them."""

    rows: Dataset
    y: Tensor
    signals: dict[str, Tensor]
    surprise: Tensor
    prediction: Prediction
    is_unlisted: Tensor
    """Whether no other row, or no other group, has a row's class."""


def judge_fold(job: Job, train: Callable[[Job], Trained]) -> Fold:
    """`job` has the fold as its calibration rows."""
    predictor = train(job).predictor
    signals = list(fit_signals_of(job, predictor)[0])

    def measure(chunk: Chunk) -> tuple[Tensor, ...]:
        prediction = predictor.predict(chunk)
        values = measure_signals(signals, Observation(chunk, prediction, predictor.likelihood))
        is_readable = ~chunk.unreadable & values.isfinite().all(1) & prediction.is_answered
        return is_readable, values, chunk.surprise, *prediction.summary

    rows = job.start.split.calibration
    is_readable, *parts = job.encoded.collect(measure, rows.index)
    values, surprise, *summary = (part[is_readable] for part in parts)
    rows = rows.take(is_readable.numpy())
    y = rows.encode_targets(job.target)
    by_label = dict(zip((signal.label for signal in signals), values.T, strict=True))
    is_unlisted = job.unlisted(y)
    if is_unlisted.any():
        is_unlisted &= _is_alone_in_its_class(rows, y)
    return Fold(rows, y, by_label, surprise, Prediction.of_summary(summary), is_unlisted)


def _is_alone_in_its_class(rows: Dataset, y: Tensor) -> Tensor:
    """Two of a class that fell into one fold are no sign that new rows will have new classes."""
    units = pd.Series(rows.rows if rows.groups is None else rows.groups)
    return torch.tensor(units.groupby(y.numpy()).transform("nunique").to_numpy() == 1)


@dataclass(frozen=True)
class CrossValidation:
    folds: Sequence[Fold]

    @classmethod
    def of(cls, folds: Iterable[Fold]) -> Self | None:
        judged = [fold for fold in folds if len(fold.rows)]
        return cls(judged) if len(judged) > 1 else None

    def _joined(self, name: str) -> Tensor:
        return torch.cat([getattr(fold, name) for fold in self.folds])

    def _has(self, signal: Signal) -> bool:
        """A fold's model may lack a signal, for want of rows."""
        return all(signal.label in fold.signals for fold in self.folds)

    def _values(self, signals: Iterable[Signal]) -> Tensor:
        """[n, S]."""
        columns = ([fold.signals[signal.label] for fold in self.folds] for signal in signals)
        return torch.stack([torch.cat(parts) for parts in columns], 1)

    def fit_detector(self, job: Job, predictor: Predictor) -> tuple[Detector, OrdinaryRows]:
        """All rows set the signals' scales, where a dozen validation rows would set them badly."""
        weights, rows = fit_signals_of(job, predictor)
        weights = {signal: weight for signal, weight in weights.items() if self._has(signal)}
        fusion = Fusion.fit(weights, self._values(weights))
        return Detector(list(weights), fusion, rows.gaussian), rows

    def calibrate(self, model: Assessor, job: Job) -> Assessor:
        rows = reduce(Dataset.joined, (fold.rows for fold in self.folds))
        scored = self._scored(rows, model.detector)
        if job.encoded.patches is not None:
            scored = _without_a_stray(scored, job)
        unit = "rows" if rows.groups is None else "groups"
        count = len(scored.rows) if rows.groups is None else len(np.unique(rows.groups))
        note(
            f"With so few {unit}, each one both trains and calibrates, by cross-validation. The "
            "promises are then close, but not exact. To set some aside instead, use "
            "--calibration-fraction (in Python: calibration_fraction)."
        )
        advise_on_count(count, unit)
        is_unlisted = self._joined("is_unlisted")
        return calibrated_on(model, job.encoded, scored, is_unlisted, is_cross_validated=True)

    def _scored(self, rows: Dataset, detector: Detector) -> Scored:
        summaries = zip(*(fold.prediction.summary for fold in self.folds), strict=True)
        return Scored(
            rows=rows.index,
            scores=detector.fused(self._values(detector.signals), self._joined("surprise")),
            dependence=rows.dependence,
            labelled=torch.ones(len(rows), dtype=torch.bool),
            raw=Prediction.of_summary([torch.cat(parts) for parts in summaries]),
            y=self._joined("y"),
        )


def _without_a_stray(scored: Scored, job: Job) -> Scored:
    """Among few photographs, one faulty one would set the threshold above every defect."""
    (highest, second), (place, _) = (part.tolist() for part in scored.scores.topk(2))
    if len(scored.rows) > MAX_ROWS_UNDER_ONE or highest < STRAY * max(second, USUAL_HIGHEST):
        return scored
    warn(
        "One image is far stranger than all the others, so it does not calibrate the alarm. If it "
        "is faulty, remove it and fit again: until then, its kind of defect may pass.",
        f"It is {job.encoded.identify(int(scored.rows[place]))[1]}.",
    )
    kept = torch.arange(len(scored.rows)) != place
    return Scored(
        scored.rows[kept],
        scored.scores[kept],
        scored.dependence.take(kept),
        scored.labelled[kept],
        scored.raw.take(kept),
        scored.y[kept],
    )
