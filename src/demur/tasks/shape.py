"""How a numeric target is spread around its prediction.

A *position* z stands for the quantile Φ(z). Without skew, that quantile is mean + z · spread. With
it, five quantiles are each a linear function of the predicted mean and deviation, fitted by
quantile regression. Straight lines join them, and go on outwards by one spread for each unit of z.
Intervals run from −t to t, so they are nested, and one conformal score serves every coverage.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.optimize import linprog
from scipy.stats import norm
from torch import Tensor

from demur.encoding.scaling import Floats
from demur.saved import Saved

POSITIONS = norm.ppf([0.05, 0.25, 0.5, 0.75, 0.95]).tolist()
TIE = 1e-7
"""A quantile this close to a target, in standard deviations, is on it."""


def skewness(residuals: Tensor) -> float:
    """Of the 5% and 95% quantiles about the median, from −1 to 1."""
    low, middle, high = np.quantile(residuals.numpy(), [0.05, 0.5, 0.95])
    return float((low + high - 2 * middle) / max(high - low, TIE))


class _Rows(NamedTuple):
    terms: Floats
    """[N, 2]: the predicted mean and deviation."""
    y: Floats
    weights: Floats


def _line(rows: _Rows, level: float) -> Floats | None:
    """Quantile regression with a lasso of one standard error, so that a term that is mere noise
    drops out. Its dual has five constraints, and is far quicker to solve."""
    terms, y, weights = rows
    centre = np.average(terms, 0, weights)
    scale = terms.std(0) + TIE
    scores = ((terms - centre) / scale).T
    penalty = np.sqrt(level * (1 - level) * (weights**2).sum())
    lasso = np.vstack([scores, -scores]), np.full(4, penalty)
    limits = np.outer(weights, [level - 1, level])
    solution = linprog(-y, *lasso, np.ones((1, len(y))), [0], limits)
    if not solution.success:
        return None
    slopes = np.diff(solution.ineqlin.marginals.reshape(2, 2), axis=0)[0] / scale
    return np.array([-solution.eqlin.marginals[0] - centre @ slopes, *slopes])


def _censored_line(rows: _Rows, position: float, lowest: float) -> Floats | None:
    """Many targets on the bound may hold a fitted line there, even for the largest means. The
    normal quantile then takes its place, unless that is worse by two standard errors."""
    level = float(norm.cdf(position))
    line = _line(rows, level)
    if line is None or (line[0] + rows.terms @ line[1:]).max() > lowest + TIE:
        return line

    def pinball_losses(quantiles: Floats | float) -> Floats:
        errors = rows.y - quantiles
        return rows.weights * errors * (level - (errors < 0))

    excess = pinball_losses((rows.terms @ [1, position]).clip(lowest)) - pinball_losses(lowest)
    return np.array([0, 1, position]) if excess.sum() < 2 * np.linalg.norm(excess) else line


@dataclass(frozen=True)
class Shape(Saved):
    keys = "positions weights"
    positions: list[float]
    weights: Tensor
    """[3, J]: on 1, the mean and the deviation."""

    @classmethod
    def fit(
        cls, mean: Tensor, deviation: Tensor, y: Tensor, weights: Tensor, lowest: float = -math.inf
    ) -> Self | None:
        """No target is below `lowest`."""
        rows = _Rows(torch.stack([mean, deviation], 1).numpy(), y.numpy(), weights.numpy())
        lines = [_censored_line(rows, position, lowest) for position in POSITIONS]
        if any(line is None for line in lines):
            return None
        return cls(POSITIONS, torch.tensor(np.array(lines).T))

    def _knots(self, mean: Tensor, deviation: Tensor) -> list[Tensor]:
        knots = [
            one + by_mean * mean + by_deviation * deviation
            for one, by_mean, by_deviation in self.weights.T
        ]
        # Fitted quantiles may cross. The median stands, and the others give way.
        middle = len(knots) // 2
        for step in range(1, middle + 1):
            knots[middle + step] = knots[middle + step].maximum(knots[middle + step - 1])
            knots[middle - step] = knots[middle - step].minimum(knots[middle - step + 1])
        return knots

    def quantile(self, mean: Tensor, deviation: Tensor, spread: Tensor, z: float) -> Tensor:
        inside = min(max(z, self.positions[0]), self.positions[-1])
        shares = [np.interp(inside, self.positions, unit) for unit in np.eye(len(self.positions))]
        pairs = zip(shares, self._knots(mean, deviation), strict=True)
        return sum((float(share) * knot for share, knot in pairs if share), (z - inside) * spread)

    def position(self, mean: Tensor, deviation: Tensor, spread: Tensor, y: Tensor) -> Tensor:
        """The z whose quantile is `y`."""
        knots = torch.stack(self._knots(mean, deviation), 1)
        passed = ((y[:, None] - knots[:, :-1]) / knots.diff().clamp_min(1e-300)).clamp(0, 1)
        outside = (y - knots[:, -1]).clamp_min(0) - (knots[:, 0] - y).clamp_min(0)
        return self.positions[0] + passed @ y.new_tensor(self.positions).diff() + outside / spread
