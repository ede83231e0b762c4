"""Fitting what a Guard puts around someone else's model."""

import copy
from contextlib import suppress
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone

from demur.data.dataset import Dataset
from demur.data.split import Shares
from demur.errors import InputError
from demur.fitting.job import Job, Trained
from demur.notices import note, warn
from demur.predictors.adapters import ADAPTERS, Examples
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
from demur.saved import Tree
from demur.tasks.target import Target

PREFIT_SHARES = Shares(0.4, 0.2, 0.5)
"""No model is trained, so the "training" rows only teach the alarms and the spread."""
SHARES_BESIDE_A_REFERENCE = Shares(0.5, 0.4, 0.5)

MAX_EXAMPLES = 5000
N_PROBES = 32
MAX_PROBED_VALUES = 2**20
MUST_BE_NEW = (
    "These rows must be new to the model. If it was trained or tuned on any of them, its intervals "
    "and label sets will be too small, and demur cannot always tell."
)


def wrap_columns(job: Job, names: list[str]) -> Trained:
    """`names` are spelled as in the table."""
    if job.encoded.encoder.schema is None:
        raise InputError("predictions needs a table of inputs, and these are images.")
    return Trained(_wrapped(job, OutputColumns(names), prefit=True))


def wrap_model(job: Job, model: Any, prefit: bool, withheld: list[str]) -> Trained:
    """`withheld` are the columns that hold groups, times or weights."""
    wanted = _own_columns(model) if prefit else None
    form = Form.of(job.data.inputs.given, job.encoded.encoder.schema, wanted, withheld)
    trained = model if prefit else _trained(job, model, form)
    predictor = _wrapped(job, PythonModel(trained, form), prefit)
    probes = _probes(job, predictor, form) if job.options.max_stored_rows else None
    return Trained(predictor, probes=probes)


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
    part = job.training.take(job.training.rows.argsort())
    weights = {} if part.weights is None else {"sample_weight": part.weights}
    note(
        f"Training {name_of(model)} on {len(part):,} rows; {len(job.validation):,} more "
        f"validate and {job.n_calibration:,} calibrate."
    )
    inputs = form.take(job.encoded.given, part.rows)
    with blaming(model, "fit"):
        fresh.fit(inputs, part.targets, **weights)
    return fresh


def _wrapped(job: Job, model: Model, prefit: bool) -> WrappedPredictor:
    target = cast(Target, job.target)

    def examples(rows: Dataset) -> Examples:
        rows = rows.head(MAX_EXAMPLES)
        [points] = job.encoded.collect(lambda chunk: (chunk.points,), rows.index)
        outputs = model.outputs(job.encoded.given, rows.rows)
        return Examples(outputs, points, rows.encode_targets(target))

    if prefit:
        note(MUST_BE_NEW)
        seen = None
        unseen = examples(job.training.joined(job.validation))
    else:
        seen = examples(job.training)
        unseen = examples(job.validation) if len(job.validation) else seen
    return WrappedPredictor(model, target, ADAPTERS[target.task].fit(target, unseen, seen))


def _probed_rows(job: Job, predictor: WrappedPredictor) -> Any:
    """Some of each predicted class, so that a rare one is among them."""
    part = job.training.head(MAX_EXAMPLES)
    if (chosen := predictor.predict_rows(job.encoded, part.index).chosen) is not None:
        rank_in_class = pd.Series(part.rows).groupby(chosen.numpy()).cumcount()
        part = part.take(rank_in_class.to_numpy().argsort(kind="stable"))
    return part.rows[: min(N_PROBES, job.options.max_stored_rows)]


def _probes(job: Job, predictor: WrappedPredictor, form: Form) -> Tree | None:
    encoder = job.encoded.encoder
    some = form.take(job.encoded.given, _probed_rows(job, predictor))
    if encoder.schema is None:
        if not isinstance(some[0], np.ndarray | torch.Tensor):
            return None  # A path may lead nowhere by the time the file is opened.
        some = some[: max(MAX_PROBED_VALUES // np.prod(some[0].shape), 1)]
    unrecognised = f"`load` will not be able to tell {predictor.model.called} from another model"
    try:
        inputs = inputs_to_tree(some)
        first, second = (predictor.answers(inputs, encoder) for _ in range(2))
    except (ValueError, TypeError, OverflowError) as error:
        warn(f"{unrecognised}, as its inputs cannot be saved for it.", example=str(error))
        return None
    if not are_alike(first, second):
        warn(
            f"{unrecognised}, as it gives different results for the same inputs. If it is a torch "
            "module, call its eval()."
        )
        return None
    if encoder.schema is not None and encoder.schema.left_out:
        # Names and IDs stay out of the file, unless the model needs them.
        private = blanked(inputs, dict(encoder.schema.left_out))
        with suppress(InputError):
            if are_alike(predictor.answers(private, encoder), first):
                inputs = private
    return {"inputs": inputs, "outputs": first}
