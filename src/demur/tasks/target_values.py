"""The user's targets, whatever holds them, as an array."""

from collections.abc import Collection
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils.validation import column_or_1d

from demur.arrays import without_tensors
from demur.columns.notation import blank_out
from demur.columns.text import MISSING_TEXT, distinct, means_no_value, tidy
from demur.errors import InputError
from demur.tasks.target import REGRESSION

SEVERAL = (list, tuple, set, frozenset, dict, np.ndarray)


def read_targets(
    y: Any,
    n_rows: int,
    task: str | None = None,
    missing: tuple[str, ...] = (),
    not_missing: Collection[object] = (),
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """The targets that are present, and which of the `n_rows` rows have one.

    `missing` are the user's own spellings of a missing value, and `not_missing` are labels.
    """
    if y is None:
        raise InputError("demur requires y to be passed, but the target y is None.")
    if isinstance(y, pd.Series):
        # Nullable integers and booleans must not turn into floats on the way.
        y = y.to_numpy(None if isinstance(y.dtype, np.dtype) else object)
    elif isinstance(series := nw.from_native(y, series_only=True, pass_through=True), nw.Series):
        y = np.array(series.to_list(), object) if series.null_count() else series.to_numpy()
    elif isinstance(y, list | tuple) and any(isinstance(value, str) for value in y):
        y = np.array(y, object)
    elif isinstance(y, list | tuple) and len({np.shape(row) for row in without_tensors(y)}) > 1:
        y = pd.Series(y).to_numpy()
    values = np.asarray(without_tensors(y))
    if values.dtype.kind == "T":  # numpy's strings of any length
        values = values.astype(object)
    if np.iscomplexobj(values):
        raise InputError("Complex data not supported as a target.")
    try:
        values = column_or_1d(values, warn=True)
    except ValueError as error:
        raise InputError(f"demur predicts one target: {error}") from error
    if values.dtype == object and any(isinstance(cell, SEVERAL) for cell in values):
        raise InputError(
            "demur predicts one target, but y has a list in a cell. Fit a model for each label, "
            "or join each row's labels into one class."
        )
    if len(values) != n_rows:
        raise InputError(
            f"X and y have inconsistent numbers of samples: {n_rows} and {len(values)}."
        )
    present = ~pd.isna(values)
    if missing:
        present &= blank_out(pd.Series(values), missing).notna().to_numpy()
    if np.ma.isMaskedArray(y):
        present &= ~np.ma.getmaskarray(y).ravel()
    if values.dtype.kind in "OU":
        present &= ~_are_blank(values, task, not_missing)
    if not present.any():
        raise InputError("No row has a target: y contains only NaN or blanks.")
    values = values[present]
    if values.dtype == object:
        values = pd.Series(values, dtype=object).infer_objects().to_numpy()
    return values, present


def _are_blank(
    values: NDArray[Any], task: str | None, not_missing: Collection[object]
) -> NDArray[np.bool_]:
    def is_blank(value: object) -> bool:
        if not isinstance(value, str) or value in not_missing:
            return False
        if task == REGRESSION:
            return means_no_value(value)
        # Whoever has NA as text in a frame has kept it so on purpose.
        return tidy(value) in MISSING_TEXT - {"NA", "na"}

    codes, different = distinct(pd.Series(values, dtype=object))
    return np.array([*map(is_blank, different), True])[codes]


def has_targets(y: Any) -> bool:
    """False for None, and for outcomes of which none is in yet."""
    if y is None:
        return False
    values = np.asarray(without_tensors(y), object).ravel()
    return not len(values) or bool((values[~pd.isna(values)] != "").any())
