"""Whether another model's output is what its inputs suggest.

That model may be replaced, answer in other units, or have its answers joined to the wrong rows. A
linear fit to its usual outputs shows that. Ordinary rows score zero, so they rank as without it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from sklearn.linear_model import RidgeCV
from torch import Tensor

from demur.encoding.encoder import ColumnView
from demur.microaggregation import blurred
from demur.saved import Saved, Tree
from demur.tasks.prediction import Prediction
from demur.tasks.quantity import Quantity
from demur.tasks.target import Target
from demur.trust.signals.base import Observation, OrdinaryRows, Signal
from demur.wording import number

PENALTIES = np.geomspace(1, 1e5, 6)
MIN_ROWS = 20
MAX_COORDINATES = 2048
MAX_OUTPUTS = 200
USUAL_SHARE = 0.98
MIN_REACH = 0.1
"""Of the outputs' spread."""
MIN_SPREAD = 0.02
KNOWN_SPREADS = 4.0
LIMIT = 2.5
"""Times the usual reach."""


def outputs_of(prediction: Prediction) -> Tensor:
    """[B, m]: a mean, the second of two probabilities, or all of more."""
    values = prediction.value.reshape(len(prediction.value), -1)
    return values[:, 1:] if values.shape[1] == 2 else values


def _pair_gaps(values: Tensor) -> Tensor:
    """Each row of the first half, less one of the second."""
    half = len(values) // 2
    return values[:half] - values[half : 2 * half]


class Output(NamedTuple):
    """A model's outputs [B, m] for some rows, and what their inputs suggest."""

    values: Tensor
    expected: Tensor
    reach: Tensor
    signal: "OutputDeviation"
    unit: float | None
    """For a quantity: what gives the target's units."""

    @property
    def deviations(self) -> Tensor:
        """In usual reaches."""
        return (self.values - self.expected).norm(dim=1).nan_to_num() / self.reach

    @property
    def view(self) -> ColumnView:
        """As one more column. Its blanks need no batch to show them."""
        suggested = _pair_gaps(self.expected)
        products = (_pair_gaps(self.values) * suggested).sum(1)
        agreement = np.full(len(self.values), np.nan)
        agreement[: len(products)] = products.where(suggested.norm(dim=1) > self.signal.gap, np.nan)
        return ColumnView(
            is_blank=np.zeros(len(self.values), bool),
            numbers=None if self.unit is None else self.values[:, 0].numpy() * self.unit,
            is_far=(self.deviations > 1).numpy(),
            agreement=agreement,
        )

    @property
    def left_over(self) -> float:
        """How far they are from what their inputs suggest, over how far from the usual mean."""
        to_expected = (self.values - self.expected).norm(dim=1).nanmean()
        return float(to_expected / (self.values - self.signal.mean).norm(dim=1).nanmean())

    def remarks(self) -> list[str]:
        """For each row, what is wrong with its output, if anything."""
        remarks = [""] * len(self.values)
        for row in (self.deviations > LIMIT).nonzero()[:, 0].tolist():
            worst = (self.values[row] - self.expected[row]).abs().argmax()
            value = number(float(self.values[row, worst]) * (self.unit or 1))
            usual = number(float(self.expected[row, worst]) * (self.unit or 1))
            remarks[row] = f"the model gives {value}, where such inputs usually get about {usual}"
        return remarks


@dataclass(frozen=True)
class OutputDeviation(Saved, Signal):
    name = "output"
    keys = "weights intercept centres spreads mean reach gap"
    weights: Tensor
    intercept: Tensor
    centres: Tensor
    spreads: Tensor
    """Like `centres`, of the inputs that the fit saw."""
    mean: Tensor
    reach: float
    """How far nearly all ordinary outputs are from the fit."""
    gap: float
    """How far apart the fit puts two rows, typically."""

    @classmethod
    def fit(cls, rows: OrdinaryRows) -> list[Self]:
        if rows.outputs is None:
            return []
        points, outputs = (part.double() for part in rows.outputs)
        is_too_wide = points.shape[1] > MAX_COORDINATES or outputs.shape[1] > MAX_OUTPUTS
        if len(outputs) < MIN_ROWS or is_too_wide:
            return []
        ridge = RidgeCV(PENALTIES, store_cv_results=True).fit(points.numpy(), outputs.numpy())
        squares = ridge.cv_results_[..., PENALTIES.tolist().index(ridge.alpha_)]
        left_out = np.sqrt(squares.reshape(len(outputs), -1).sum(1))
        least = MIN_REACH * float(outputs.std(0).norm())
        weights = torch.from_numpy(ridge.coef_).reshape(outputs.shape[1], -1).T.contiguous()
        signal = cls(
            weights=weights,
            intercept=torch.tensor(ridge.intercept_).reshape(-1),
            centres=points.mean(0).round(decimals=1),
            spreads=points.std(0).round(decimals=2).clamp_min(MIN_SPREAD),
            mean=outputs.mean(0),
            reach=max(float(np.quantile(blurred(left_out), USUAL_SHARE)), least, 1e-3),
            gap=max(float(_pair_gaps(points @ weights).norm(dim=1).mean()), least, 1e-3),
        )
        return [signal]

    def expected(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs, and their reach: wider for inputs that the fit knows little of."""
        furthest = ((points - self.centres).abs() / self.spreads).amax(1)
        reach = self.reach * (furthest / KNOWN_SPREADS).clamp_min(1)
        return points.double() @ self.weights + self.intercept, reach

    def output(
        self, suggested: Sequence[Tensor], prediction: Prediction, target: Target | None
    ) -> Output:
        """`suggested` is what `expected` gave."""
        expected, reach = suggested
        unit = target.scale if isinstance(target, Quantity) else None
        return Output(outputs_of(prediction), expected, reach, self, unit)

    def score(self, seen: Observation) -> Tensor:
        output = self.output(self.expected(seen.chunk.points), seen.prediction, None)
        return (output.deviations - LIMIT).clamp_min(0)

    def describe(self, seen: Observation, row: int, target: Target | None) -> str:
        return self.output(self.expected(seen.chunk.points), seen.prediction, target).remarks()[row]

    @classmethod
    def from_tree(cls, tree: Tree, reference: Any = None) -> Self:
        return super().from_tree(tree)
