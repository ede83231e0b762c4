"""The user's targets, whatever holds them, as an array."""

from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils.validation import column_or_1d

from demur.columns.notation import blank_out
from demur.errors import InputError


def read_targets(
    y: Any, n_rows: int, missing: tuple[str, ...] = ()
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """The targets that are present, and which of the `n_rows` rows have one.

    `missing` are the user's own spellings of a missing value.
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
    elif hasattr(y, "requires_grad"):
        y = y.detach().cpu()
    values = np.asarray(y)
    if values.dtype.kind == "T":  # numpy's strings of any length
        values = values.astype(object)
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
    if missing:
        present &= blank_out(pd.Series(values), missing).notna().to_numpy()
    if np.ma.isMaskedArray(y):
        present &= ~np.ma.getmaskarray(y).ravel()
    if values.dtype.kind in "OU":
        present[present] = values[present] != ""
    if not present.any():
        raise InputError("No row has a target: y contains only NaN or blanks.")
    values = values[present]
    if values.dtype == object:
        values = pd.Series(values, dtype=object).infer_objects().to_numpy()
    return values, present


def has_targets(y: Any) -> bool:
    """False for None, and for outcomes of which none is in yet."""
    if y is None:
        return False
    values = np.asarray(y, object).ravel()
    return not len(values) or bool((values[~pd.isna(values)] != "").any())
