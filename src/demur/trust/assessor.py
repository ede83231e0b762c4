"""What vouches for a predictor: intervals or label sets, alarms, and their reasons."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.data.structure import Structure
from demur.encoding.encoder import Chunk, Encoded, Encoder
from demur.encoding.table.reasons import or_else, with_remark
from demur.encoding.tensors.items import is_dataset, with_own_targets
from demur.errors import InputError
from demur.likelihood.poisson import Poisson
from demur.predictors.base import Predictor
from demur.saved import Saved
from demur.tasks import TASKS
from demur.tasks.bias import PositiveShiftAndSlope
from demur.tasks.conformity import Conformity
from demur.tasks.intervals import Intervals
from demur.tasks.prediction import Prediction
from demur.tasks.quantity import Quantity
from demur.tasks.target import Target, check_applies, labels_of, task_name
from demur.tasks.target_values import read_targets, target_frame
from demur.torch_settings import in_standard_torch
from demur.trust.batch_check import BatchCheck, Counts, may_show_faults
from demur.trust.calibration import Calibration
from demur.trust.detector import UNREADABLE, Detector
from demur.trust.marks import marks_for, views_of
from demur.trust.overlap import BloomFilter
from demur.trust.reference import Reference
from demur.trust.request import USUAL_COVERAGE, Request, make_request, quantile_positions
from demur.trust.signals.base import Observation
from demur.trust.signals.output import Output, OutputDeviation
from demur.trust.signals.patches import PatchEnergy
from demur.trust.signals.priors import PriorEnergy
from demur.trust.stored import StoredRows
from demur.trust.summaries import Summaries

_header = lru_cache(maxsize=16)(pd.Index)
"""To build it for each call would be a twentieth of the time that one row takes."""


def reference_of(stored: StoredRows | None, summaries: Summaries | None) -> Reference | None:
    if stored is not None:
        return stored.training
    return None if summaries is None else summaries.centres


@dataclass
class Record(Saved):
    """Facts about the fit."""

    keys = "seed max_stored_rows row_counts notes reweighted"
    seed: int
    max_stored_rows: int
    row_counts: dict[str, int]
    notes: list[str]
    reweighted: bool
    """Whether weights set the mix of classes. That bias is wanted, so nothing corrects it."""


@dataclass
class Assessor:
    encoder: Encoder
    target: Target | None
    conformity: Conformity | None
    """Novelty detection has neither this nor a target."""
    predictor: Predictor
    detector: Detector
    stored: StoredRows | None
    summaries: Summaries | None
    """A model has these or stored rows. One that an earlier release fitted may have neither."""
    seen: BloomFilter | None
    record: Record
    structure: Structure
    batch_check: BatchCheck
    confidences: Tensor | None
    """A classifier's, on rows that do not calibrate: the candidates for deciding rows. A model of
    an earlier release has none, and takes those of its calibration rows."""
    calibration: Calibration | None = None
    correction: Tensor | None = None
    """Of the predictor's bias, from outcomes."""

    @property
    def task(self) -> str:
        return task_name(self.target)

    @property
    def reference(self) -> Reference | None:
        return reference_of(self.stored, self.summaries)

    @property
    def context_columns(self) -> list[str]:
        """Columns that are no inputs, but are worth reading from a file that has them."""
        weights = self.structure.weights and self.structure.weights.column
        names = *self.predictor.columns, self.structure.column, weights, self.encoder.label_column
        return [name for name in (*names, *self.encoder.extra_columns) if name]

    def with_own_targets(self, X: Any, y: Any) -> tuple[Any, Any]:
        """`X` and `y`, with any targets that a Dataset's items hold and this model predicts."""
        return (X, y) if self.target is None else with_own_targets(X, y)

    def encode(self, X: Any) -> Encoded:
        if is_dataset(X) and self.encoder.kind != "tensor":
            raise InputError(
                f"This model was fitted on {self.encoder.noun}, and takes no Dataset. Give the "
                "inputs in the form that `fit` got."
            )
        encoded = self.encoder.encode(X)
        if not len(encoded):
            raise InputError("There is nothing to score: X has 0 sample(s).")
        return encoded

    def read_targets(self, y: Any, n_rows: int) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """The targets that are present, by the same words as in training, and their rows."""
        schema = self.encoder.schema
        missing = () if schema is None else schema.missing
        missing += () if self.target is None else self.target.missing
        labels = labels_of(self.target)
        if self.target is not None and self.target.names:
            y = target_frame(y, self.target.names)
        values, is_present = read_targets(
            y, n_rows, self.task, missing, () if labels is None else set(labels)
        )
        if self.target is not None:
            is_filled = self.target.fills_among(
                values, () if schema is None else schema.not_missing
            )
            is_present[is_present] = ~is_filled
            values = values[~is_filled]
        return values, is_present

    def calibrated(self) -> Calibration:
        if self.calibration is None:
            raise InputError(
                "This model has no calibration rows, so it can promise nothing. "
                "Call calibrate(X, y) with rows that it was not trained on."
            )
        return self.calibration

    def request(self, *levels: float, **options: Any) -> Request:
        return make_request(self.target, self.calibrated(), self.confidences, *levels, **options)

    def alarm_request(self, false_alarm_rate: float) -> Request:
        """For the alarms alone: its intervals and sets mean nothing."""
        scores = self.calibrated().scores
        return Request(scores, scores.checked_rate(false_alarm_rate), 0.0, None, {}, False)

    def quantiles(self, prediction: Prediction, levels: Any) -> NDArray[np.float64]:
        check_applies(self.target, quantiles=True)
        if not np.size(levels):
            raise InputError("Ask for at least one quantile, such as [0.1, 0.9].")
        positions = quantile_positions(self.calibrated(), np.ravel(levels).tolist())
        intervals = cast(Intervals, self.conformity)
        return np.stack([intervals.quantile(prediction, *at).numpy() for at in positions], 1)

    def corrected(self, prediction: Prediction) -> Prediction:
        if self.correction is None:
            return prediction
        corrector = TASKS[self.task].corrector
        if isinstance(likelihood := self.predictor.likelihood, Poisson):
            corrector = PositiveShiftAndSlope(likelihood.zero)
        return corrector.apply(prediction, self.correction)

    def score(self, chunk: Chunk, corrected: bool = True) -> tuple[Prediction, Tensor]:
        """The prediction, and the fused score."""
        prediction = self.predictor.predict(chunk)
        scores = self.detector.score(Observation(chunk, prediction, self.predictor.likelihood))
        if prediction.failed is not None:
            scores = scores.masked_fill(prediction.failed, UNREADABLE)
        scores = scores.masked_fill(chunk.unreadable, UNREADABLE)
        return self.corrected(prediction) if corrected else prediction, scores

    def energy(self, chunk: Chunk) -> Tensor:
        for signal in self.detector.signals:
            if isinstance(signal, PriorEnergy | PatchEnergy):
                return signal.score(Observation(chunk, self.predictor.predict(chunk), None))
        return self.predictor.own_score(chunk, "epds")

    def score_rows(
        self, encoded: Encoded, rows: Tensor | None = None, corrected: bool = True
    ) -> tuple[Prediction, Tensor]:
        """`score` over many rows, without the members."""

        def measure(chunk: Chunk) -> tuple[Tensor, ...]:
            prediction, scores = self.score(chunk, corrected)
            return *prediction.summary, scores

        with self.predictor.threads_for(encoded):
            *summary, scores = encoded.collect(measure, rows)
        return Prediction.of_summary(summary), scores

    def output(
        self, encoded: Encoded, rows: Tensor | None = None, prediction: Prediction | None = None
    ) -> Output | None:
        """For a guarded model: its `prediction` for `rows`, and what they suggest."""
        signals = (s for s in self.detector.signals if isinstance(s, OutputDeviation))
        if (signal := next(signals, None)) is None:
            return None
        expected = encoded.collect(lambda chunk: signal.expected(chunk.points), rows)
        prediction = prediction or self.predictor.predict_rows(encoded, rows)
        return signal.output(expected, prediction, self.target)

    def marks(
        self, encoded: Encoded, prediction: Prediction | None = None, counts: Counts | None = None
    ) -> NDArray[np.object_]:
        """For each row, the fault of its batch that concerns it, if any. `counts` are those of the
        whole batch, where it is read in parts."""
        if counts is None and not may_show_faults(encoded):
            return np.full(len(encoded), "", object)
        output = self.output(encoded, prediction=prediction)
        findings = self.batch_check.findings(views_of(encoded, output), counts)
        return marks_for(findings, encoded, self.reference, output)

    def with_doubts(
        self, marks: NDArray[np.object_], encoded: Encoded, prediction: Prediction
    ) -> NDArray[np.object_]:
        """Those are no faults of the data, so only `assess` and `evaluate` heed them."""
        doubts = encoded.doubts()
        has_series = encoded.baseline(torch.arange(0)) is not None
        if has_series and isinstance(self.target, Quantity) and self.calibration is not None:
            # The bound would turn such a forecast into an interval of no width.
            lowest, highest = self.target.limits
            beyond = (lowest - prediction.value).maximum(prediction.value - highest)
            reach = min(self.calibration.conformity.bound(USUAL_COVERAGE), 1)
            rows = (beyond > reach * prediction.deviation).nonzero()[:, 0].tolist()
            reason = f"the series heads beyond the bounds {tuple(self.target.bounds)}"
            doubts |= dict.fromkeys(rows, reason)
        for row, doubt in doubts.items():
            marks[row] = marks[row] or doubt
        return marks

    def results(
        self, prediction: Prediction, scores: Tensor, request: Request, marked: Tensor | None = None
    ) -> dict[str, Tensor]:
        """All of `assess` but the reasons. Evaluation and export use it too.

        This alone says whether a row is flagged or decided. `marked` are the rows with `marks`.
        """
        results = {}
        if self.conformity is not None:
            results = self.conformity.results(prediction, request.threshold)
            if "members" not in self.predictor.offers:
                # A single model cannot tell what it does not know, and a zero would claim to.
                results["epistemic"] = torch.full_like(scores, torch.nan)
        p_values = request.scores.p_values(scores)
        is_flagged = (p_values <= request.false_alarm_rate) | (scores >= UNREADABLE)
        if marked is not None:
            is_flagged = is_flagged | marked
        results |= {"ood_score": scores, "ood_p_value": p_values, "is_ood": is_flagged}
        if request.least_confidence is not None:
            is_sure = results["confidence"] >= request.least_confidence
            is_in_set = results["label_set"].long().gather(1, results["prediction"][:, None]) > 0
            results["decided"] = is_sure & is_in_set[:, 0] & ~is_flagged
        for name, (position, side) in request.quantiles.items():
            results[name] = cast(Intervals, self.conformity).quantile(prediction, position, side)
        return results

    def assess(
        self, encoded: Encoded, request: Request, index: Any = None, counts: Counts | None = None
    ) -> pd.DataFrame:
        with self.predictor.threads_for(encoded):
            prediction, scores = self.score_rows(encoded)
            marks = self.with_doubts(self.marks(encoded, prediction, counts), encoded, prediction)
            results = self.results(prediction, scores, request, torch.from_numpy(marks != ""))
            rate = request.false_alarm_rate
            reasons = self.reasons(encoded, scores, results["is_ood"], marks, rate)
        if self.conformity is None:
            columns = [(name, values.numpy()) for name, values in results.items()]
        else:
            columns = list(self.conformity.columns(results, request.probabilities).items())
        columns.insert([name for name, _ in columns].index("is_ood") + 1, ("reason", reasons))
        names, values = zip(*columns, strict=True)
        frame = pd.DataFrame(dict(enumerate(values)), index, copy=False)
        frame.columns = _header(names).copy()
        return frame

    @in_standard_torch
    def reasons(
        self,
        encoded: Encoded,
        scores: Tensor,
        wanted: Tensor,
        marks: NDArray[np.object_],
        rate: float,
    ) -> NDArray[np.object_]:
        """What is strange about each row that the mask `wanted` picks. The others get "".

        A mark is the reason only if the row has none of its own, at this false-alarm `rate`.
        """
        if not wanted.any():
            return np.full(len(encoded), "", object)
        reasons = np.where(wanted.numpy(), marks, "")
        broken = scores >= UNREADABLE
        is_strange = self.calibrated().scores.p_values(scores) <= rate
        if len(rows := (wanted & is_strange & ~broken).nonzero()[:, 0]):
            found = encoded.reasons(rows, self.reference, partial(self._findings, encoded))
            # A table's reasons speak of its cells alone.
            if self.encoder.schema is not None and (output := self.output(encoded, rows)):
                found = list(map(with_remark, found, output.remarks()))
            reasons[rows.numpy()] = list(map(or_else, found, marks[rows.numpy()]))
        if len(rows := (wanted & broken).nonzero()[:, 0]):
            reasons[rows.numpy()] = self.faults(encoded, rows)
        return reasons

    def faults(self, encoded: Encoded, rows: Tensor) -> list[str]:
        """Why each of `rows` has no score."""
        readable = [row for row in rows.tolist() if row not in encoded.faults]
        faults = dict(encoded.faults)
        for chunk in encoded.chunks(torch.tensor(readable, dtype=torch.long)):
            faults |= zip(chunk.rows.tolist(), self.predictor.faults(chunk), strict=True)
        return [faults[row] for row in rows.tolist()]

    def _findings(self, encoded: Encoded, rows: Tensor) -> Iterator[str]:
        for chunk in encoded.chunks(rows):
            seen = Observation(chunk, self.predictor.predict(chunk), self.predictor.likelihood)
            for row, signal in enumerate(self.detector.strongest(seen)):
                yield signal.describe(seen, row, self.target)

    def most_similar(self, chunk: Chunk, prediction: Prediction, count: int) -> Tensor:
        """The positions [B, count] of the `reference`'s points that are most like each input."""
        reference = cast(Reference, self.reference)
        by_features = self.encoder.similar_by_features and prediction.members is not None
        if by_features and reference.features is not None:
            projected = reference.features.of_members(cast(Tensor, prediction.features))
            return reference.feature_index.nearest(projected, count)[1]
        return reference.index.nearest(chunk.points, count)[1]
