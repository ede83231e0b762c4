"""Targets as tensors, and back."""

from dataclasses import asdict, dataclass
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.utils.validation import column_or_1d
from torch import Tensor

from demur.encoding.scaling import Floats, centre_and_scale
from demur.errors import InputError
from demur.limits import MAX_CLASSES


def read_targets(y: Any, n_rows: int) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """The targets that are present, and which of the `n_rows` rows have one."""
    if y is None:
        raise InputError("demur requires y to be passed, but the target y is None.")
    if isinstance(y, pd.Series):
        # Nullable integers and booleans must not turn into floats on the way.
        y = y.to_numpy(None if isinstance(y.dtype, np.dtype) else object)
    elif isinstance(series := nw.from_native(y, series_only=True, pass_through=True), nw.Series):
        y = np.array(series.to_list(), object) if series.null_count() else series.to_numpy()
    elif isinstance(y, list | tuple) and any(isinstance(value, str) for value in y):
        y = np.array(y, object)
    values = np.asarray(y)
    if np.iscomplexobj(values):
        raise InputError("Complex data not supported as a target.")
    try:
        values = column_or_1d(values, warn=True)
    except ValueError as error:
        raise InputError(f"demur predicts one target: {error}") from error
    if len(values) != n_rows:
        raise InputError(
            f"X and y have inconsistent numbers of samples: {n_rows} and {len(values)}."
        )
    present = ~pd.isna(values)
    if values.dtype.kind in "OU":
        present[present] = values[present] != ""
    if not present.any():
        raise InputError("No row has a target: y contains only NaN or blanks.")
    values = values[present]
    if values.dtype == object:
        values = pd.Series(values, dtype=object).infer_objects().to_numpy()
    return values, present


@dataclass(frozen=True)
class Labels:
    """Class labels, returned as they were given."""

    classes: NDArray[Any]

    @classmethod
    def fit(cls, labels: NDArray[Any]) -> "Labels":
        if (
            labels.dtype.kind == "f"
            and not (np.isfinite(labels) & (labels == labels.round())).all()
        ):
            raise InputError(
                "Unknown label type: continuous. Class labels are words, booleans or whole "
                "numbers, never fractions or infinity; use regression for a quantity."
            )
        is_text = labels.dtype == object and all(isinstance(label, str) for label in labels)
        if not (is_text or labels.dtype.kind in "biufU"):
            raise InputError("Unknown label type: labels must be all text, numbers or booleans.")
        classes = np.unique(labels)
        if len(classes) < 2:
            raise InputError(f"The target has only one class ({classes[0]}); two are needed.")
        if len(classes) > MAX_CLASSES:
            raise InputError(
                f"The target has {len(classes):,} classes; the limit is {MAX_CLASSES:,}."
            )
        return cls(classes)

    def codes(self, labels: NDArray[Any]) -> NDArray[np.int64]:
        """Each label's position in `classes`, or -1."""
        return pd.Index(self.classes, dtype=object).get_indexer(pd.Index(labels, dtype=object))

    def encode(self, labels: NDArray[Any]) -> Tensor:
        codes = self.codes(labels)
        if (codes < 0).any():
            known = ", ".join(map(repr, self.classes[:10].tolist()))
            raise InputError(
                f"The label {labels[codes < 0].tolist()[0]!r} was not seen in training. "
                f"The classes are {known}{', ...' if len(self.classes) > 10 else '.'}"
            )
        return torch.from_numpy(codes)

    def to_json(self) -> dict[str, Any]:
        return {"classes": self.classes.tolist(), "dtype": self.classes.dtype.str}

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> "Labels":
        dtype = np.dtype(state["dtype"])
        return cls(np.array(state["classes"], str if dtype.kind == "U" else dtype))


def as_quantities(values: NDArray[Any]) -> Floats:
    """Regression targets as finite float64."""
    if values.dtype.kind in "mM":
        raise InputError("A regression target must be numbers, not dates or durations.")
    numbers = np.asarray(pd.to_numeric(values, errors="coerce"), np.float64)
    if not np.isfinite(numbers).all():
        bad = values[~np.isfinite(numbers)].tolist()[0]
        raise InputError(
            f"A regression target must be finite numbers, not text or infinity; found {bad!r}."
        )
    return numbers


@dataclass(frozen=True)
class Quantity:
    """A numeric target, standardised in float64 so that a large offset costs no precision."""

    centre: float
    scale: float

    @classmethod
    def fit(cls, values: Floats) -> "Quantity":
        centre, scale = centre_and_scale(values)
        return cls(centre, scale or 1e-6 * (abs(centre) or 1.0))

    def encode(self, values: NDArray[Any]) -> Tensor:
        return torch.from_numpy((as_quantities(values) - self.centre) / self.scale)

    def decode(self, standardised: Tensor) -> Floats:
        return standardised.numpy() * self.scale + self.centre

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> "Quantity":
        return cls(**state)
