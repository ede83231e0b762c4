"""How far off another model's prediction is likely to be, learnt from its residuals.

ln(|residual| + c) is a sum of piecewise-linear functions of the prediction and of each input,
fitted by ridge regression. Leave-one-out picks the penalty, so where the residuals show no pattern,
the spread is constant.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from sklearn.linear_model import RidgeCV
from torch import Tensor

from demur.ensemble.expansion import Expansion, quantile_edges
from demur.microaggregation import blurred_columns
from demur.saved import Saved

BINS = (4, 12)
ROWS_PER_BIN = 150
MAX_BINNED_COLUMNS = 200
MAX_TERMS = 800
PENALTIES = np.geomspace(10, 1e6, 16)
PREDICTION_GAIN = 2.0
HINT_GAIN = 30.0
"""How much larger these terms are expected to be than an input's."""

POWERS = torch.linspace(0, 2, 9, dtype=torch.float64)
POWER_PENALTY = 2.0
MIN_ROWS = 20


class Residuals(NamedTuple):
    points: Tensor
    means: Tensor
    residuals: Tensor

    @property
    def inputs(self) -> Tensor:
        return torch.cat([self.means[:, None], self.points.double()], 1)

    @property
    def log_sizes(self) -> Tensor:
        sizes = self.residuals.abs()
        return (sizes + 0.3 * sizes.mean() + 1e-12).log()


@dataclass(frozen=True)
class Spread(Saved):
    """Inputs are kept within `ranges` [2, 1 + d], and the logarithm within `limits`."""

    keys = "ranges edges weights intercept limits"
    ranges: Tensor
    edges: list[Any]
    weights: Tensor
    intercept: float
    limits: list[float]

    @cached_property
    def _expansion(self) -> Expansion | None:
        return Expansion(tuple(self.edges), ()).double() if any(self.edges) else None

    def _terms(self, inputs: Tensor) -> Tensor:
        inputs = inputs.clamp(*self.ranges)
        inputs = (inputs - self.ranges[0]) / self.ranges.diff(dim=0).clamp_min(1e-9)
        return inputs if self._expansion is None else self._expansion(inputs)

    def __call__(self, points: Tensor, means: Tensor) -> Tensor:
        """Standard deviations [B]."""
        terms = self._terms(Residuals(points, means, means).inputs)
        return (terms @ self.weights + self.intercept).clamp(*self.limits).exp()

    @classmethod
    def fit(cls, unseen: Residuals, seen: Residuals | None = None) -> Self:
        """The residuals on rows that the model has `seen` are too small, but hint at where the
        larger ones are. The `unseen` rows decide how much of that to believe."""
        every = torch.cat([part.inputs for part in (unseen, seen) if part is not None])
        # Ranges and edges are saved, and must not be any one row's values.
        blurred = blurred_columns(every)
        ranges = torch.stack(tuple(blurred.aminmax(dim=0)))
        unit = cls(ranges, [], torch.empty(0), 0.0, [])._terms(blurred)
        binned = unit if unit.shape[1] <= MAX_BINNED_COLUMNS else unit[:, :1]
        bins = int(np.clip(min(len(every) / ROWS_PER_BIN, MAX_TERMS / binned.shape[1]), *BINS))
        edges = list(map(list, quantile_edges(binned, bins)))
        basis = cls(ranges, edges, torch.empty(0), 0.0, [])

        terms = basis._terms(every)
        gains = 1 / terms.std(0, correction=0).clamp_min(0.1)
        gains[0] *= PREDICTION_GAIN
        gains[unit.shape[1] :][: max(len(edges[0]) - 1, 0)] *= PREDICTION_GAIN
        terms = terms * gains
        count = len(unseen.means)
        hint = torch.zeros_like(gains)
        if seen is not None:
            hint = _ridge(terms[count:], seen.log_sizes)[0]
            hint = HINT_GAIN * hint / (terms @ hint).std().clamp_min(1e-2)
        hinted = torch.cat([terms, terms @ hint[:, None]], 1)[:count]
        found, left_out = _ridge(hinted, unseen.log_sizes)
        weights = _power(left_out, unseen.residuals) * (found[:-1] + found[-1] * hint)

        logs = terms @ weights
        squares = (unseen.residuals.square() * (2 * (logs.mean() - logs[:count])).exp()).mean()
        intercept = float(squares.clamp_min(1e-24).log() / 2 - logs.mean())
        limits = [float(end) + intercept for end in logs.aminmax()]
        return cls(ranges, edges, weights * gains, intercept, limits)


def _ridge(terms: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """The weights, and each row's fit from all other rows."""
    if len(targets) < MIN_ROWS:
        return torch.zeros(terms.shape[1], dtype=torch.float64), torch.zeros_like(targets)
    ridge = RidgeCV(PENALTIES, scoring="neg_mean_squared_error", store_cv_results=True)
    ridge.fit(terms.numpy(), targets.numpy())
    left_out = ridge.cv_results_[:, PENALTIES.tolist().index(ridge.alpha_)]
    return torch.from_numpy(ridge.coef_), torch.from_numpy(left_out)


def _power(logs: Tensor, residuals: Tensor) -> float:
    """The constant c flattens the spread. This undoes that, by a Laplace likelihood."""
    stretched = POWERS[:, None] * (logs - logs.mean())
    nll = len(logs) * (residuals.abs() * (-stretched).exp()).mean(1).clamp_min(1e-300).log()
    # Few rows may show a pattern by chance, and a wrong one widens every interval.
    return float(POWERS[(nll + POWER_PENALTY * POWERS**2).argmin()])
