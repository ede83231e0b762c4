"""A numeric target."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.metrics import r2_score
from torch import Tensor

from demur.columns.fill_values import find_fill, is_fill
from demur.columns.marks import COMMA, POINT
from demur.columns.notation import Notation
from demur.encoding.scaling import Floats, centre_and_scale, plausible
from demur.errors import InputError
from demur.notices import note, silenced, warn
from demur.settings import check_range
from demur.tasks.large_targets import doubtful
from demur.tasks.prediction import Prediction
from demur.tasks.shape import TIE
from demur.tasks.target import REGRESSION, Target, TargetSettings
from demur.tasks.target_column import as_quantity, parse_quantities

FAR = 10
LARGEST_SCALE = 1e150


def _as_floats(y: NDArray[Any], notation: Notation) -> tuple[Floats, str]:
    """Finite float64, and the unit that they were written with."""
    if y.dtype.kind in "mM":
        raise InputError("A regression target must be numbers, not dates or durations.")
    numbers, unit = parse_quantities("the target", pd.Series(y), notation)
    if not (is_finite := np.isfinite(numbers)).all():
        bad = y[~is_finite].tolist()[0]
        raise InputError(
            f"A regression target must be finite numbers, not text or infinity; found {bad!r}."
        )
    return numbers, unit


def _bounds(settings: TargetSettings, y: Floats) -> list[float | None]:
    asked = settings.bounds
    if asked is None:
        if y.min() < 0:
            return [None, None]
        bounded = "interval" if settings.is_guarded else "prediction or interval"
        note(
            f"No target is negative, so no {bounded} will be. To allow that, use "
            "--bounds none (in Python: bounds=(None, None))."
        )
        return [0.0, None]
    if not isinstance(asked, tuple | list) or len(asked) != 2:
        raise InputError(f"bounds must be (lowest, highest), either of them None; got {asked!r}.")
    for bound in asked:
        check_range("Each of bounds", bound, -math.inf, ends="[]")
    low = -math.inf if asked[0] is None else asked[0]
    high = math.inf if asked[1] is None else asked[1]
    if not low < high:
        raise InputError(f"The lower of bounds must be below the upper; got {asked!r}.")
    if len(outside := y[(y < low) | (y > high)]):
        raise InputError(
            f"{len(outside):,} target(s), such as {outside[0]:g}, are outside bounds {asked}."
        )
    return [float(bound) if math.isfinite(bound) else None for bound in (low, high)]


@dataclass(frozen=True)
class Quantity(Target):
    """The target is standardised in float64, so that a large offset costs no precision."""

    task = REGRESSION
    loss_name = "MAE"
    column_kind = "number"
    keys = "centre scale bounds is_guarded fill loading"
    centre: float
    scale: float
    bounds: list[float | None]
    """What no prediction or interval goes beyond, in the target's units."""
    is_guarded: bool = False
    """Whether the predictions are another model's, so that only the intervals are bounded."""
    fill: str | None = None
    loading: float = 0.0
    """Added to each prediction, for the few large targets that no network learns to expect."""

    @property
    def missing(self) -> tuple[str, ...]:
        return () if self.fill is None else (self.fill,)

    @classmethod
    def clean(cls, y: NDArray[Any], notation: Notation) -> Floats:
        return _as_floats(y, notation)[0]

    @classmethod
    def fit(cls, y: NDArray[Any], training: NDArray[Any], settings: TargetSettings) -> Self:
        centre, scale = centre_and_scale(training)
        if scale > LARGEST_SCALE:
            raise InputError(
                f"The targets spread over {scale:.3g}, so their variance is beyond any number. "
                "Give them in a larger unit."
            )
        bounds = _bounds(settings, y)
        fill = settings.fills.get(None)
        if settings.unit is not None:
            return cls(0.0, settings.unit, bounds, settings.is_guarded, fill)
        scale = scale or 1e-6 * (abs(centre) or 1.0)
        if settings.is_guarded:
            # Another model's predictions survive scaling by a power of two to the last digit.
            return cls(0.0, 2.0 ** round(math.log2(scale)), bounds, True, fill)
        return cls(centre, scale, bounds, False, fill)

    @property
    def limits(self) -> tuple[float, float]:
        """The bounds, standardised."""
        low, high = self.bounds
        lowest = -math.inf if low is None else (low - self.centre) / self.scale
        highest = math.inf if high is None else (high - self.centre) / self.scale
        return lowest, highest

    def from_cells(self, frame: pd.DataFrame, name: str) -> pd.Series:
        numbers, unit = as_quantity(
            frame, name, self.notation_of(frame[name].dropna().to_numpy()).decimal
        )
        return self._of_percents(numbers) if unit == "%" else numbers

    def notation_of(self, y: NDArray[Any]) -> Notation:
        """What the spelling of new targets leaves open, the training targets settle."""
        if y.dtype.kind not in "OU":
            return Notation(decimal=POINT)
        return Notation(decimal=min(POINT, COMMA, key=lambda mark: self._misfit(y, mark)))

    def read(self, y: NDArray[Any]) -> Floats:
        """New targets as numbers."""
        numbers, unit = _as_floats(y, self.notation_of(y))
        return self._of_percents(numbers) if unit == "%" else numbers

    def fills_among(self, y: NDArray[Any], not_missing: tuple[str, ...]) -> NDArray[np.bool_]:
        with silenced():
            numbers = self.read(y)
        fill = find_fill(numbers, not_missing)
        if fill is None or not fill.is_evident or abs(fill.value - self.centre) < FAR * self.scale:
            return np.zeros(len(y), bool)
        warn(f"The target {fill.text} is far from all others, and is read as missing.")
        return is_fill(numbers, fill.value)

    def _misfit(self, y: NDArray[Any], decimal: str) -> tuple[int, float]:
        """How many of `y` are no numbers under this mark, and how far the others are off."""
        numbers = parse_quantities("the target", pd.Series(y), Notation(decimal=decimal))[0]
        finite = numbers[np.isfinite(numbers)]
        if not len(finite):
            return len(y), 0.0
        typical = float(np.median(finite))
        if not self.is_guarded:
            return len(y) - len(finite), abs(typical - self.centre)
        # Only the scale is known, and the two readings are a thousand times apart.
        return len(y) - len(finite), abs(math.log1p(abs(typical)) - math.log1p(3 * self.scale))

    def _of_percents(self, percents: Any) -> Any:
        """As they are written, unless the training targets were their fractions."""
        typical = np.nanmedian(percents)
        reach = 5 * self.scale
        are_fractions = abs(typical / 100 - self.centre) < reach < abs(typical - self.centre)
        if not (are_fractions and self.scale <= 1):
            return percents
        warn("The targets were fractions in training, so 50% is read as 0.5.")
        return percents / 100

    def encode(self, y: NDArray[Any]) -> Tensor:
        return torch.from_numpy((self.read(y) - self.centre) / self.scale)

    def in_units(self, standardised: Tensor) -> Tensor:
        """In the target's units, and within its bounds."""
        values = standardised * self.scale + self.centre
        for side, bound in zip((1, -1), self.bounds, strict=True):
            if bound is not None:
                # What rounding leaves beside a bound is on it.
                is_beyond = side * (values - bound) <= 3 * TIE * self.scale
                values = torch.where(is_beyond, values.new_tensor(bound), values)
        return values

    def predicted(self, prediction: Prediction) -> Tensor:
        if self.is_guarded:
            return prediction.value * self.scale
        return self.in_units(prediction.value + self.loading / self.scale)

    def decode(self, prediction: Prediction) -> Floats:
        return self.predicted(prediction).numpy()

    def loss(self, prediction: Prediction, y: Tensor) -> Tensor:
        mean = prediction.value if self.is_guarded else prediction.value.clamp(*self.limits)
        return (y - mean).abs() * self.scale

    def score(self, predicted: NDArray[Any], y: NDArray[Any], weights: Any) -> float:
        return float(r2_score(self.read(y), predicted, sample_weight=weights))

    def is_learnable(self, y: NDArray[Any]) -> NDArray[np.bool_]:
        # The user's own model may know what to do with large claims.
        return plausible(y) | (self.is_guarded & doubtful(y))
