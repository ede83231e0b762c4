"""`demur calibrate` and `demur update`."""

from pathlib import Path
from typing import Annotated, Any

from demur.cli import arguments, console
from demur.cli.arguments import written
from demur.cli.table_options import protect, reads_tables

Output = Annotated[Path | None, written("The model file to write. By default, MODEL is replaced.")]


@reads_tables
def calibrate(
    model: arguments.ModelFile,
    data: arguments.Data,
    output: Output = None,
    target: arguments.TrueTarget = None,
    device: arguments.Device = "auto",
    *,
    reading: Any,
) -> None:
    """Renew a model's guarantees on rows that it was not trained on.

    Without the target column, only the alarm is renewed.
    """
    estimator, X, y = _load(model, data, output, target, device, reading)
    estimator.calibrate(X, y).save(output or model)
    console.say(f"Calibrated on {len(X):,} rows. Wrote {output or model}.")


@reads_tables
def update(
    model: arguments.ModelFile,
    data: arguments.Data,
    output: Output = None,
    target: arguments.TrueTarget = None,
    device: arguments.Device = "auto",
    *,
    reading: Any,
) -> None:
    """Follow the outcomes of the latest rows, so that the long-run rates hold under drift.

    Give each row once. Without the target column, only the alarm follows.
    """
    estimator, X, y = _load(model, data, output, target, device, reading)
    estimator.update(X, y).save(output or model)
    console.say(f"Followed {len(X):,} more rows. Wrote {output or model}.")


def _load(
    model: Path, data: Path, output: Path | None, target: str | None, device: str, reading: Any
) -> tuple[Any, Any, Any]:
    import demur
    from demur.data.files import open_data

    protect(output, data)
    estimator = demur.load(model, device=device)
    fitted = estimator.model_
    source = open_data(data, reading, fitted.context_columns)
    X, y = source.labelled(fitted.encoder, fitted.target, target, estimator.target_name_)
    if y is None and fitted.target is not None:
        console.say(arguments.no_target(estimator.target_name_, "only the alarm changes"))
    return estimator, X, y
