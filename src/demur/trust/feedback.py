"""Keeping the long-run rates as outcomes arrive.

For each rate α, the *debt* is the number of misses so far, less α for every row. The threshold is
the recent scores' conformal quantile at the rate α − debt / horizon: adaptive conformal inference
(Gibbs and Candès 2021). Where that asks for more than the largest recent score, the threshold stays
there, and rises smoothly with a large debt instead of jumping to infinity, as in conformal PID
control (Angelopoulos et al. 2023). The share of misses over T rows is at most α + debt / T, apart
from what is forgiven to keep thresholds bounded: most of a backlog's debt, and any beyond a limit.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import torch
from scipy.stats import binom
from torch import Tensor

from demur.saved import Saved
from demur.tasks import TASKS
from demur.tasks.bias import Corrector
from demur.tasks.prediction import Prediction
from demur.tasks.target import Target
from demur.trust.conformal import Scale
from demur.trust.streams import MAX_ROWS, Stream

RATES = torch.cat([torch.arange(995, 100, -5), torch.arange(100, 0, -1)]).double() / 1000
"""Falling. A rate between two of these is served by the smaller."""

COMPARED_BATCHES = 10
MAX_OWED_BATCHES = 3
RULED_OUT = 1e-3
SLIPS = 2
"""So many outcomes that nothing could cover rule out no coverage."""
HALF_LIVES = (16.0, 64.0, 256.0, 1024.0, 4096.0)
JUDGED_BATCHES = 8
SHARPNESS = 30.0
"""A correction that has lately been 1/30 worse than the best gets 1/e of its weight."""


@dataclass(frozen=True)
class Responsiveness(Saved):
    """How fast to follow, in usual batches but no fewer than `min_rows`."""

    keys = "window horizon min_rows min_misses reach"
    window: float = 2.0
    horizon: float = 4.0
    min_rows: int = 200
    min_misses: int = 10
    """A strict rate looks back far enough to expect so many misses."""
    reach: float | None = 2.0
    """No threshold is over so many times what the recent rows need for half its rate."""


@dataclass(frozen=True)
class Tracker(Saved):
    """The thresholds for one kind of score."""

    keys = "scores debts batch pace sizes groups weights"
    scores: Tensor
    """Oldest first."""
    debts: Tensor
    batch: float = 0.0
    """The usual size, or zero before the first."""
    responsiveness: Responsiveness = Responsiveness()
    sizes: list[float] = field(default_factory=list)
    """Of the latest batches."""
    groups: Tensor | None = None
    weights: Tensor | None = None

    @classmethod
    def start(
        cls, scores: Tensor, groups: Tensor | None = None, weights: Tensor | None = None
    ) -> Self:
        return cls(scores, torch.zeros_like(RATES), groups=groups, weights=weights)

    @property
    def history(self) -> Stream:
        return Stream(self.scores, self.groups, self.weights)

    @cached_property
    def _unit(self) -> float:
        """How many of these rows are worth one that is independent, and of the usual weight."""
        if self.groups is None and self.weights is None:
            return 1.0
        return max(len(self.scores) / max(self.history.scale(0).worth, 1), 1.0)

    @property
    def window(self) -> int:
        """How many rows are recent."""
        pace = self.responsiveness
        return round(max(pace.window * self.batch, pace.min_rows * self._unit))

    def _horizon(self, batch: float) -> float:
        pace = self.responsiveness
        return max(pace.horizon * batch, pace.min_rows * self._unit)

    def scale(self, tolerance: float) -> Scale:
        whole = self.history.scale(tolerance)
        if not self.batch or not self.scores.isfinite().any():
            return whole
        # Few rows support no smaller a rate here than they do in calibration.
        is_possible = whole.smallest - 1e-12 <= RATES
        edges = self._edges()[is_possible]
        levels = torch.cat([RATES.new_ones(1), RATES[is_possible]])
        if self.responsiveness.min_misses:
            # Many rows support a smaller one than any that is tracked.
            is_stricter = whole.levels[1:] < levels[-1] - 1e-12
            edges = torch.cat([edges, whole.edges[is_stricter]])
            levels = torch.cat([levels, whole.levels[1:][is_stricter]])
        return Scale(edges.cummax(0).values, levels, tolerance, whole.n_groups)

    def _edges(self) -> Tensor:
        """The threshold for each of `RATES`."""
        pace = self.responsiveness
        rates = (RATES - self.debts / self._horizon(self.batch)).cummin(0).values
        wanted = pace.min_misses * self._unit / RATES
        doublings = ((wanted / self.window).clamp_min(1).log2() - 1e-9).ceil()
        windows = (self.window * 2**doublings).long().clamp_max(len(self.scores))
        # The largest recent score repays a debt unless scores keep rising, so it takes a large one
        # to go further. Otherwise one bad week would blind the alarm even to wild rows.
        shortfall = (-rates * pace.horizon - 1).clamp_min(0)
        coverable = self.history.coverable()
        latest = coverable.scores[-self.window :]
        step = (latest.max() - latest.median()).clamp_min(0.1)
        edges = torch.empty_like(RATES)
        for window in windows.unique().tolist():
            own = windows == window
            recent = coverable.take(slice(-window, None)).scale(0)
            edges[own] = _quantiles(recent, rates[own]) + step * shortfall[own]
            if pace.reach is not None:
                # The floor leaves probabilities alone, which are bounded anyway.
                furthest = (pace.reach * _quantiles(recent, RATES[own] / 2)).clamp_min(1)
                edges[own] = edges[own].minimum(furthest)
        return edges.masked_fill(self._ruled_out(), math.inf)

    def _ruled_out(self) -> Tensor:
        """The `RATES` that no threshold can keep, since too many outcomes are beyond them all."""
        is_beyond = self.scores.isinf()
        if not is_beyond.any():
            return torch.zeros_like(RATES, dtype=torch.bool)
        overall = int(is_beyond.sum()) - SLIPS > RATES * len(is_beyond)
        recent = is_beyond[-self.window :]
        chances = binom.sf(int(recent.sum()) - SLIPS - 1, len(recent), RATES.numpy())
        return overall | torch.from_numpy(chances < RULED_OUT)

    def after(
        self,
        scores: Tensor,
        before: Scale,
        groups: Tensor | None = None,
        weights: Tensor | None = None,
        ceiling: float = math.inf,
        is_late: bool = False,
    ) -> "Tracker":
        """`before` is the scale that these `scores` were judged by. They are kept as no more than
        `ceiling`. Those of a batch that `is_late` say nothing of the present, and are not kept."""
        if not len(scores):
            return self
        new = Stream(scores, groups, weights)
        history = self.history if is_late else self.history.joined(new.capped(ceiling))
        earlier = self.sizes or ([self.batch] if self.batch else [])
        sizes = [*earlier, min(len(scores), MAX_ROWS)][-COMPARED_BATCHES:]
        # The second largest, so that neither one vast batch nor a few stragglers set the pace.
        batch = float(sorted(sizes)[-2:][0])
        debts = self._debts(new, before, batch)
        moved = Tracker(history.scores, debts, batch, sizes=sizes)
        return replace(moved, groups=history.groups, weights=history.weights)

    def _debts(self, new: Stream, before: Scale, batch: float) -> Tensor:
        horizon = self._horizon(batch)
        usual = horizon / self.responsiveness.horizon
        # All rows of a backlog met one stale threshold. That is one mistake, and small batches
        # would take years to repay it. So it counts as a usual batch, also if it came first.
        owed = self.debts
        if (shrinkage := horizon / self._horizon(self.batch)) < 0.5:
            owed = owed * shrinkage
        added = self._excess(new, before)
        if len(new.scores) > 2 * usual:
            added = added * usual / len(new.scores)
        # Credit is capped, or a long calm would blunt the answer to the next change.
        credit = torch.minimum(RATES, 1 - RATES) * horizon / 2
        return (owed + added).clamp(-credit, RATES * horizon + MAX_OWED_BATCHES * usual)

    def _excess(self, new: Stream, before: Scale) -> Tensor:
        """The misses beyond each of `RATES`, in rows of the usual weight."""
        p_values, order = before.p_values(new.scores).sort()
        n_missed = torch.searchsorted(p_values, RATES, right=True)

        def counted(weights: Tensor) -> Tensor:
            sums = torch.cat([weights.new_zeros(1), weights[order].cumsum(0)])
            return sums[n_missed] - RATES * sums[-1]

        if new.weights is not None and self.weights is not None:
            return counted(new.weights / torch.cat([self.weights, new.weights]).mean())
        by_rows = counted(torch.ones_like(p_values))
        if new.groups is None:
            return by_rows
        _, codes, sizes = new.groups.unique(return_inverse=True, return_counts=True)
        shares = 1 / sizes[codes].double()
        return by_rows.maximum(counted(shares / shares.mean()))


def _quantiles(scale: Scale, rates: Tensor) -> Tensor:
    """`Scale.bound` for many rates, but never beyond the largest score."""
    n_too_low = torch.searchsorted(-scale.levels[1:], -rates - 1e-12)
    return scale.edges[n_too_low.clamp_max(len(scale.edges) - 1)]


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
