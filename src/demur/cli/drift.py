"""`demur drift`."""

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
    device: arguments.Device = "auto",
    as_json: arguments.Json = False,
    *,
    reading: Any,
) -> None:
    """Test whether a batch as a whole has moved. The exit status is 3 if it has."""
    import demur
    from demur.io.datasets import open_data

    estimator = demur.load(model, device=device)
    X = open_data(data, reading).inputs(estimator.model_.encoder, MAX_DRIFT_ROWS)
    result = demur.drift(estimator, X, level)
    moved = result.columns[result.columns["p_value"] <= level]
    if as_json:
        facts = {key: value for key, value in vars(result).items() if key != "columns"}
        console.show_facts({**facts, "columns": ", ".join(moved["column"])}, as_json)
    else:
        console.show(
            f"{'Drift found' if result.drifted else 'No drift found'}: p = {result.p_value:.3g} at "
            f"level {level:g}, effect size {result.effect_size:.2f}. Compared {result.rows:,} rows "
            f"with {result.reference_rows:,} calibration rows."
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
