"""The user's targets, whatever holds them, as an array."""

from collections.abc import Collection, Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils.validation import column_or_1d

from demur.arrays import without_tensors
from demur.columns.frames import as_frame, is_unnamed
from demur.columns.names import match_names
from demur.columns.notation import blank_out
from demur.columns.text import MISSING_TEXT, distinct, means_no_value, tidy
from demur.errors import InputError
from demur.tasks.quantities import about_target
from demur.tasks.target import MULTI_TARGET, REGRESSION
from demur.wording import listed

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
    if task == MULTI_TARGET:
        return _read_several(target_frame(y), n_rows, missing)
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
        raise InputError(
            f"Expected one target for each row: {error} Give classes as labels, and not one-hot. "
            "Only EnsembleRegressor predicts several targets, from a frame or a 2-D array."
        ) from error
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


def _read_several(
    y: pd.DataFrame, n_rows: int, missing: tuple[str, ...]
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """A row is present only if it has every target."""
    columns = []
    for name in y:
        with about_target(name):
            columns.append(read_targets(y[name], n_rows, REGRESSION, missing))
    present = np.all([own for _, own in columns], 0)
    if not present.any():
        raise InputError("No row has all of the targets. Fit a model for each.")
    kept = {place: values[present[own]] for place, (values, own) in enumerate(columns)}
    return pd.DataFrame(kept).to_numpy(), present


def are_several(y: Any) -> bool:
    """Whether `y` has two columns or more."""
    if isinstance(y, list | tuple):
        return (
            len({np.shape(row) for row in without_tensors(y)}) == 1
            and np.ndim(without_tensors(y[0])) == 1
            and len(y[0]) > 1
        )
    return len(getattr(y, "shape", ())) == 2 and y.shape[1] > 1


def target_frame(y: Any, names: Sequence[str] = ()) -> pd.DataFrame:
    """Several targets, under their own names or their positions. With `names`, just those."""
    if not are_several(y):
        raise InputError(f"y needs a column for each of the targets {listed(list(names))}.")
    frame = as_frame(y if hasattr(y, "columns") else np.array(without_tensors(y), object))
    positions = [str(place) for place in range(frame.shape[1])]
    own = positions if is_unnamed(frame) else [str(name) for name in frame.columns]
    if len(set(own)) < len(own):
        raise InputError(f"Each target needs a name of its own, and y has {listed(own)}.")
    frame = frame.set_axis(own, axis=1).infer_objects()
    if not names:
        return frame
    lacks_names = own == positions or list(names) == positions
    if set(names) <= set(own) or not lacks_names:
        frame = frame.iloc[:, match_names(names, own)]
    if frame.shape[1] != len(names):
        raise InputError(f"y has {len(own)} columns, and the model has {len(names)} targets.")
    return frame.set_axis(names, axis=1)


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
