"""`demur evaluate`."""

from pathlib import Path
from typing import Annotated, Any

from demur.cli import arguments, console
from demur.cli.arguments import flag, option
from demur.cli.table_options import protect, reads_tables
from demur.notices import showing


@reads_tables
def evaluate(
    model: arguments.ModelFile,
    data: arguments.Data,
    outliers: arguments.Outliers = None,
    masks: Annotated[
        Path | None, option("The outliers' defects, in white on black: gives pixel AUROC.", "DIR")
    ] = None,
    report: arguments.Report = None,
    identifiers: Annotated[
        bool, flag("--identifiers", "In the report, show IDs, file names and the groups' names.")
    ] = False,
    target: arguments.TrueTarget = None,
    corrupted: Annotated[
        bool, flag("--corrupted", "Also measure on corrupted copies of the images.")
    ] = False,
    cifar_c: Annotated[
        Path | None, option("Also measure on the official CIFAR-C arrays.", "DIR")
    ] = None,
    false_alarm_rate: arguments.FalseAlarmRate = None,
    coverage: arguments.Coverage = 0.9,
    per_class: arguments.PerClass = False,
    max_error: arguments.MaxError = None,
    group: Annotated[str | None, option("Show the coverage of each group.", "COL")] = None,
    time: Annotated[str | None, option("Show the coverage over time.", "COL")] = None,
    device: arguments.Device = "auto",
    as_json: arguments.Json = False,
    *,
    reading: Any,
) -> None:
    """Measure a model on new data: its errors, its coverage and its alarms.

    Without the target column, only the alarms are measured.
    """
    import demur
    from demur.analysis.anomaly_maps import has_maps
    from demur.analysis.corrupted import mean_figures
    from demur.data.files import open_data
    from demur.estimators.base import target_columns
    from demur.report.verdict import verdict

    protect(report, model, data, *outliers or ())
    estimator = demur.load(model, device=device)
    fitted = estimator.model_
    title = f"{model.name} on {data.name}"
    if fitted.target is None:
        data, outliers, masks = _sorted_out(data, outliers or [], masks, has_maps(fitted))
    extra = [*fitted.context_columns, *filter(None, (group, time))]
    X, y = open_data(data, reading, extra).labelled(
        fitted.encoder, fitted.target, target or (), target_columns(estimator)
    )
    if y is None and fitted.target is not None:
        console.say(arguments.no_target(estimator.target_name_, "only the alarms are measured"))
    paths = arguments.by_short_name(outliers)
    strange = {
        name: open_data(paths[name], reading, extra).inputs(fitted.encoder) for name in paths
    }
    with showing(has_maps(fitted)):
        result = demur.evaluate(
            estimator,
            X,
            y,
            outliers=strange,
            masks=masks,
            false_alarm_rate=false_alarm_rate,
            coverage=coverage,
            per_class=per_class,
            max_error=max_error,
            groups=group,
            time=time,
        )
    figures = dict(result)
    if corrupted or cifar_c:
        levels: Any = {"false_alarm_rate": false_alarm_rate, "coverage": coverage}
        table = demur.evaluate_corrupted(estimator, X, y, cifar_c=cifar_c, **levels)
        means, notice = mean_figures(table)
        figures |= means
        console.say(notice)
    if report is not None:
        demur.write_report(result, report, title, identifiers=identifiers)
        console.say(f"Wrote {report}.")
    if not as_json:
        console.show("\n".join(finding.text for finding in verdict(result).findings) + "\n")
    console.show_facts(figures, as_json)


def _sorted_out(
    data: Path, outliers: list[Path], masks: Path | None, takes_masks: bool
) -> tuple[Path, list[Path], Path | None]:
    """A folder in the MVTec layout holds good images, faulty ones and masks all together."""
    from demur.io.images.inspection import tests_in

    if (own := tests_in(data)) is not None:
        outliers = outliers or [data]
        data = own.good
    faulty = []
    for path in outliers:
        tests = tests_in(path)
        faulty += [path] if tests is None else tests.faulty
        if tests is not None and takes_masks:
            masks = masks or tests.masks
    return data, faulty, masks
