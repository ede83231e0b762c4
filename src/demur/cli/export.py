"""`demur export`."""

from pathlib import Path
from typing import Annotated

from demur.cli import console
from demur.cli.arguments import (
    Coverage,
    FalseAlarmRate,
    MaxError,
    ModelFile,
    PerClass,
    Quantile,
    written,
)
from demur.cli.table_options import protect

_TYPES = {
    "number": "float64; NaN if missing",
    "date": "float64, days since 1970; NaN if missing",
    "category": 'string, spelled exactly as in training; "" if missing',
}
_LISTED_INPUTS = 60


def export(
    model: ModelFile,
    output: Annotated[Path, written("The .onnx file to write.")],
    false_alarm_rate: FalseAlarmRate = None,
    coverage: Coverage = 0.9,
    per_class: PerClass = False,
    max_error: MaxError = None,
    quantile: Quantile = None,
) -> None:
    """Write a table model as an ONNX graph, which needs only onnxruntime to run."""
    import demur

    protect(output, model)
    kinds = demur.export_onnx(
        demur.load(model, device="cpu"),
        output,
        false_alarm_rate,
        coverage,
        per_class=per_class,
        max_error=max_error,
        quantiles=quantile or (),
    )
    rows = [(name, _TYPES[kind]) for name, kind in kinds.items()]
    console.say(f"Wrote {output}. It takes a one-dimensional array for each column:")
    console.say(console.aligned(rows[:_LISTED_INPUTS], "  "))
    if len(rows) > _LISTED_INPUTS:
        console.say(f"  and {len(rows) - _LISTED_INPUTS:,} more, listed in the file's metadata")
