"""`demur calibrate` and `demur update`."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Annotated, Any

from demur.cli import arguments, console
from demur.cli.arguments import flag, written
from demur.cli.table_options import protect, reads_tables

Output = Annotated[Path | None, written("The model file to write. By default, MODEL is replaced.")]
AcceptChange = Annotated[
    bool, flag("--accept-change", "Take targets as they are, however far from the predictions.")
]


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
    with _turn(model, output):
        estimator, X, y = _load(model, data, output, target, device, reading)
        estimator.calibrate(X, y).save(output or model)
    console.say(f"Calibrated on {len(X):,} rows. Wrote {output or model}.")


@reads_tables
def update(
    model: arguments.ModelFile,
    data: arguments.Data,
    output: Output = None,
    target: arguments.TrueTarget = None,
    accept_change: AcceptChange = False,
    device: arguments.Device = "auto",
    *,
    reading: Any,
) -> None:
    """Follow the outcomes of the latest rows, so that the long-run rates hold under drift.

    A row that is given again counts once. Without the target column, only the alarm follows.
    """
    with _turn(model, output):
        estimator, X, y = _load(model, data, output, target, device, reading)
        n_before = estimator.model_.calibrated().n_outcomes
        estimator.update(X, y, accept_change=accept_change).save(output or model)
    n_new = estimator.model_.calibrated().n_outcomes - n_before
    outcomes = "" if y is None else f", with {n_new:,} new outcome(s)"
    console.say(f"Followed {len(X):,} rows{outcomes}. Wrote {output or model}.")


def _turn(model: Path, output: Path | None) -> AbstractContextManager[None]:
    """From reading a model to replacing it, no other command may do the same."""
    from demur.locks import changing_file
    from demur.paths import user_path

    path = user_path(model)
    if not path.is_file() or user_path(output or model).resolve() != path.resolve():
        return nullcontext()
    return changing_file(path, lambda: console.say(f"Waiting for another change to {model}."))


def _load(
    model: Path,
    data: Path,
    output: Path | None,
    target: list[str] | None,
    device: str,
    reading: Any,
) -> tuple[Any, Any, Any]:
    import demur
    from demur.data.files import open_data
    from demur.estimators.base import target_columns

    protect(output, data)
    estimator = demur.load(model, device=device)
    fitted = estimator.model_
    source = open_data(data, reading, fitted.context_columns)
    X, y = source.labelled(fitted.encoder, fitted.target, target or (), target_columns(estimator))
    if y is None and fitted.target is not None:
        console.say(arguments.no_target(estimator.target_name_, "only the alarm changes"))
    return estimator, X, y
