"""Whether another model's output is what its inputs suggest.

That model may be replaced, answer in other units, or have its answers joined to the wrong rows. A
linear fit to its usual outputs shows that. Ordinary rows score zero, so they rank as without it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, cast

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
USUAL_SHARE = 0.98
MIN_REACH = 0.1
"""Of the outputs' spread."""
MIN_SPREAD = 0.02
KNOWN_SPREADS = 4.0
LIMIT = 2.5
"""Times the usual reach."""


def outputs_of(prediction: Prediction) -> Tensor | None:
    """One number for each row, where one says all: a mean, or the second of two probabilities."""
    if prediction.value.ndim == 1:
        return prediction.value
    return prediction.value[:, 1] if prediction.value.shape[1] == 2 else None


class Output(NamedTuple):
    """A model's outputs for some rows, in the target's units."""

    values: Tensor
    expected: Tensor
    mean: float
    reach: Tensor
    is_quantity: bool

    @property
    def deviations(self) -> Tensor:
        """In usual reaches."""
        return (self.values - self.expected).abs().nan_to_num() / self.reach

    @property
    def view(self) -> ColumnView:
        """As one more column. Its blanks need no batch to show them."""
        numbers = self.values.numpy() if self.is_quantity else None
        is_blank = np.zeros(len(self.values), bool)
        return ColumnView(is_blank, numbers=numbers, is_far=(self.deviations > 1).numpy())


@dataclass(frozen=True)
class OutputDeviation(Saved, Signal):
    name = "output"
    keys = "weights intercept centres spreads mean reach"
    weights: Tensor
    intercept: float
    centres: Tensor
    spreads: Tensor
    """Like `centres`, of the inputs that the fit saw."""
    mean: float
    reach: float
    """How far nearly all ordinary outputs are from the fit."""

    @classmethod
    def fit(cls, rows: OrdinaryRows) -> list[Self]:
        if rows.outputs is None:
            return []
        points, outputs = (part.double().numpy() for part in rows.outputs)
        if len(outputs) < MIN_ROWS or points.shape[1] > MAX_COORDINATES:
            return []
        ridge = RidgeCV(PENALTIES, store_cv_results=True).fit(points, outputs)
        left_out = np.sqrt(ridge.cv_results_[:, PENALTIES.tolist().index(ridge.alpha_)])
        reach = max(np.quantile(blurred(left_out), USUAL_SHARE), MIN_REACH * outputs.std(), 1e-3)
        weights = torch.from_numpy(ridge.coef_)
        centres = torch.from_numpy(points.mean(0).round(1))
        spreads = torch.from_numpy(points.std(0).round(2).clip(MIN_SPREAD))
        intercept = float(ridge.intercept_)
        return [cls(weights, intercept, centres, spreads, float(outputs.mean()), float(reach))]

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
        values = cast(Tensor, outputs_of(prediction))
        if not isinstance(target, Quantity):
            return Output(values, expected, self.mean, reach, is_quantity=False)
        unit = target.scale
        return Output(values * unit, expected * unit, self.mean * unit, reach * unit, True)

    def score(self, seen: Observation) -> Tensor:
        output = self.output(self.expected(seen.chunk.points), seen.prediction, None)
        return (output.deviations - LIMIT).clamp_min(0)

    def describe(self, seen: Observation, row: int, target: Target | None) -> str:
        return remarks_on(self.output(self.expected(seen.chunk.points), seen.prediction, target))[
            row
        ]

    @classmethod
    def from_tree(cls, tree: Tree, reference: Any = None) -> Self:
        return super().from_tree(tree)


def remarks_on(output: Output) -> list[str]:
    """For each row, what is wrong with its output, if anything."""
    remarks = [""] * len(output.values)
    for row in (output.deviations > LIMIT).nonzero()[:, 0].tolist():
        value = number(float(output.values[row]))
        expected = number(float(output.expected[row]))
        remarks[row] = f"the model gives {value}, where such inputs usually get about {expected}"
    return remarks
