"""Predicting a number."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor

from demur.encoding.scaling import Floats, centre_and_scale, plausible
from demur.encoding.schema.learning import fill_value_notices
from demur.encoding.schema.numbers import column_unit, common_unit, to_numbers
from demur.errors import InputError, warn
from demur.likelihood import Gaussian
from demur.likelihood.gaussian import VARIANCE_FLOOR
from demur.method import Plan
from demur.notes import Notes, number
from demur.settings import check_range
from demur.tasks import metrics
from demur.tasks.base import Outcomes, Params, Prediction, Task, Wording
from demur.tasks.shape import POSITIONS, TIE, Shape, skewness
from demur.tasks.target_column import as_quantity

SKEWED, PILED_UP = 0.2, 0.02
"""Intervals are asymmetric if the errors are this skewed, or this share of targets is on a
bound."""

LARGEST_SCALE = 1e150
MIN_SHAPE_ROWS, SURE_SPREAD_ROWS = 200, 100
PRIOR_ROWS = (10.0, 30.0)
"""A correction's level and slope are shrunk as if so many rows had shown no bias."""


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


def _bounds(asked: Any, y: Floats, bounded: str, notes: Notes) -> list[float | None]:
    if asked is None:
        if y.min() < 0:
            return [None, None]
        notes.add(
            f"No target is negative, so no {bounded} will be. To allow that, use "
            "--bounds none (in Python: bounds=(None, None))."
        )
        return [0.0, None]
    if not isinstance(asked, tuple | list) or len(asked) != 2:
        raise InputError(f"bounds must be (lowest, highest), either of them None; got {asked!r}.")
    for bound in asked:
        check_range("Each of bounds", bound, -math.inf, ends="[]")
    low, high = (
        (-math.inf if asked[0] is None else asked[0]),
        (math.inf if asked[1] is None else asked[1]),
    )
    if not low < high:
        raise InputError(f"The lower of bounds must be below the upper; got {asked!r}.")
    if len(outside := y[(y < low) | (y > high)]):
        raise InputError(
            f"{len(outside):,} target(s), such as {outside[0]:g}, are outside bounds {asked}."
        )
    return [float(bound) if math.isfinite(bound) else None for bound in (low, high)]


