"""`demur compare`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from demur.cli import console
from demur.cli.arguments import (
    Coverage,
    Data,
    Device,
    FalseAlarmRate,
    Json,
    Outliers,
    Report,
    by_short_name,
)
from demur.cli.fit import Task, column_kinds
from demur.cli.table_options import load_for_fitting, protect, reads_tables
from demur.errors import InputError

if TYPE_CHECKING:
    from demur.io.tables import ReadOptions


def _option(text: str, metavar: str | None = None) -> Any:
    return typer.Option(help=text, metavar=metavar)


@reads_tables
def compare(
    data: Data,
    target: Annotated[str | None, _option("The column to predict.", "COL")] = None,
    outliers: Outliers = None,
    report: Report = None,
    task: Annotated[Task | None, _option("Guessed from the target unless given.")] = None,
    method: Annotated[list[str] | None, _option("Only this method. Repeatable.", "NAME")] = None,
    members: Annotated[int | None, _option("The size of each ensemble.", "N")] = None,
    network: Annotated[str, _option("A built-in network.", "NAME")] = "auto",
    max_steps: Annotated[int | None, _option("Training steps for each method.", "N")] = None,
    test_fraction: Annotated[float, _option("The share of the rows to test on.", "SHARE")] = 0.2,
    false_alarm_rate: FalseAlarmRate = 0.05,
    coverage: Coverage = 0.9,
    seed: Annotated[int, _option("Decides the split and the models.", "N")] = 0,
    device: Device = "auto",
    as_json: Json = False,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")] = False,
    ignore: Annotated[list[str] | None, _option("Leave a column out. Repeatable.", "COL")] = None,
    number: Annotated[list[str] | None, _option("Use a column as numbers.", "COL")] = None,
    category: Annotated[list[str] | None, _option("Use a column as labels.", "COL")] = None,
    date: Annotated[list[str] | None, _option("Use a column as dates.", "COL")] = None,
    *,
    reading: "ReadOptions",
) -> None:
    """Train every method on one split of your data, and show them side by side.

    Without --outliers, a class is withheld or test rows are corrupted.
    """
    import demur

    protect(report, data, *outliers or ())
    kinds = column_kinds(ignore=ignore, number=number, category=category, date=date)
    say = console.say if not quiet else lambda message: None
    X, y, chosen = load_for_fitting(data, reading, target, task and task.value, kinds, say)
    strange = _load_outliers(by_short_name(outliers), X, kinds, reading)
    kind = demur.EnsembleClassifier if chosen == Task.classification else demur.EnsembleRegressor
    estimator = kind(
        network=network,
        n_members=members,
        max_steps=max_steps,
        columns=kinds or None,
        date_order=reading.date_order,
        device=device,
        random_state=seed,
        verbose=not quiet,
    )
    result = demur.compare(
        estimator,
        X,
        y,
        outliers=strange,
        methods=method or None,
        test_fraction=test_fraction,
        false_alarm_rate=false_alarm_rate,
        coverage=coverage,
    )
    if report is not None:
        demur.write_report(result, report, title=f"Methods compared on {data.name}")
        say(f"Wrote {report}.")
    _show(result, as_json)


def _load_outliers(
    paths: dict[str, Path], X: Any, kinds: dict[str, str], reading: "ReadOptions"
) -> dict[str, Any]:
    """Read as the models will want them, so that a missing column is found before training."""
    import numpy as np
    import pandas as pd

    from demur.cli.images import read_for_model
    from demur.encoding.schema import Schema
    from demur.io.tables import open_table

    if not isinstance(X, pd.DataFrame):
        return {name: read_for_model(None, path, reading)[0] for name, path in paths.items()}
    schema, loaded = Schema.infer(X, np.arange(len(X)), kinds, reading.date_order), {}
    for name, path in paths.items():
        with open_table(path, reading, schema=schema) as table:
            if not table.n_rows:
                raise InputError(f"{path} has a header but no rows.")
            loaded[name] = table.load()
    return loaded


def _show(result: Any, as_json: bool) -> None:
    figures = result.table.to_dict("index")
    if as_json:
        console.say("\n".join(result.notes))
        flat = {f"{name}_{key}": v for name, row in figures.items() for key, v in row.items()}
        console.show_facts({key.replace("-", "_"): v for key, v in flat.items()}, as_json)
        return
    rows = [
        (name, *("-" if math.isnan(value) else f"{value:.4g}" for value in row.values()))
        for name, row in figures.items()
    ]
    console.show(console.aligned([("method", *result.table), *rows]))
    console.show("\n" + "\n".join(result.notes))
