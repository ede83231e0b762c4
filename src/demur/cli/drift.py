"""`demur drift`."""

from typing import TYPE_CHECKING, Annotated

import typer

from demur.cli import console
from demur.cli.arguments import Data, Device, Json, ModelFile
from demur.cli.table_options import load_for_model, reads_tables
from demur.limits import MAX_DRIFT_ROWS

if TYPE_CHECKING:
    from demur.io.tables import ReadOptions

DRIFT_FOUND = 3
_LISTED_COLUMNS = 8


@reads_tables
def drift(
    model: ModelFile,
    data: Data,
    level: Annotated[
        float, typer.Option(metavar="RATE", help="The chance of reporting drift where none is.")
    ] = 0.05,
    device: Device = "auto",
    as_json: Json = False,
    *,
    reading: "ReadOptions",
) -> None:
    """Test whether a batch as a whole has moved. The exit status is 3 if it has."""
    import demur

    estimator = demur.load(model, device=device)
    X, _ = load_for_model(estimator, data, reading, max_rows=MAX_DRIFT_ROWS)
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
            rows = [(name, f"{p:.3g}", f"{size:.2f}", how) for name, p, size, how in shown.values]
            console.show(console.aligned([("column", "p", "effect", "change"), *rows], "  "))
            if len(moved) > len(shown):
                console.show(f"  and {len(moved) - len(shown):,} more")
    if result.drifted:
        raise typer.Exit(DRIFT_FOUND)
