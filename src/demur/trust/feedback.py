"""Keeping the long-run rates as outcomes arrive, whatever the drift.

For each rate α, the *debt* is the number of misses so far, less α for every row. The threshold is
the recent scores' conformal quantile at the rate α − debt / horizon: adaptive conformal inference
(Gibbs and Candès 2021). Where that asks for more than the largest recent score, the threshold stays
there, and rises smoothly with a large debt instead of jumping to infinity, as in conformal PID
control (Angelopoulos et al. 2023). So while scores are bounded the debt is too, and the share of
misses over T rows is at most α + debt / T.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from demur.saved import Saved
from demur.tasks import TASKS
from demur.tasks.bias import Corrector
from demur.tasks.prediction import Prediction
from demur.tasks.target import Target
from demur.trust.conformal import Columns, Scale

RATES = torch.cat([torch.arange(995, 100, -5), torch.arange(100, 0, -1)]).double() / 1000
"""Falling. A rate between two of these is served by the smaller."""

MAX_ROWS = 5000
HALF_LIVES = (16.0, 64.0, 256.0, 1024.0, 4096.0)
JUDGED_BATCHES = 8
SHARPNESS = 30.0
"""A correction that has lately been 1/30 worse than the best gets 1/e of its weight."""


@dataclass(frozen=True)
class Responsiveness(Saved):
    """How fast to follow, in usual batches but no fewer than `min_rows`."""

    keys = "window horizon min_rows"
    window: float = 2.0
    horizon: float = 4.0
    min_rows: int = 200

    def recent(self, scores: Tensor, batch: float) -> Tensor:
        return scores[-max(round(self.window * batch), self.min_rows) :]

    def _horizon(self, batch: float) -> float:
        return max(self.horizon * batch, self.min_rows)

    def scale(self, scores: Tensor, debts: Tensor, batch: float, tolerance: float) -> Scale:
        ranked = self.recent(scores, batch).sort().values
        rates = (RATES - debts / self._horizon(batch)).cummin(0).values
        ranks = ((len(ranked) + 1) * (1 - rates) - 1e-9).ceil().long()
        # The largest recent score repays a debt unless scores keep rising, so it takes a large one
        # to go further. Otherwise one bad week would blind the alarm even to wild rows.
        shortfall = (-rates * self.horizon - 1).clamp_min(0)
        step = (ranked[-1] - ranked.median()).clamp_min(0.1)
        edges = ranked[ranks.clamp(1, len(ranked)) - 1] + step * shortfall
        # Few rows support no smaller a rate here than they do in calibration.
        possible = (len(scores) + 1) * RATES >= 1 - 1e-9
        return Scale(edges[possible], torch.cat([RATES.new_ones(1), RATES[possible]]), tolerance)

    def debts(self, debts: Tensor, p_values: Tensor, batch: float) -> Tensor:
        misses = torch.searchsorted(p_values.sort().values, RATES, right=True)
        # Credit is capped, or a long calm would blunt the answer to the next change.
        credit = torch.minimum(RATES, 1 - RATES) * self._horizon(batch) / 2
        return (debts + misses - RATES * len(p_values)).maximum(-credit)


@dataclass(frozen=True)
class Tracker(Saved):
    """One stream of scores, oldest first."""

    keys = "scores debts batch pace"
    scores: Tensor
    debts: Tensor
    batch: float = 0.0
    responsiveness: Responsiveness = Responsiveness()

    @classmethod
    def start(cls, scores: Tensor) -> Self:
        return cls(scores[scores.isfinite()][-MAX_ROWS:], torch.zeros_like(RATES))

    def scale(self, tolerance: float) -> Scale:
        if not self.batch or not len(self.scores):
            return Scale.of(self.scores, tolerance)
        return self.responsiveness.scale(self.scores, self.debts, self.batch, tolerance)

    def after(self, scores: Tensor, before: Scale) -> "Tracker":
        """`before` is the scale that these `scores` were judged by."""
        if not len(scores):
            return self
        # One vast batch must not slow all that follow.
        size = min(len(scores), MAX_ROWS)
        batch = (3 * self.batch + size) / 4 if self.batch else size
        debts = self.responsiveness.debts(self.debts, before.p_values(scores), batch)
        return Tracker(
            torch.cat([self.scores, scores])[-MAX_ROWS:], debts, batch, self.responsiveness
        )


@dataclass(frozen=True)
class Bias(Saved):
    """Corrections that forget at several speeds, and none, weighted by how each has lately done."""

    keys = "statistics losses"
    statistics: Tensor
    """The corrector's, summed with each half-life: [H, S]."""
    losses: Tensor

    def corrections(self, corrector: Corrector) -> Tensor:
        found = torch.stack([corrector.solve(row) for row in self.statistics])
        return torch.cat([found, torch.zeros_like(found[:1])])

    def correction(self, corrector: Corrector) -> Tensor:
        excess = self.losses / self.losses.min().clamp_min(1e-12)
        return (-SHARPNESS * excess).softmax(0) @ self.corrections(corrector)

    @classmethod
    def after(cls, old: "Bias | None", target: Target, raw: Prediction, y: Tensor) -> Self:
        """`raw` are the predictor's own predictions for `y`, oldest first."""
        corrector = TASKS[target.task].corrector
        each = corrector.statistics(raw, y)
        if old is None:
            count = len(HALF_LIVES)
            old = cls(each.new_zeros(count, each.shape[1]), each.new_zeros(count + 1))
        losses = [target.loss(corrector.apply(raw, c), y).sum() for c in old.corrections(corrector)]
        memory = max(JUDGED_BATCHES * len(y), Responsiveness.min_rows)
        half_lives = torch.tensor(HALF_LIVES).double()[:, None]
        weights = 0.5 ** (torch.arange(len(y) - 1, -1, -1) / half_lives)
        statistics = 0.5 ** (len(y) / half_lives) * old.statistics + weights @ each
        return cls(statistics, 0.5 ** (len(y) / memory) * old.losses + torch.stack(losses))


def joined(old: Columns, new: Columns) -> Columns:
    """The latest rows. A column that the old ones lack is shorter, and lines up from the end."""
    return {
        name: torch.cat([old.get(name, part[:0]), part])[-MAX_ROWS:] for name, part in new.items()
    }
