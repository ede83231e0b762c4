"""Predicting a number."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.encoding.scaling import Floats, centre_and_scale, plausible
from demur.encoding.schema.numbers import common_unit, to_numbers
from demur.errors import InputError
from demur.likelihood import Gaussian
from demur.likelihood.gaussian import VARIANCE_FLOOR
from demur.notes import number
from demur.tasks import metrics
from demur.tasks.base import Outcomes, Prediction, Task, Wording
from demur.tasks.target_column import as_quantity


def as_quantities(y: NDArray[Any]) -> Floats:
    """Regression targets as finite float64."""
    if y.dtype.kind in "mM":
        raise InputError("A regression target must be numbers, not dates or durations.")
    unit = "" if y.dtype.kind in "fiub" else common_unit(pd.unique(y).tolist())
    numbers = to_numbers(pd.Series(y), unit)[0]
    if np.isnan(numbers).any():
        bad = y[np.isnan(numbers)].tolist()[0]
        raise InputError(
            f"A regression target must be finite numbers, not text or infinity; found {bad!r}."
        )
    return np.array(numbers)


@dataclass(frozen=True)
class Regression(Task):
    """The target is standardised in float64, so that a large offset costs no precision."""

    name, cell_kind, keys = "regression", "number", "centre scale spread_floor variance_floor"
    wording = Wording(
        "rmse", "intervals", "RMSE", "Predicted standard deviation", "Actual RMSE", False
    )
    signal_weights: ClassVar = {
        "table": {"epds": 1.0, "whitened": 3.0, "isolation": 0.5},
        "pixels": {"epds": 2.0, "features": 3.0, "distance": 1.0},
        "embeddings": {"epds": 1.0, "whitened": 1.5, "distance": 0.5},
    }
    centre: float
    scale: float
    spread_floor: float = 0.0
    """Added to each predicted spread. Noisy small ones would otherwise widen every interval."""

    variance_floor: float = VARIANCE_FLOOR

    @property
    def likelihood(self) -> Gaussian:
        return Gaussian(self.variance_floor)

    def with_variance_floor(self, floor: float) -> Self:
        return replace(self, variance_floor=float(floor))

    @classmethod
    def clean(cls, y: NDArray[Any]) -> Floats:
        return as_quantities(y)

    @classmethod
    def fit(cls, y: NDArray[Any], training: NDArray[Any]) -> Self:
        centre, scale = centre_and_scale(training)
        return cls(centre, scale or 1e-6 * (abs(centre) or 1.0))

    def from_cells(self, frame: pd.DataFrame, name: str) -> pd.Series:
        return as_quantity(frame, name)

    def encode(self, y: NDArray[Any]) -> Tensor:
        return torch.from_numpy((as_quantities(y) - self.centre) / self.scale)

    def decode(self, standardised: Tensor) -> Tensor:
        return standardised * self.scale + self.centre

    def learnable(self, y: NDArray[Any]) -> NDArray[np.bool_]:
        return plausible(y)

    def summarise(self, members: Tensor, temperature: float) -> tuple[Tensor, Tensor, Tensor]:
        mean = self.likelihood.moments(members)[0].mean(0)
        return mean, *self.likelihood.uncertainty(members, temperature)

    @staticmethod
    def deviation(prediction: Prediction) -> Tensor:
        return (prediction.aleatoric + prediction.epistemic).sqrt()

    def _spread(self, prediction: Prediction) -> Tensor:
        """What an interval's width is proportional to."""
        return self.deviation(prediction) + self.spread_floor

    def tuned(self, prediction: Prediction, y: Tensor) -> Self:
        return replace(self, spread_floor=float(self.deviation(prediction).median()) / 2)

    def conformity(self, prediction: Prediction, y: Tensor) -> Tensor:
        return (y - prediction.value).abs() / self._spread(prediction)

    def results(self, prediction: Prediction, threshold: float) -> dict[str, Tensor]:
        reach = threshold * self._spread(prediction)
        return {
            "prediction": self.decode(prediction.value),
            "lower": self.decode(prediction.value - reach),
            "upper": self.decode(prediction.value + reach),
            "aleatoric": prediction.aleatoric * self.scale**2,
            "epistemic": prediction.epistemic * self.scale**2,
        }

    def size(self, results: dict[str, Tensor]) -> dict[str, float]:
        return {"width": float((results["upper"] - results["lower"]).mean())}

    def outcomes(self, prediction: Prediction, y: NDArray[Any]) -> tuple[Outcomes, Tensor]:
        y, standardised = as_quantities(y), self.encode(y)
        predicted = self.decode(prediction.value).numpy()
        figures = {"rmse": metrics.rmse(predicted, y), "baseline_rmse": float(y.std())}
        figures["mae"] = float(np.abs(y - predicted).mean())
        if prediction.members is not None:
            for key, temperature in (("nll", prediction.temperature), ("nll_plain", 1.0)):
                nll = self.likelihood.mixture_nll(prediction.members, standardised, temperature)
                figures[key] = float(nll.mean()) + math.log(self.scale)
        rows = pd.DataFrame({"target": y, "prediction": predicted, "loss": (y - predicted) ** 2})
        rows["uncertainty"] = deviations = self.deviation(prediction).numpy() * self.scale
        tenths = deviations.argsort().argsort() * min(10, max(len(y) // 20, 1)) // len(y)
        squares = pd.DataFrame({"predicted": deviations**2, "actual": rows["loss"]}).groupby(tenths)
        reliability = (squares.mean() ** 0.5).assign(count=squares.size())
        return Outcomes(figures, rows, reliability), standardised

    def error(self, mean_loss: Any) -> Any:
        return mean_loss**0.5

    def skill(self, figures: Any) -> tuple[float, float, str]:
        error, baseline = figures["rmse"], figures["baseline_rmse"]
        text = f"Its typical error (RMSE) is {number(error)}; always guessing the mean gives"
        return error, baseline, f"{text} {number(baseline)}."

    def in_words(self, signal: str, members: Tensor, temperature: float) -> str:
        if signal != "epds":
            return ""
        low, high = self.decode(self.likelihood.moments(members)[0]).aminmax()
        return f"the members disagree, from {low:.4g} to {high:.4g}"

    def caption(self, members: Tensor, temperature: float) -> str:
        return f"{self.decode(self.likelihood.moments(members)[0].mean(0)):.4g}"

    def explained_outputs(self, members: Tensor) -> Tensor:
        return torch.zeros(members.shape[:2], dtype=torch.long)
