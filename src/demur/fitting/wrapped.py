"""Fitting what a Guard puts around someone else's model."""

import copy
import math
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from demur.columns.index import level_meant_by
from demur.data.dataset import IS_THE_TARGET, Dataset
from demur.data.split import Shares
from demur.errors import InputError
from demur.fitting.job import Job, Trained
from demur.fitting.model_checks import check_model
from demur.microaggregation import MIN_ROWS
from demur.notices import Notice, issue, note, silenced, warn
from demur.predictors.adapters import ADAPTERS, Adapter, Examples
from demur.predictors.faults import faults_of, set_aside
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
MAX_FAULTY_SHARE = 0.2
"""With more, it is not the rows that are at fault."""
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
    predictor = _wrapped(job, OutputColumns(names), prefit=True)
    _check(job, predictor, job.training.joined(job.validation))
    return Trained(predictor)


def wrap_model(job: Job, model: Any, prefit: bool, withheld: list[str]) -> Trained:
    """`withheld` are the columns that hold groups, times or weights."""
    wanted = _own_columns(model) if prefit else None
    leaks = [name for name, why in job.data.left_out.items() if why == IS_THE_TARGET]
    given = job.data.inputs.given
    # A level of the index is no column to withhold.
    withheld = [name for name in (*withheld, *leaks) if level_meant_by(given, name) is None]
    form = Form.of(given, job.encoded.encoder.schema, wanted, withheld)
    trained = model if prefit else _trained(job, model, form)
    predictor = _wrapped(job, PythonModel(trained, form), prefit)
    if prefit:
        _check(job, predictor, job.training.joined(job.validation))
    elif _has_frozen_part(model):
        _check(job, predictor, job.validation)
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


def _fit_arguments(model: Any, rows: Dataset) -> dict[str, Any]:
    """The rows' weights and groups, in the way that this model takes them."""
    prefix = ""
    while isinstance(model, Pipeline) and not get_config()["enable_metadata_routing"]:
        name, model = model.steps[-1]
        prefix += f"{name}__"
    arguments: dict[str, Any] = {}
    if rows.weights is not None:
        arguments[f"{prefix}sample_weight"] = rows.weights
    if rows.groups is not None and _takes_groups(model):
        arguments[f"{prefix}groups"] = rows.groups
    return arguments


def _takes_groups(model: Any) -> bool:
    if get_config()["enable_metadata_routing"]:
        return bool(get_routing_for_object(model).consumes("fit", ["groups"]))
    splits_by_them = get_routing_for_object(getattr(model, "cv", None)).consumes(
        "split", ["groups"]
    )
    return bool(splits_by_them) or has_fit_parameter(model, "groups")


def _has_frozen_part(model: Any) -> bool:
    """Training leaves such a part as it is, so it may have seen any row."""
    parts = model.get_params().values() if isinstance(model, BaseEstimator) else ()
    return any(isinstance(part, FrozenEstimator) for part in (model, *parts))


def _trained(job: Job, model: Any, form: Form) -> Any:
    fresh = untrained_copy(model)
    order = job.training.rows if job.training.times is None else job.training.times
    part = job.training.take(order.argsort(kind="stable"))
    note(
        f"Training {name_of(model)} on {len(part):,} rows; {len(job.validation):,} more "
        f"validate and {job.n_calibration:,} calibrate."
    )
    inputs = form.take(job.encoded.given, part.rows)
    with blaming(model, "fit"):
        fresh.fit(inputs, part.targets, **_fit_arguments(fresh, part))
    return fresh


def _wrapped(job: Job, model: Model, prefit: bool) -> WrappedPredictor:
    target = cast(Target, job.target)
    seen = None if prefit else job.training.head(MAX_EXAMPLES)
    unseen = job.training.joined(job.validation) if prefit else job.validation or job.training
    unseen = unseen.head(MAX_EXAMPLES)
    if prefit:
        note(MUST_BE_NEW)

    def examples(part: Dataset, kept: NDArray[np.int64]) -> Examples:
        part = part.take(np.isin(part.rows, kept))
        outputs = model.outputs(job.encoded.given, part.rows)
        y = part.encode_targets(target)
        return Examples(outputs, job.points(part), y, job.encoded.baseline(part.index))

    def fit_on(kept: NDArray[np.int64]) -> tuple[Adapter, list[Notice]] | None:
        if np.isin(unseen.rows, kept).mean() < 1 - MAX_FAULTY_SHARE:
            return None
        with silenced() as notices:
            hints = None if seen is None else examples(seen, kept)
            return ADAPTERS[target.task].fit(target, examples(unseen, kept), hints), notices

    rows = unseen.rows if seen is None else np.union1d(seen.rows, unseen.rows)
    fitted, errors = set_aside(fit_on, rows)
    if fitted is None:
        raise errors[0]
    adapter, notices = fitted
    for notice in notices:
        issue(notice)
    if errors:
        warn(f"Left out {len(faults_of(errors)):,} row(s) with no prediction.", str(errors[0]))
    return WrappedPredictor(model, target, adapter)


def _check(job: Job, predictor: WrappedPredictor, rows: Dataset) -> None:
    rows = rows.originals().head(MAX_EXAMPLES)
    if job.options.trust_model or not rows:
        return
    prediction = predictor.predict_rows(job.encoded, rows.index)
    answered = prediction.is_answered
    rows = rows.take(answered.numpy())
    y = rows.encode_targets(job.target)
    check_model(predictor.target, prediction.take(answered), y, job.points(rows))


def _probed_rows(job: Job, predictor: WrappedPredictor) -> list[NDArray[np.int64]]:
    """Those of each predicted class, so that a rare one is among the probes."""
    part = job.training.head(MAX_EXAMPLES)
    by_class = []
    prediction = predictor.predict_rows(job.encoded, part.index)
    part = part.take(prediction.is_answered.numpy())
    if (chosen := prediction.take(prediction.is_answered).chosen) is not None:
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
