"""`demur evaluate`."""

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
    ModelFile,
    Outliers,
    Report,
    by_short_name,
)
from demur.cli.table_options import load_for_model, protect, reads_tables

if TYPE_CHECKING:
    from demur.io.tables import ReadOptions


@reads_tables
def evaluate(
    model: ModelFile,
    data: Data,
    outliers: Outliers = None,
    report: Report = None,
    target: Annotated[
        str | None, typer.Option(metavar="COL", help="The true targets, if not named as in `fit`.")
    ] = None,
    corrupted: Annotated[
        bool, typer.Option("--corrupted", help="Also measure on corrupted copies of the images.")
    ] = False,
    cifar_c: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Also measure on the official CIFAR-C arrays."),
    ] = None,
    false_alarm_rate: FalseAlarmRate = 0.05,
    coverage: Coverage = 0.9,
    device: Device = "auto",
    as_json: Json = False,
    *,
    reading: "ReadOptions",
) -> None:
    """Measure a model on new data: its errors, its coverage and its alarms.

    Without the target column, only the alarms are measured.
    """
    import demur
    from demur.report.verdict import verdict

    protect(report, model, data, *outliers or ())
    estimator = demur.load(model, device=device)
    X, y = load_for_model(estimator, data, reading, target=target or True)
    if y is None:
        name = f" {estimator.target_name_!r}" if estimator.target_name_ else ""
        console.say(f"Found no target{name} (see --target), so only the alarms are measured.")
    strange = {
        name: load_for_model(estimator, path, reading)[0]
        for name, path in by_short_name(outliers).items()
    }
    result = demur.evaluate(
        estimator, X, y, outliers=strange, false_alarm_rate=false_alarm_rate, coverage=coverage
    )
    figures = dict(result)
    if corrupted or cifar_c:
        from demur.cli.images import corrupted_figures

        levels: Any = {"false_alarm_rate": false_alarm_rate, "coverage": coverage}
        table = demur.evaluate_corrupted(estimator, X, y, cifar_c=cifar_c, **levels)
        figures |= corrupted_figures(table)
    if report is not None:
        demur.write_report(result, report, title=f"{model.name} on {data.name}")
        console.say(f"Wrote {report}.")
    if not as_json:
        console.show("\n".join(finding.text for finding in verdict(result).findings) + "\n")
    console.show_facts(figures, as_json)
