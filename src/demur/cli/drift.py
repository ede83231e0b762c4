"""`demur drift`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from demur.cli import arguments, console
from demur.cli.arguments import option
from demur.cli.table_options import reads_tables
from demur.limits import MAX_DRIFT_ROWS

DRIFT_FOUND = 3
_LISTED_COLUMNS = 8


@reads_tables
def drift(
    model: arguments.ModelFile,
    data: arguments.Data,
    level: Annotated[float, option("The chance of reporting drift where none is.", "RATE")] = 0.05,
    ignore: Annotated[
        list[str] | None, option("A column that is expected to move. Repeatable.", "COL")
    ] = None,
    reference: Annotated[
        Path | None, option("Compare with these rows, not the model's own.", "DATA")
    ] = None,
    target: arguments.TrueTarget = None,
    coverage: arguments.Coverage = 0.9,
    device: arguments.Device = "auto",
    as_json: arguments.Json = False,
    *,
    reading: Any,
) -> None:
    """Test whether a batch as a whole has moved. The exit status is 3 if it has.

    If the file has the target, its coverage and error are tested too, unless you --ignore it.
    """
    import demur
    from demur.data.files import open_data
    from demur.estimators.base import target_columns

    estimator = demur.load(model, device=device)
    fitted = estimator.model_
    names = target or target_columns(estimator)
    ignored = [column for column in ignore or () if column not in names]

    # With times or groups, how many rows there are matters to the test.
    limit = None if fitted.structure.kind else MAX_DRIFT_ROWS

    def read(path: Path, asked: Sequence[str] = (), usual: Sequence[str] = ()) -> tuple[Any, Any]:
        source = open_data(path, reading, fitted.context_columns)
        return source.labelled(fitted.encoder, fitted.target, asked, usual, limit)

    X, y = read(data) if len(ignored) < len(ignore or ()) else read(data, target or (), names)
    old = None if reference is None else read(reference)[0]
    result = demur.drift(estimator, X, level, y=y, ignore=ignored, reference=old, coverage=coverage)
    moved = result.columns[result.columns["p_value"] <= level]
    if as_json:
        facts = {
            key: value
            for key, value in vars(result).items()
            if key != "columns" and value is not None
        }
        console.show_facts({**facts, "columns": ", ".join(moved["column"])}, as_json)
    else:
        against = "older rows" if reference or fitted.structure.kind else "calibration rows"
        console.show(
            f"{'Drift found' if result.drifted else 'No drift found'}: p = {result.p_value:.3g} at "
            f"level {level:g}, effect size {result.effect_size:.2f}. Compared {result.rows:,} rows "
            f"with {result.reference_rows:,} {against}."
            + ("" if result.coverage is None else f" Covered {result.coverage:.1%} of the targets.")
        )
        if result.drifted:
            if moved.empty:
                console.show("No column stands out alone. These have moved the most:")
            shown = (result.columns.head(3) if moved.empty else moved).head(_LISTED_COLUMNS)
            rows = [(name, f"{p:.3g}", f"{size:.2f}", text) for name, p, size, text in shown.values]
            console.show(console.aligned([("column", "p", "effect", "change"), *rows], "  "))
            if len(moved) > len(shown):
                console.show(f"  and {len(moved) - len(shown):,} more")
    if result.drifted:
        raise typer.Exit(DRIFT_FOUND)
