"""Assessing a Dask frame, partition by partition."""

import copy
import os
from typing import Any

import pandas as pd

from demur.analysis.interface import example_results, input_columns
from demur.columns.names import match_names
from demur.errors import InputError, import_extra
from demur.estimators.base import Estimator, assessor_of, rate_for
from demur.estimators.loading import load
from demur.notices import silenced
from demur.torch_settings import in_standard_torch
from demur.trust.assessor import Assessor
from demur.trust.request import Request


@in_standard_torch
def assess_dask(
    model: Estimator | str | os.PathLike[str],
    frame: Any,
    false_alarm_rate: float | None = None,
    coverage: float = 0.9,
    *,
    per_class: bool = False,
    max_error: float | None = None,
) -> Any:
    """`model.assess` for a Dask frame: a lazy frame with the same index and partitions.

    Nothing is read or scored until you compute it. The model travels to the workers as it is now,
    so they need demur, but not its file.

    Args:
        model: A fitted estimator, or the path of a model file.
        frame: The rows, or for a model of images, their paths or bytes.
        false_alarm_rate, coverage, per_class, max_error: As for `assess`.

    Examples:
        >>> import dask.dataframe as dd
        >>> import demur
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> model = demur.EnsembleRegressor(max_steps=50, random_state=0).fit(X[:300], y[:300])
        >>> results = demur.assess_dask(model, dd.from_pandas(X[300:], npartitions=3))
        >>> results.compute().index.equals(X[300:].index)
        True
    """
    dask = import_extra("dask", "dask", "assess_dask")
    if not isinstance(frame, import_extra("dask.dataframe", "dask", "assess_dask").DataFrame):
        raise InputError(f"assess_dask takes a Dask DataFrame; got {type(frame).__name__}.")
    estimator = load(model, device="cpu") if isinstance(model, str | os.PathLike) else model
    fitted = copy.copy(assessor_of(estimator))
    if fitted.encoder.kind == "tensor":
        raise InputError("A model of tensors takes no frame.")
    rate = rate_for(estimator, false_alarm_rate)
    request = fitted.request(rate, coverage, per_class=per_class, max_error=max_error)
    empty = frame._meta
    _check_columns(fitted, empty)
    meta = example_results(fitted, request).iloc[:0].set_axis(empty.index)
    # As one task, the model is sent to each worker once.
    shipped = dask.delayed((fitted, request, meta), traverse=False)
    return frame.map_partitions(_assess_partition, shipped, meta=meta, enforce_metadata=False)


def _check_columns(model: Assessor, empty: pd.DataFrame) -> None:
    """Before any task runs."""
    if (schema := model.encoder.schema) is not None and not schema.unnamed:
        offered = [str(name) for name in (*empty.columns, *filter(None, empty.index.names))]
        needed = [column.name for column in input_columns(model) if column.name != schema.index]
        with silenced():
            match_names(needed, offered, known=schema.names)


@in_standard_torch
def _assess_partition(
    rows: pd.DataFrame, shipped: tuple[Assessor, Request, pd.DataFrame]
) -> pd.DataFrame:
    model, request, meta = shipped
    if rows.empty:
        return meta.set_axis(rows.index)
    return model.assess(model.encode(rows), request, rows.index)
