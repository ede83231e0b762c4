"""What vouches for a predictor: intervals or label sets, alarms, and their reasons."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.encoding.encoder import Chunk, Encoded, Encoder, warn_of_empty_columns
from demur.errors import InputError
from demur.neighbours import nearest
from demur.predictors.base import Predictor
from demur.randomness import seeded
from demur.saved import Saved
from demur.tasks import Prediction, Task
from demur.trust.conformal import Alarms, Coverage
from demur.trust.detector import UNREADABLE, Detector


@dataclass
class Record(Saved):
    """Facts about the fit."""

    keys = "seed max_stored_rows row_counts notes"
    seed: int
    max_stored_rows: int
    row_counts: dict[str, int]
    notes: list[str]


class Request(NamedTuple):
    """What the user asked for, checked once against the calibration rows."""

    alarms: Alarms
    false_alarm_rate: float
    threshold: float


@dataclass
class Assessor:
    encoder: Encoder
    task: Task
    predictor: Predictor
    detector: Detector
    record: Record
    alarms: Alarms | None = None
    coverage: Coverage | None = None

    def encode(self, X: Any) -> Encoded:
        encoded = self.encoder.encode(X)
        if not len(encoded):
            raise InputError("There is nothing to score: X has 0 sample(s).")
        warn_of_empty_columns(encoded.empty_columns(), len(encoded))
        return encoded

    def calibrated(self) -> tuple[Alarms, Coverage]:
        if self.alarms is None or self.coverage is None:
            raise InputError(
                "This model has no calibration rows, so it can promise nothing. "
                "Call calibrate(X, y) with rows that it was not trained on."
            )
        return self.alarms, self.coverage

    def request(self, false_alarm_rate: float, coverage: float) -> Request:
        alarms, errors = self.calibrated()
        threshold = errors.threshold(coverage)
        alarms.check_rate(false_alarm_rate)
        return Request(alarms, false_alarm_rate, threshold)

    def score(self, chunk: Chunk) -> tuple[Prediction, Tensor]:
        """The prediction, and the fused score."""
        prediction = self.predictor.predict(chunk)
        scores = self.detector.score(chunk, prediction, self.task.likelihood)
        if prediction.failed is not None:
            scores = scores.masked_fill(prediction.failed, UNREADABLE)
        return prediction, scores.masked_fill(chunk.unreadable, UNREADABLE)

    def score_rows(self, encoded: Encoded, rows: Tensor | None = None) -> tuple[Prediction, Tensor]:
        """`score` over many rows, without the members."""

        def measure(chunk: Chunk) -> tuple[Tensor, ...]:
            prediction, scores = self.score(chunk)
            return *prediction.summary, scores

        value, aleatoric, epistemic, scores = encoded.collect(measure, rows)
        return Prediction(value, aleatoric, epistemic), scores

    def results(
        self, prediction: Prediction, scores: Tensor, request: Request
    ) -> dict[str, Tensor]:
        """All of `assess` but the reasons. Evaluation and export use it too."""
        p_values = request.alarms.p_values(scores)
        return self.task.results(prediction, request.threshold) | {
            "ood_score": scores,
            "ood_p_value": p_values,
            "is_ood": (p_values <= request.false_alarm_rate) | (scores >= UNREADABLE),
        }

    def assess(self, encoded: Encoded, request: Request) -> pd.DataFrame:
        results = self.results(*self.score_rows(encoded), request)
        reasons = self.reasons(encoded, results["ood_score"], results["is_ood"])
        return pd.DataFrame(self.task.columns(results) | {"reason": reasons})

    def reasons(self, encoded: Encoded, scores: Tensor, wanted: Tensor) -> NDArray[np.object_]:
        """What is strange about each row that the mask `wanted` picks. The others get ""."""
        reasons, broken = np.full(len(encoded), "", object), scores >= UNREADABLE
        if len(rows := (wanted & ~broken).nonzero()[:, 0]):
            findings = partial(self._findings, encoded)
            reasons[rows.numpy()] = encoded.reasons(rows, self.detector.reference, findings)
        for row in (wanted & broken).nonzero()[:, 0].tolist():
            reasons[row] = encoded.faults.get(row, "the network's outputs are not finite")
        return reasons

    def _findings(self, encoded: Encoded, rows: Tensor) -> Iterator[tuple[str, list[int]]]:
        for chunk in encoded.chunks(rows):
            prediction = self.predictor.predict(chunk)
            strongest = self.detector.evidence(chunk, prediction, self.task.likelihood).argmax(1)
            for row, closest in enumerate(self.most_similar(chunk, prediction, 1).tolist()):
                signal, words = self.detector.names[strongest[row]], ""
                if (members := prediction.members) is not None:
                    words = self.task.in_words(signal, members[:, row], prediction.temperature)
                yield words, closest

    def most_similar(self, chunk: Chunk, prediction: Prediction, count: int) -> Tensor:
        """The positions [B, count] of stored training rows, or [B, 0] if there are none."""
        reference = self.detector.reference
        if not len(reference.bank):
            return torch.empty(len(chunk.x), 0, dtype=torch.long)
        if self.encoder.similar_by_features and prediction.features is not None:
            return reference.nearest_by_features(prediction.features, count)[1]
        return nearest(chunk.points, reference.bank, count)[1]

    def calibrated_on(self, encoded: Encoded, rows: Tensor, y: Tensor) -> "Assessor":
        """With both guarantees renewed from `rows`, whose encoded targets are `y`."""
        record, tolerance = self.record, self.predictor.tolerance
        if len(rows) > record.max_stored_rows:
            # The drift test needs the stored rows to be a random sample, even of a sorted file.
            order = torch.randperm(len(rows), generator=seeded(record.seed))
            rows, y = rows[order], y[order]
        prediction, scores = self.score_rows(encoded, rows)
        points = [chunk.points.float() for chunk in encoded.chunks(rows[: record.max_stored_rows])]
        alarms = Alarms(scores, torch.cat(points) if points else torch.empty(0, 0), tolerance)
        conformity = self.task.conformity(prediction, y).nan_to_num(math.inf, math.inf)
        record = replace(record, row_counts=record.row_counts | {"calibration": len(rows)})
        return replace(self, record=record, alarms=alarms, coverage=Coverage(conformity, tolerance))
