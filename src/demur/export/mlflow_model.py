"""A model as an MLflow pyfunc. MLflow imports this module to load one, so nothing is pickled."""

import json
import os
import re
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import pandas as pd

from demur.analysis.interface import example_results, input_columns
from demur.encoding.images.collection import Images
from demur.encoding.images.embeddings import EmbeddingEncoder
from demur.errors import InputError, import_extra
from demur.estimators.base import Estimator, assessor_of, rate_for
from demur.estimators.loading import load
from demur.notices import ignoring_warnings
from demur.paths import user_path
from demur.scratch import scratch_folder
from demur.torch_settings import in_standard_torch
from demur.trust.assessor import Assessor

MODEL_FILE = "model.demur"
OPTIONS_FILE = "options.json"
IMAGE_COLUMN = "image"
_TYPES = {"b": "boolean", "i": "long", "u": "long", "f": "double"}


@in_standard_torch
def export_mlflow(
    model: Estimator,
    path: str | os.PathLike[str],
    false_alarm_rate: float | None = None,
    coverage: float = 0.9,
    *,
    per_class: bool = False,
    max_error: float | None = None,
) -> None:
    """Write a folder that `mlflow.pyfunc.load_model` opens. Its `predict` gives what `assess` does.

    The folder has the model file, a signature, the requirements and a copy of demur's code. The
    options are as for `assess`, and `params` can override the first two at each call.

    Examples:
        >>> import demur
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> model = demur.EnsembleRegressor(max_steps=50, random_state=0).fit(X[:300], y[:300])
        >>> demur.export_mlflow(model, "diabetes-mlflow")
    """
    fitted = assessor_of(model)
    folder = user_path(path)
    if fitted.encoder.kind == "tensor":
        raise InputError("A model of tensors cannot be exported to MLflow. `demur serve` takes it.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"Cannot write {folder}: it must be a new folder, or an empty one.")
    pyfunc = import_extra("mlflow.pyfunc", "mlflow", "Export to MLflow")
    levels = {"false_alarm_rate": rate_for(model, false_alarm_rate), "coverage": coverage}
    options: Any = {"per_class": per_class, "max_error": max_error}
    results = example_results(fitted, fitted.request(*levels.values(), **options))
    if fitted.target is None:
        del levels["coverage"]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(folder.parent) as scratch, ignoring_warnings("mlflow"):
        data = scratch / "demur-model"
        model.save(data / MODEL_FILE)
        try:
            load(data / MODEL_FILE, device="cpu")
        except InputError as error:
            raise InputError(f"MLflow could not open this model. {error}") from error
        (data / OPTIONS_FILE).write_text(json.dumps(levels | options), encoding="utf-8")
        pyfunc.save_model(
            str(scratch / "written"),
            loader_module=__name__,
            data_path=str(data),
            # With its own code, the model does not depend on where demur can be installed from.
            code_paths=[str(Path(__file__).parents[1])],
            signature=_signature(fitted, results, levels),
            pip_requirements=_requirements(fitted),
        )
        if folder.exists():
            folder.rmdir()
        (scratch / "written").rename(folder)


def _signature(model: Assessor, results: pd.DataFrame, levels: dict[str, float]) -> Any:
    from mlflow.models import ModelSignature
    from mlflow.types.schema import (
        AnyType,
        Array,
        ColSpec,
        DataType,
        ParamSchema,
        ParamSpec,
        Schema,
    )

    # MLflow would refuse a whole batch for a whole number among doubles, or a blank among integers.
    inputs: list[Any] = [ColSpec(AnyType(), column.name) for column in input_columns(model)]
    if (schema := model.encoder.schema) is not None and schema.unnamed:
        # An array comes whole, with the columns that the model leaves out.
        inputs = [ColSpec(AnyType()) for _ in schema.names]
    types: dict[Any, Any] = {
        name: DataType[_TYPES.get(results[name].dtype.kind, "string")] for name in results
    }
    if "label_set" in types:
        types["label_set"] = Array(types["prediction"])
    return ModelSignature(
        inputs=Schema(inputs or [ColSpec("binary", IMAGE_COLUMN)]),
        outputs=Schema([ColSpec(kind, name) for name, kind in types.items()]),
        params=ParamSchema([ParamSpec(name, "double", float(v)) for name, v in levels.items()]),
    )


def _requirements(model: Assessor) -> list[str]:
    """What demur needs for this model, in the versions that are installed."""
    needed = [line for line in metadata.requires("demur") or () if "extra ==" not in line]
    names = [re.split(r"[^\w-]", line)[0] for line in needed]
    embeds_text = getattr(model.encoder, "text_block", None) is not None
    if embeds_text or isinstance(model.encoder, EmbeddingEncoder):
        names.append("transformers")
    # No index has a version with a local part, such as +cpu.
    return [f"{name}=={metadata.version(name).partition('+')[0]}" for name in names]


@dataclass(frozen=True)
class _Pyfunc:
    estimator: Estimator
    options: dict[str, Any]

    def predict(self, rows: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        options = self.options | (params or {})
        if assessor_of(self.estimator).encoder.schema is not None:
            return self.estimator.assess(rows, **options)
        # Only the bytes of files, since a served model must not open a path.
        cells = rows[IMAGE_COLUMN]
        files = [bytes(cell) if isinstance(cell, bytes | bytearray) else None for cell in cells]
        return self.estimator.assess(Images(files), **options).set_axis(rows.index)


def _load_pyfunc(data_path: str) -> _Pyfunc:
    options = json.loads((Path(data_path) / OPTIONS_FILE).read_text(encoding="utf-8"))
    return _Pyfunc(load(Path(data_path) / MODEL_FILE), options)