@dataclass(frozen=True)
class Regression(Task):
    """The target is standardised in float64, so that a large offset costs no precision."""

    name, cell_kind = "regression", "number"
    keys = "centre scale bounds variance_floor spread_floor shape verbatim"
    wording = Wording(
        "rmse",
        "intervals",
        "RMSE",
        "Predicted standard deviation",
        "Actual RMSE",
        False,
        "MAE",
        "It needs more rows, or columns that tell more.",
    )
    options = frozenset({"y", "coverage", "bounds", "quantiles"})
    signal_weights: ClassVar = {
        "table": {"epds": 1.0, "whitened": 3.0, "isolation": 0.5, "text": 4.0},
        "text": {"epds": 1.0, "whitened": 1.5, "distance": 0.5},
        "plain": {"whitened": 3.0, "isolation": 0.5, "text": 4.0},
        "pixels": {"epds": 2.0, "features": 3.0, "distance": 1.0},
        "embeddings": {"epds": 1.0, "whitened": 1.5, "distance": 0.5},
    }
    centre: float
    scale: float
    bounds: list[float | None]
    """What no prediction or interval goes beyond, in the target's units."""
    variance_floor: float
    spread_floor: float = 0.0
    """Added to each predicted spread. Noisy small ones would otherwise widen every interval."""
    shape: Shape | None = None
    verbatim: bool = False
    """Whether the predictions are another model's, so that only the intervals are bounded."""

    @property
    def likelihood(self) -> Gaussian:
        return Gaussian(self.variance_floor)

    @classmethod
    def clean(cls, y: NDArray[Any]) -> Floats:
        return as_quantities(y)

    @classmethod
    def fit(cls, y: NDArray[Any], training: NDArray[Any], params: Params, notes: Notes) -> Self:
        centre, scale = centre_and_scale(training)
        if scale > LARGEST_SCALE:
            raise InputError(
                f"The targets spread over {scale:.3g}, so their variance is beyond any number. "
                "Give them in a larger unit."
            )
        for notice in fill_value_notices("The target", y):
            notes.warn(notice)
        check_range("variance_floor", params.get("variance_floor"), ends="()")
        floor = float(params.get("variance_floor") or VARIANCE_FLOOR)
        bounded = "interval" if params.get("verbatim") else "prediction or interval"
        bounds = _bounds(params.get("bounds"), y, bounded, notes)
        scale = scale or 1e-6 * (abs(centre) or 1.0)
        if params.get("verbatim"):
            # Another model's predictions survive scaling by a power of two to the last digit.
            return cls(0.0, 2.0 ** round(math.log2(scale)), bounds, floor, verbatim=True)
        return cls(centre, scale, bounds, floor)

    def from_cells(self, frame: pd.DataFrame, name: str) -> pd.Series:
        numbers = as_quantity(frame, name)
        return self._in_own_unit(numbers) if column_unit(frame[name]) == "%" else numbers

    def _quantities(self, y: NDArray[Any]) -> Floats:
        are_percents = y.dtype.kind in "OU" and common_unit(pd.unique(y).tolist()) == "%"
        return self._in_own_unit(as_quantities(y)) if are_percents else as_quantities(y)

    def _in_own_unit(self, percents: Any) -> Any:
        """A model may have learnt 43.1% as 0.431, as version 0.1 did from a workbook."""
        typical, reach = np.nanmedian(percents), 5 * self.scale
        if not abs(typical / 100 - self.centre) < reach < abs(typical - self.centre) or reach > 5:
            return percents
        warn("The targets were fractions in training, so 50% is read as 0.5.")
        return percents / 100

    def encode(self, y: NDArray[Any]) -> Tensor:
        return torch.from_numpy((self._quantities(y) - self.centre) / self.scale)

    def decode(self, standardised: Tensor) -> Tensor:
        values = standardised * self.scale + self.centre
        for side, bound in zip((1, -1), self.bounds, strict=True):
            if bound is not None:
                # What rounding leaves beside a bound is on it.
                beyond = side * (values - bound) <= 3 * TIE * self.scale
                values = torch.where(beyond, values.new_tensor(bound), values)
        return values

    def _predicted(self, prediction: Prediction) -> Tensor:
        return prediction.value * self.scale if self.verbatim else self.decode(prediction.value)

    def _limits(self) -> tuple[float, float]:
        """The bounds, standardised."""
        low, high = (None if b is None else (b - self.centre) / self.scale for b in self.bounds)
        return -math.inf if low is None else low, math.inf if high is None else high

    def adjust(self, plan: Plan) -> Plan:
        """Hidden columns cost a precise fit more than they save a noisy one."""
        return replace(plan, recipe=replace(plan.recipe, masking=0.0))

    def learnable(self, y: NDArray[Any]) -> NDArray[np.bool_]:
        return plausible(y)

    def summarise(self, members: Tensor, temperature: float) -> tuple[Tensor, Tensor, Tensor]:
        return members[..., 0].mean(0), *self.likelihood.uncertainty(members, temperature)

    @staticmethod
    def deviation(prediction: Prediction) -> Tensor:
        return (prediction.aleatoric + prediction.epistemic).sqrt()

    def _spread(self, prediction: Prediction) -> Tensor:
        """What an interval's width is proportional to."""
        return self.deviation(prediction) + self.spread_floor

    def tuned(self, prediction: Prediction, y: Tensor, n_validation: int) -> Self:
        mean, deviation, (low, high) = prediction.value, self.deviation(prediction), self._limits()
        floor = float(deviation[:n_validation].median()) / 2
        if self.verbatim:
            # A Guard's spread is learnt from held-out rows, so the more there are, the surer it is.
            sureness = max(1.0, n_validation / SURE_SPREAD_ROWS) ** 0.5
            floor = float(deviation[:n_validation].quantile(0.25)) / 2 / sureness
        tuned = replace(self, spread_floor=floor)
        residuals, on_a_bound = (y - mean) / tuned._spread(prediction), (y <= low) | (y >= high)
        is_even = abs(skewness(residuals)) < SKEWED and on_a_bound.double().mean() < PILED_UP
        if is_even or len(y) < MIN_SHAPE_ROWS or not residuals.isfinite().all():
            return tuned
        # Validation rows alone are too few, and training rows flatter the fit. Each get half a say.
        weights = torch.ones_like(y)
        weights[n_validation:] = min(
            1, max(n_validation, MIN_SHAPE_ROWS / 2) / max(len(y) - n_validation, 1)
        )
        return replace(tuned, shape=Shape.fit(mean, deviation, y, weights))

    def quantile(self, prediction: Prediction, position: float, side: int) -> Tensor:
        if self.shape is None:
            return self.decode(prediction.value + position * self._spread(prediction))
        parts = prediction.value, self.deviation(prediction), self._spread(prediction)
        return self.decode(self.shape.quantile(*parts, position) + side * 2 * TIE)

    def _positions(self, prediction: Prediction, y: Tensor) -> tuple[Tensor, Tensor]:
        """The least and the greatest z whose quantile is `y`."""
        spread, (low, high) = self._spread(prediction), self._limits()
        if self.shape is None:
            least = greatest = (y - prediction.value) / spread
        else:
            parts = prediction.value, self.deviation(prediction), spread
            least, greatest = (self.shape.position(*parts, y + tie) for tie in (-TIE, TIE))
        least, greatest = (
            least.masked_fill(y <= low, -math.inf),
            greatest.masked_fill(y >= high, math.inf),
        )
        return least.masked_fill(y > high, math.inf), greatest.masked_fill(y < low, -math.inf)

    def errors(self, prediction: Prediction, y: Tensor, generator: Generator) -> dict[str, Tensor]:
        least, greatest = self._positions(prediction, y)
        if n_outside := int((least.isposinf() | greatest.isneginf()).sum()):
            warn(
                f"{n_outside:,} target(s) are outside the model's bounds {tuple(self.bounds)}, and "
                "no interval covers them. If they are right, fit again with other bounds."
            )
        position = torch.zeros_like(y).clamp(least, greatest)
        # Many quantiles may be one value, such as zero. Spreading its rows over all of them keeps
        # the other tail at its own share, where shrinking the interval would have been allowed.
        first, last = torch.special.ndtr(least), torch.special.ndtr(greatest)
        drawn = torch.special.ndtri(
            first.lerp(last, torch.rand(len(y), generator=generator).double())
        )
        drawn = drawn.clamp(POSITIONS[0], POSITIONS[-1]).clamp(least, greatest)
        position = torch.where((last - first > 1e-3) & drawn.isfinite(), drawn, position)
        return {
            "conformity": position.abs(),
            "position": position,
            "loss": self.loss(prediction, y),
        }

    def covered(self, prediction: Prediction, y: Tensor, threshold: Any) -> Tensor:
        least, greatest = self._positions(prediction, y)
        return (least <= threshold) & (greatest >= -threshold)

    def loss(self, prediction: Prediction, y: Tensor) -> Tensor:
        mean = prediction.value if self.verbatim else prediction.value.clamp(*self._limits())
        return (y - mean).abs() * self.scale

    def bias_statistics(self, prediction: Prediction, y: Tensor) -> Tensor:
        """The sums of a least-squares line from the prediction to its error."""
        # One absurd row must not tilt the line for weeks.
        mean, error = prediction.value.clamp(-10, 10), (y - prediction.value).clamp(-10, 10)
        return torch.stack([torch.ones_like(mean), mean, mean**2, error, mean * error], 1)

    def correction(self, statistics: Tensor) -> Tensor:
        """A shift, and a slope, since growth raises large values more than small ones."""
        count, total, squares, errors, products = statistics
        middle, mean_error = total / count.clamp_min(1e-9), errors / count.clamp_min(1e-9)
        slope = (products - total * mean_error) / (squares - total * middle + PRIOR_ROWS[1])
        return torch.stack([errors / (count + PRIOR_ROWS[0]) - slope * middle, slope])

    def corrected(self, prediction: Prediction, correction: Tensor) -> Prediction:
        return replace(prediction, value=correction[0] + (1 + correction[1]) * prediction.value)

    def results(self, prediction: Prediction, threshold: Any) -> dict[str, Tensor]:
        return {
            "prediction": self._predicted(prediction),
            "lower": self.quantile(prediction, -threshold, -1),
            "upper": self.quantile(prediction, threshold, 1),
            "aleatoric": prediction.aleatoric * self.scale**2,
            "epistemic": prediction.epistemic * self.scale**2,
        }

    def size(self, results: dict[str, Tensor]) -> dict[str, float]:
        return {"width": float((results["upper"] - results["lower"]).mean())}

    def outcomes(self, prediction: Prediction, y: NDArray[Any]) -> tuple[Outcomes, Tensor]:
        y = self._quantities(y)
        standardised = self.encode(y)
        predicted = self._predicted(prediction).numpy()
        figures = {"rmse": metrics.rmse(predicted, y), "baseline_rmse": float(y.std())}
        figures["mae"] = float(np.abs(y - predicted).mean())
        if prediction.members is not None:
            # A correction moves every member alike.
            shift = prediction.value - self.summarise(prediction.members, 1.0)[0]
            for key, temperature in (("nll", prediction.temperature), ("nll_plain", 1.0)):
                nll = self.likelihood.mixture_nll(
                    prediction.members, standardised - shift, temperature
                )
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
