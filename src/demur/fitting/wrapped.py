"""Fitting what a Guard puts around someone else's model."""

import copy
import math
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import clone

from demur.data.dataset import Dataset
from demur.data.split import Shares
from demur.errors import InputError
from demur.fitting.job import Job, Trained
from demur.microaggregation import MIN_ROWS
from demur.notices import note, warn
from demur.predictors.adapters import ADAPTERS, Examples
from demur.predictors.forms import Form, inputs_from_tree, inputs_to_tree
from demur.predictors.probes import N_PROBES, made_up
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
MAX_PROBED_ROWS = 1000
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
    return Trained(replace(predictor, probes=_probes(job, predictor, form)))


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


def _probed_rows(job: Job, predictor: WrappedPredictor) -> list[NDArray[np.int64]]:
    """Those of each predicted class, so that a rare one is among the probes."""
    part = job.training.head(MAX_EXAMPLES)
    by_class = []
    if (chosen := predictor.predict_rows(job.encoded, part.index).chosen) is not None:
        by_class = [part.rows[chosen == code] for code in chosen.unique()[:N_PROBES]]
    parts = [rows for rows in by_class if len(rows) >= MIN_ROWS] or [part.rows]
    return [rows[: MAX_PROBED_ROWS // len(parts)] for rows in parts if len(rows) >= MIN_ROWS]


def _probes(job: Job, predictor: WrappedPredictor, form: Form) -> Tree | None:
    encoder = job.encoded.encoder
    parts = [form.take(job.encoded.given, rows) for rows in _probed_rows(job, predictor)]
    if not parts:
        return None
    if encoder.schema is None:
        if not isinstance(image := parts[0][0], np.ndarray | torch.Tensor):
            return None  # A path may lead nowhere by the time the file is opened.
        n_images = max(MAX_PROBED_VALUES // math.prod(image.shape), 1)
        parts = [part[: MIN_ROWS * max(n_images // len(parts), 1)] for part in parts[:n_images]]
    unrecognised = f"`load` will not be able to tell {predictor.model.called} from another model"
    try:
        inputs = inputs_to_tree(made_up([inputs_from_tree(inputs_to_tree(part)) for part in parts]))
        first, second = (predictor.answers(inputs, encoder) for _ in range(2))
    except (ValueError, TypeError, OverflowError) as error:
        warn(f"{unrecognised}, as no inputs could be made up for it.", example=str(error))
        return None
    if not are_alike(first, second):
        warn(
            f"{unrecognised}, as it gives different results for the same inputs. If it is a torch "
            "module, call its eval()."
        )
        return None
    return {"inputs": inputs, "outputs": first}
