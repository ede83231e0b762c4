"""Several signals fused into one score, with no outliers to learn from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import softplus

from demur.encoding.gaussian import GaussianFit
from demur.saved import Saved, Tree
from demur.trust.reference import Reference
from demur.trust.signals import SIGNALS
from demur.trust.signals.base import Observation, Signal

UNREADABLE = 1e6
"""The score of a row that cannot be read, or on which the network overflows."""

SURPRISE_WEIGHT = 2.0
MIN_SPREAD = 0.05
NINE_IN_TEN = 1.2816
"""That quantile of a standard normal."""


def measure_signals(signals: Iterable[Signal], seen: Observation) -> Tensor:
    return torch.stack([signal.score(seen) for signal in signals], 1)


@dataclass(frozen=True)
class Fusion(Saved):
    """Puts each signal on the scale of its spread on held-out rows, and takes a weighted mean.

    A signal s becomes z = (ln(s + floor) − centre) / spread, and then softplus(z), which behaves
    like the −log of its tail probability: an ordinary value counts for little, so it cannot
    outvote a strange one.
    """

    keys = "weights floors centres spreads surprise_weight"
    weights: Tensor
    floors: Tensor
    centres: Tensor
    spreads: Tensor
    surprise_weight: float

    @classmethod
    def fit(cls, weights: Mapping[Signal, float], values: Tensor) -> Self:
        """`values` [n, S] are of ordinary rows that the signals were not fitted on."""
        values = values.nan_to_num(0, 0, 0)
        # Where rows repeat, most distances are exactly zero. A thousandth is beneath any notice.
        floors = 0.1 * values.quantile(0.9, dim=0) + 1e-3 * values.mean(0) + 1e-6
        logs = (values + floors).log()
        centres = logs.quantile(0.5, dim=0)
        spreads = ((logs.quantile(0.9, dim=0) - centres) / NINE_IN_TEN).clamp_min(MIN_SPREAD)
        shares = torch.tensor(list(weights.values()), dtype=torch.float64)
        return cls(shares / shares.sum(), floors, centres, spreads, SURPRISE_WEIGHT)

    @property
    def usual_highest(self) -> Tensor:
        """What each signal stays below on nine ordinary rows in ten."""
        return (self.centres + NINE_IN_TEN * self.spreads).exp() - self.floors

    def evidence(self, values: Tensor) -> Tensor:
        z = ((values + self.floors).log() - self.centres) / self.spreads
        return self.weights * softplus(z)


@dataclass(frozen=True)
class Detector:
    signals: list[Signal]
    fusion: Fusion
    gaussian: GaussianFit
    """Of the training inputs. `sample` starts its chains from it."""

    def strongest(self, seen: Observation) -> list[Signal]:
        """For each input, the signal with the largest part of its score, to give the reason."""
        values = measure_signals(self.signals, seen)
        points = torch.tensor([signal.points_at_a_place for signal in self.signals])
        is_silent = points & (values < self.fusion.usual_highest)
        evidence = self.fusion.evidence(values).masked_fill(is_silent, 0)
        return [self.signals[place] for place in evidence.argmax(1).tolist()]

    def score(self, seen: Observation) -> Tensor:
        return self.fused(measure_signals(self.signals, seen), seen.chunk.surprise)

    def fused(self, values: Tensor, surprise: Tensor) -> Tensor:
        fused = self.fusion.evidence(values).sum(1) + self.fusion.surprise_weight * surprise
        return fused.nan_to_num(UNREADABLE, UNREADABLE).clamp_max(UNREADABLE)

    def to_tree(self) -> Tree:
        return {
            "signals": [{"name": s.name, "state": s.to_tree()} for s in self.signals],
            "fusion": self.fusion.to_tree(),
            "gaussian": self.gaussian.to_tree(),
        }

    @classmethod
    def from_tree(cls, tree: Tree, reference: Reference | None) -> Self:
        signals = [SIGNALS[s["name"]].from_tree(s["state"], reference) for s in tree["signals"]]
        return cls(
            signals, Fusion.from_tree(tree["fusion"]), GaussianFit.from_tree(tree["gaussian"])
        )
