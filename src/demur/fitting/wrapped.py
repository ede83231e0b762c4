"""Fitting what a Guard puts around someone else's model."""

import copy
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone

from demur.encoding.schema.frames import as_frame
from demur.encoding.schema.text import match_names
from demur.errors import InputError
from demur.fitting.sample import Sample
from demur.fitting.split import Shares
from demur.fitting.stages import Job
from demur.predictors.forms import Form, blanked, inputs_to_tree
from demur.predictors.wrapped import (
    Model,
    OutputColumns,
    PythonModel,
    WrappedPredictor,
    are_alike,
    blaming,
    name_of,
)
from demur.tasks.adapters import ADAPTERS, Examples

PREFIT_SHARES, SHARES_BESIDE_A_REFERENCE = Shares(0.4, 0.2, 0.5), Shares(0.5, 0.4, 0.5)
"""No model is trained, so the "training" rows only teach the alarms and the spread."""

MAX_EXAMPLES = 5000
N_PROBES, MAX_PROBED_VALUES = 32, 2**20
MUST_BE_NEW = (
    "These rows must be new to the model. If it was trained or tuned on any of them, its intervals "
    "and label sets will be too small, and demur cannot always tell."
)


def wrap_columns(job: Job, names: list[str]) -> WrappedPredictor:
    if job.encoded.encoder.schema is None:
        raise InputError("predictions needs a table of inputs, and these are images.")
    offered = list(as_frame(job.kind.given).columns)
    return _wrapped(job, OutputColumns([offered[i] for i in match_names(names, offered)]), True)


def wrap_model(job: Job, model: Any, prefit: bool, withheld: list[str]) -> WrappedPredictor:
    """`withheld` are the columns that hold groups, times or weights."""
    form = Form.of(
        job.kind.given,
        job.encoded.encoder.schema,
        _own_columns(model) if prefit else None,
        withheld,
    )
    trained = model if prefit else _trained(job, model, form)
    predictor = _wrapped(job, PythonModel(trained, form), prefit)
    if job.kind.options.max_stored_rows:
        _add_probes(job, predictor, form)
    return predictor


def _own_columns(model: Any) -> list[str] | None:
    """Those that a trained model says that it takes. CatBoost numbers those of an array."""
    for attribute in ("feature_names_in_", "feature_names_"):
        if (names := getattr(model, attribute, None)) is not None and len(names):
            names = list(map(str, names))
            return None if names == list(map(str, range(len(names)))) else names
    return None


def untrained_copy(model: Any) -> Any:
    try:
        return clone(model, safe=False)
    except RuntimeError:
        return copy.deepcopy(model)  # CatBoost copies its arguments, which `clone` refuses.


def _trained(job: Job, model: Any, form: Form) -> Any:
    fresh = untrained_copy(model)
    part = job.split.training.take(job.split.training.rows.argsort())
    weights = {} if part.weights is None else {"sample_weight": part.weights}
    job.kind.notes.add(
        f"Training {name_of(model)} on {len(part):,} rows; {len(job.split.validation):,} more "
        f"validate and {len(job.split.calibration):,} calibrate."
    )
    inputs = form.take(job.encoded.given, part.rows)
    with blaming(model, "fit"):
        fresh.fit(inputs, part.y, **weights)
    return fresh


def _wrapped(job: Job, model: Model, prefit: bool) -> WrappedPredictor:
    def examples(part: Sample) -> Examples:
        part = part.take(slice(MAX_EXAMPLES))
        [points] = job.encoded.collect(lambda chunk: (chunk.points,), part.index)
        return Examples(
            model.outputs(job.encoded.given, part.rows), points, job.task.encode(part.y)
        )

    training, validation, _ = job.split
    if prefit:
        job.kind.notes.add(MUST_BE_NEW)
        parts = examples(training.joined(validation)), None
    elif len(validation):
        parts = examples(validation), examples(training)  # type: ignore[assignment]
    else:
        parts = (examples(training),) * 2  # type: ignore[assignment]
    adapter = ADAPTERS[job.task.name].fit(job.task, *parts, job.kind.notes)
    return WrappedPredictor(model, job.task, adapter)


def _probed_rows(job: Job, predictor: WrappedPredictor) -> Any:
    """Some of each predicted class, so that a rare one is among them."""
    part = job.split.training.take(slice(MAX_EXAMPLES))
    if (chosen := predictor.predict_rows(job.encoded, part.index).chosen) is not None:
        part = part.take(
            pd.Series(part.rows)
            .groupby(chosen.numpy())
            .cumcount()
            .to_numpy()
            .argsort(kind="stable")
        )
    return part.rows[: min(N_PROBES, job.kind.options.max_stored_rows)]


def _add_probes(job: Job, predictor: WrappedPredictor, form: Form) -> None:
    encoder, notes = job.encoded.encoder, job.kind.notes
    some = form.take(job.encoded.given, _probed_rows(job, predictor))
    if encoder.schema is None:
        if not isinstance(some[0], np.ndarray | torch.Tensor):
            return  # A path may lead nowhere by the time the file is opened.
        some = some[: max(MAX_PROBED_VALUES // np.prod(some[0].shape), 1)]
    unrecognised = f"`load` will not be able to tell {predictor.model.called} from another model"
    try:
        inputs = inputs_to_tree(some)
        first, second = (predictor.answers(inputs, encoder) for _ in range(2))
    except (ValueError, TypeError, OverflowError) as error:
        notes.warn(f"{unrecognised}, as its inputs cannot be saved for it. {error}")
        return
    if not are_alike(first, second):
        notes.warn(
            f"{unrecognised}, as it gives different results for the same inputs. If it is a torch "
            "module, call its eval()."
        )
        return
    if encoder.schema is not None and encoder.schema.left_out:
        # Names and IDs stay out of the file, unless the model needs them.
        private = blanked(inputs, dict(encoder.schema.left_out))
        with suppress(InputError):
            if are_alike(predictor.answers(private, encoder), first):
                inputs = private
    predictor.probes = {"inputs": inputs, "outputs": first}
