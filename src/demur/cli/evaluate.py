"""`demur evaluate`."""

from pathlib import Path
from typing import Annotated, Any

from demur.cli import arguments, console
from demur.cli.arguments import flag, option
from demur.cli.table_options import protect, reads_tables


@reads_tables
def evaluate(
    model: arguments.ModelFile,
    data: arguments.Data,
    outliers: arguments.Outliers = None,
    report: arguments.Report = None,
    target: Annotated[
        str | None, option("The true targets, if not named as in `fit`.", "COL")
    ] = None,
    corrupted: Annotated[
        bool, flag("--corrupted", "Also measure on corrupted copies of the images.")
    ] = False,
    cifar_c: Annotated[
        Path | None, option("Also measure on the official CIFAR-C arrays.", "DIR")
    ] = None,
    false_alarm_rate: arguments.FalseAlarmRate = 0.05,
    coverage: arguments.Coverage = 0.9,
    device: arguments.Device = "auto",
    as_json: arguments.Json = False,
    *,
    reading: Any,
) -> None:
    """Measure a model on new data: its errors, its coverage and its alarms.

    Without the target column, only the alarms are measured.
    """
    import demur
    from demur.analysis.corrupted import mean_figures
    from demur.io.datasets import open_data
    from demur.report.verdict import verdict

    protect(report, model, data, *outliers or ())
    estimator = demur.load(model, device=device)
    encoder, task = estimator.model_.encoder, estimator.model_.task
    X, y = open_data(data, reading).labelled(encoder, task, target, estimator.target_name_)
    if y is None:
        name = f" {estimator.target_name_!r}" if estimator.target_name_ else ""
        console.say(f"Found no target{name} (see --target), so only the alarms are measured.")
    paths = arguments.by_short_name(outliers)
    strange = {name: open_data(paths[name], reading).inputs(encoder) for name in paths}
    result = demur.evaluate(
        estimator, X, y, outliers=strange, false_alarm_rate=false_alarm_rate, coverage=coverage
    )
    figures = dict(result)
    if corrupted or cifar_c:
        levels: Any = {"false_alarm_rate": false_alarm_rate, "coverage": coverage}
        table = demur.evaluate_corrupted(estimator, X, y, cifar_c=cifar_c, **levels)
        means, notice = mean_figures(table)
        figures |= means
        console.say(notice)
    if report is not None:
        demur.write_report(result, report, title=f"{model.name} on {data.name}")
        console.say(f"Wrote {report}.")
    if not as_json:
        console.show("\n".join(finding.text for finding in verdict(result).findings) + "\n")
    console.show_facts(figures, as_json)
