"""A fitted model: everything that scoring needs."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.encoding.encoder import Encoded, Encoder
from demur.ensemble import Ensemble
from demur.ensemble.mlp import BatchedMLP
from demur.estimators.modality import Modality
from demur.estimators.tasks import Task
from demur.method import Method, Plan
from demur.randomness import seeded
from demur.training import History
from demur.trust.conformal import Calibration
from demur.trust.detector import UNREADABLE, Detector
from demur.trust.signals import View


def ready_to_score(ensemble: Ensemble) -> Ensemble:
    """MLPs score in float64, which is cheap, so a row's result is the same in any batch."""
    ensemble.eval().requires_grad_(False)
    return ensemble.double() if isinstance(ensemble.bodies, BatchedMLP) else ensemble


def look(ensemble: Ensemble, encoder: Encoder, x: Tensor, index: Tensor, surprise: Tensor) -> View:
    with torch.no_grad():
        features = ensemble.features(x.to(ensemble.head.weight))
        outputs = ensemble.head(features).cpu().double()
    return View(index, x, encoder.points(x), features.cpu(), outputs, surprise)


def views(
    ensemble: Ensemble, encoder: Encoder, encoded: Encoded, rows: Tensor | None = None
) -> Iterator[View]:
    """The ensemble's view of `rows`, or of all, in chunks that keep memory flat."""
    rows = torch.arange(len(encoded)) if rows is None else rows
    size = 1024 if len(encoder.space.shape) == 1 else 128
    size = max(1, min(size, 2**22 // math.prod(encoder.space.shape)))
    for index in rows.split(size):
        if len(index):
            yield look(ensemble, encoder, encoded[index], index, encoded.surprise(index))


@dataclass
class Model:
    modality: Modality
    encoder: Encoder
    task: Task
    ensemble: Ensemble
    detector: Detector
    calibration: Calibration | None
    max_stored_rows: int
    method: Method
    plan: Plan
    seed: int
    history: History
    row_counts: dict[str, int]
    notes: list[str]

    def views(self, encoded: Encoded, rows: Tensor | None = None) -> Iterator[View]:
        return views(self.ensemble, self.encoder, encoded, rows)

    def collect(
        self,
        encoded: Encoded,
        measure: Callable[[View], tuple[Tensor, ...]],
        rows: Tensor | None = None,
    ) -> list[Tensor]:
        """The tensors [B, ...] that `measure` gives for each chunk, joined over the chunks."""
        n_rows, done = len(encoded if rows is None else rows), 0
        results: list[Tensor] = []
        for view in self.views(encoded, rows):
            parts = measure(view)
            # Filling one block, unlike keeping many small ones, does not fragment the heap.
            results = results or [part.new_empty(n_rows, *part.shape[1:]) for part in parts]
            for result, part in zip(results, parts, strict=True):
                result[done : done + len(part)] = part
            done += len(view.index)
        return results

    def check_whole(self) -> None:
        """Score one made-up input, which fails if the parts do not fit together."""
        x = torch.zeros(1, *self.encoder.space.shape)
        view = look(self.ensemble, self.encoder, x, torch.arange(1), torch.zeros(1))
        self.task.columns(*self.task.summarise(view.outputs), threshold=1.0)
        scores = self.detector.score(view, self.task.likelihood)
        if self.calibration is not None:
            self.calibration.p_values(scores)

    def fused_score(self, encoded: Encoded, view: View) -> Tensor:
        scores = self.detector.score(view, self.task.likelihood)
        if encoded.faults:
            scores[[row in encoded.faults for row in view.index.tolist()],] = UNREADABLE
        return scores.masked_fill(~view.outputs.isfinite().all(2).all(0), UNREADABLE)

    def alarms(self, scores: Tensor, false_alarm_rate: float) -> tuple[Tensor, Tensor]:
        """The p-values of fused `scores`, and which of them are flagged."""
        assert self.calibration is not None
        p_values = self.calibration.p_values(scores)
        return p_values, (p_values <= false_alarm_rate) | (scores >= UNREADABLE)

    def reasons(self, encoded: Encoded, scores: Tensor, wanted: Tensor) -> NDArray[np.object_]:
        """What is strange about each row that the mask `wanted` picks. The others get ""."""
        reasons, broken = np.full(len(encoded), "", object), scores >= UNREADABLE
        if len(rows := (wanted & ~broken).nonzero()[:, 0]):
            reasons[rows.numpy()] = self.modality.reasons(self, encoded, rows)
        for row in (wanted & broken).nonzero()[:, 0].tolist():
            reasons[row] = encoded.faults.get(row, "the network's outputs are not finite")
        return reasons

    def calibrate(self, encoded: Encoded, rows: Tensor, y: Tensor) -> None:
        """Renew both guarantees from `rows`, whose encoded targets are `y`."""
        targets = y.new_zeros(len(encoded)).index_copy(0, rows, y)
        if len(rows) > self.max_stored_rows:
            # The drift test needs the stored rows to be a random sample, even of a sorted file.
            rows = rows[torch.randperm(len(rows), generator=seeded(self.seed))]

        def measure(view: View) -> tuple[Tensor, Tensor]:
            conformity = self.task.conformity(view.outputs, targets[view.index])
            return self.fused_score(encoded, view), conformity.nan_to_num(math.inf, math.inf)

        scores, conformity = self.collect(encoded, measure, rows)
        kept = rows[: self.max_stored_rows]
        points = [self.encoder.points(encoded[part]) for part in kept.split(256) if len(part)]
        self.calibration = Calibration(
            scores,
            conformity,
            torch.cat(points).float() if points else torch.empty(0, 0),
            tolerance=1e-9 if self.ensemble.head.weight.dtype == torch.float64 else 1e-4,
        )
        self.row_counts["calibration"] = len(rows)
