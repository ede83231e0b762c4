"""The conformity of numbers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import torch
from torch import Generator, Tensor

from demur.notices import warn
from demur.saved import Tree
from demur.tasks.conformity import Conformity, Trial
from demur.tasks.prediction import Prediction
from demur.tasks.quantity import Quantity
from demur.tasks.shape import POSITIONS, TIE, Shape, skewness

SKEWED = 0.2
"""Intervals are asymmetric if the errors are this skewed."""
PILED_UP = 0.02
"""They also are if this share of the targets is on a bound."""
MIN_SHAPE_ROWS = 200
SURE_SPREAD_ROWS = 100


@dataclass(frozen=True)
class Intervals(Conformity):
    target: Quantity
    spread_floor: float = 0.0
    """Added to each predicted spread. Noisy small ones would otherwise widen every interval."""
    shape: Shape | None = None

    @classmethod
    def fit(cls, target: Quantity, trial: Trial | None) -> Self:
        if trial is None:
            return cls(target)
        prediction, y, n_unseen = trial
        even = cls(target, _spread_floor(prediction.deviation[:n_unseen], target.is_guarded))
        residuals = (y - prediction.value) / even._spread(prediction)
        low, high = target.limits
        share_on_a_bound = ((y <= low) | (y >= high)).double().mean()
        is_even = abs(skewness(residuals)) < SKEWED and share_on_a_bound < PILED_UP
        if is_even or len(y) < MIN_SHAPE_ROWS or not residuals.isfinite().all():
            return even
        # Unseen rows alone are too few, and training rows flatter the fit. Each get half a say.
        weights = torch.ones_like(y)
        weights[n_unseen:] = min(1, max(n_unseen, MIN_SHAPE_ROWS / 2) / max(len(y) - n_unseen, 1))
        shape = Shape.fit(prediction.value, prediction.deviation, y, weights, low)
        return replace(even, shape=shape)

    def marginals(
        self, prediction: Prediction, y: Tensor
    ) -> Iterator[tuple["Intervals", Prediction, Tensor]]:
        """Each target's intervals, predictions and outcomes, as `JointIntervals` has them."""
        yield self, prediction, y

    @property
    def is_bounded(self) -> bool:
        return self.target.bounds != [None, None]

    def unbounded(self) -> "Intervals":
        return replace(self, target=replace(self.target, bounds=[None, None]))

    def _spread(self, prediction: Prediction) -> Tensor:
        """What an interval's width is proportional to."""
        return prediction.deviation + self.spread_floor

    def quantile(self, prediction: Prediction, position: float, side: int) -> Tensor:
        """`side` is 1 if targets that tie with it must be at or below it, or else -1."""
        spread = self._spread(prediction)
        if self.shape is None:
            return self.target.in_units(prediction.value + position * spread)
        quantile = self.shape.quantile(prediction.value, prediction.deviation, spread, position)
        return self.target.in_units(quantile + side * 2 * TIE)

    def _positions(self, prediction: Prediction, y: Tensor) -> tuple[Tensor, Tensor]:
        """The least and the greatest z whose quantile is `y`."""
        spread = self._spread(prediction)
        if self.shape is None:
            least = greatest = (y - prediction.value) / spread
        else:
            position_of = partial(
                self.shape.position, prediction.value, prediction.deviation, spread
            )
            least = position_of(y - TIE)
            greatest = position_of(y + TIE)
        low, high = self.target.limits
        least = least.masked_fill(y <= low, -math.inf).masked_fill(y > high, math.inf)
        greatest = greatest.masked_fill(y >= high, math.inf).masked_fill(y < low, -math.inf)
        return least, greatest

    def scores(self, prediction: Prediction, y: Tensor, generator: Generator) -> dict[str, Tensor]:
        least, greatest = self._positions(prediction, y)
        if n_outside := int((least.isposinf() | greatest.isneginf()).sum()):
            warn(
                f"{n_outside:,} target(s) are outside the model's bounds "
                f"{tuple(self.target.bounds)}, and no interval covers them. If they are right, "
                "fit again with other bounds."
            )
        position = torch.zeros_like(y).clamp(least, greatest)
        # Many quantiles may be one value, such as zero. Spreading its rows over all of them keeps
        # the other tail at its own share, where shrinking the interval would have been allowed.
        first = torch.special.ndtr(least)
        last = torch.special.ndtr(greatest)
        shares = torch.rand(len(y), generator=generator).double()
        drawn = torch.special.ndtri(first.lerp(last, shares))
        drawn = drawn.clamp(POSITIONS[0], POSITIONS[-1]).clamp(least, greatest)
        position = torch.where((last - first > 1e-3) & drawn.isfinite(), drawn, position)
        return {"conformity": position.abs(), "position": position}

    def covers(self, prediction: Prediction, y: Tensor, threshold: Any) -> Tensor:
        least, greatest = self._positions(prediction, y)
        return (least <= threshold) & (greatest >= -threshold)

    def results(self, prediction: Prediction, threshold: Any) -> dict[str, Tensor]:
        return {
            "prediction": self.target.predicted(prediction),
            "lower": self.quantile(prediction, -threshold, -1),
            "upper": self.quantile(prediction, threshold, 1),
            "aleatoric": prediction.aleatoric * self.target.scale**2,
            "epistemic": prediction.epistemic * self.target.scale**2,
        }

    def to_tree(self) -> Tree:
        return {"spread_floor": self.spread_floor, "shape": self.shape and self.shape.to_tree()}

    @classmethod
    def from_tree(cls, tree: Tree, target: Quantity) -> Self:
        return cls(target, tree["spread_floor"], tree["shape"] and Shape.from_tree(tree["shape"]))


def _spread_floor(deviations: Tensor, is_guarded: bool) -> float:
    if not is_guarded:
        return float(deviations.median()) / 2
    # A Guard's spread is learnt from held-out rows, so the more there are, the surer it is.
    sureness = max(1.0, len(deviations) / SURE_SPREAD_ROWS) ** 0.5
    return float(deviations.quantile(0.25)) / 2 / sureness
