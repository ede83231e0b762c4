"""`demur export`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from demur.cli import console
from demur.cli.arguments import (
    Coverage,
    FalseAlarmRate,
    MaxError,
    ModelFile,
    PerClass,
    Quantile,
    option,
    written,
)
from demur.cli.table_options import protect
from demur.errors import InputError

_TYPES = {
    "number": "float64; NaN if missing",
    "date": "float64, days since 1970; NaN if missing",
    "category": 'string; "" if missing',
}
_LISTED_INPUTS = 60


class Format(StrEnum):
    onnx = "onnx"
    mlflow = "mlflow"


def export(
    model: ModelFile,
    output: Annotated[Path, written("The .onnx file, or the folder for MLflow.")],
    format: Annotated[Format, option("onnx or mlflow.", "NAME")] = Format.onnx,
    false_alarm_rate: FalseAlarmRate = None,
    coverage: Coverage = 0.9,
    per_class: PerClass = False,
    max_error: MaxError = None,
    quantile: Quantile = None,
) -> None:
    """Write a model for ONNX Runtime, which needs no Python, or for MLflow."""
    import demur

    protect(output, model)
    if quantile and format == Format.mlflow:
        raise InputError("--quantile applies only to --format onnx.")
    estimator = demur.load(model, device="cpu")
    levels = false_alarm_rate, coverage
    options: Any = {"per_class": per_class, "max_error": max_error}
    if format == Format.mlflow:
        demur.export_mlflow(estimator, output, *levels, **options)
        console.say(f"Wrote {output}. Open it with mlflow.pyfunc.load_model.")
        return
    kinds = demur.export_onnx(estimator, output, *levels, **options, quantiles=quantile or ())
    rows = [(name, _TYPES[kind]) for name, kind in kinds.items()]
    console.say(f"Wrote {output}. It takes a one-dimensional array for each column:")
    console.say(console.aligned(rows[:_LISTED_INPUTS], "  "))
    if len(rows) > _LISTED_INPUTS:
        console.say(f"  and {len(rows) - _LISTED_INPUTS:,} more, listed in the file's metadata")
