"""`demur fit`."""

import os
import re
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from demur.cli import console
from demur.cli.table_options import load_for_fitting, protect, reads_tables
from demur.errors import InputError

if TYPE_CHECKING:
    from demur.io.tables import ReadOptions

_LISTED_COLUMNS = 60


class Task(StrEnum):
    classification = "classification"
    regression = "regression"


def _option(text: str, metavar: str | None = None) -> Any:
    return typer.Option(help=text, metavar=metavar)


@reads_tables
def fit(
    data: Annotated[
        Path,
        typer.Argument(help="A table file (- for standard input), or a folder or array of images."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")],
    target: Annotated[str | None, _option("The column to predict.", "COL")] = None,
    task: Annotated[Task | None, _option("Guessed from the target unless given.")] = None,
    method: Annotated[
        str,
        _option(
            "ebde, ebde-original, deep-ensemble, weight-wgd, function-wgd or feature-wgd.", "NAME"
        ),
    ] = "ebde",
    members: Annotated[int | None, _option("The size of the ensemble.", "N")] = None,
    network: Annotated[
        str, _option("mlp, cnn, wrn-16-4, or a pretrained encoder's hub name or folder.", "NAME")
    ] = "auto",
    max_steps: Annotated[int | None, _option("Training steps.", "N")] = None,
    batch_size: Annotated[int | None, _option("Rows in a step.", "N")] = None,
    learning_rate: Annotated[float | None, _option("The optimiser's step size.", "RATE")] = None,
    calibration_fraction: Annotated[
        float | None, _option("The share of the rows set aside for the guarantees.", "SHARE")
    ] = None,
    seed: Annotated[int, _option("The same seed gives the same model.", "N")] = 0,
    device: Annotated[str, _option("auto, cpu, cuda or cuda:N.", "NAME")] = "auto",
    drop_duplicates: Annotated[
        bool, typer.Option("--drop-duplicates", help="Drop rows that repeat an earlier one.")
    ] = False,
    max_stored_rows: Annotated[
        int | None, _option("The most training rows that the model keeps; 0 keeps none.", "N")
    ] = None,
    checkpoint: Annotated[Path | None, _option("A folder for the state of the run.", "DIR")] = None,
    checkpoint_every: Annotated[
        int | None, _option("Steps between checkpoints. By default, one a minute.", "STEPS")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the checkpoint.")] = False,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print only warnings.")] = False,
    ignore: Annotated[list[str] | None, _option("Leave a column out. Repeatable.", "COL")] = None,
    number: Annotated[list[str] | None, _option("Use a column as numbers.", "COL")] = None,
    category: Annotated[list[str] | None, _option("Use a column as labels.", "COL")] = None,
    date: Annotated[list[str] | None, _option("Use a column as dates.", "COL")] = None,
    *,
    reading: "ReadOptions",
) -> None:
    """Train a model, and write it to one file.

    Whatever is not given is chosen from the data, and printed.
    """
    protect(output, data)
    _check_writable(output)
    if checkpoint is None and (resume or checkpoint_every is not None):
        raise InputError("--resume and --checkpoint-every need --checkpoint DIR.")
    kinds = column_kinds(ignore=ignore, number=number, category=category, date=date)
    say = console.say if not quiet else lambda message: None
    X, y, chosen = _load(data, reading, target, task and task.value, kinds, say)

    import demur

    estimator = (
        demur.EnsembleClassifier if chosen == Task.classification else demur.EnsembleRegressor
    )
    model = estimator(
        method,
        network=network,
        n_members=members,
        max_steps=max_steps,
        batch_size=batch_size,
        learning_rate=learning_rate,
        calibration_fraction=calibration_fraction,
        columns=kinds or None,
        date_order=reading.date_order,
        drop_duplicates=drop_duplicates,
        device=device,
        random_state=seed,
        verbose=not quiet,
    )
    if max_stored_rows is not None:
        model.set_params(max_stored_rows=max_stored_rows)
    model.fit(X, y, checkpoint=checkpoint, checkpoint_every=checkpoint_every, resume=resume)
    if console.is_first_rank():
        model.save(output)
    say(f"Wrote {output}.")


def _check_writable(output: Path) -> None:
    """Find out before training, not after."""
    if output.is_dir():
        raise InputError(f"Cannot write {output}: it is a folder.")
    if output.exists() and not output.is_file():
        return
    folder = next(parent for parent in output.resolve().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"Cannot write {output}: {folder} is not a folder that you may write to.")


def column_kinds(**columns: list[str] | None) -> dict[str, str]:
    kinds: dict[str, str] = {}
    for kind, names in columns.items():
        for name in names or ():
            if kinds.setdefault(name, kind) != kind:
                raise InputError(f"{name} is given to both --{kinds[name]} and --{kind}.")
    return kinds


def _load(
    data: Path,
    reading: "ReadOptions",
    target: str | None,
    task: str | None,
    kinds: dict[str, str],
    say: Callable[[str], None],
) -> tuple[Any, Any, str]:
    """Inputs, targets and task. The columns are described now, while it is cheap to start again."""
    import numpy as np
    import pandas as pd

    from demur.encoding.schema import Schema

    X, y, task = load_for_fitting(data, reading, target, task, kinds, say)
    if not isinstance(X, pd.DataFrame):
        return X, y, task
    rows = Schema.infer(X, np.arange(len(X)), kinds, reading.date_order).describe()
    shown = [row for i, row in enumerate(rows) if i < _LISTED_COLUMNS or row[1] != "number"]
    say("Columns (change with --number, --category, --date or --ignore COL):")
    say(console.aligned(((a, b, re.sub(r" \(in Python: .*\)$", "", c)) for a, b, c in shown), "  "))
    if len(shown) < len(rows):
        say(f"  and {len(rows) - len(shown):,} more columns of numbers")
    return X, y, task
