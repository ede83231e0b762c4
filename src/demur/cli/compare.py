"""`demur compare`."""

import math
from typing import Annotated, Any

from demur.cli import arguments, console
from demur.cli.arguments import option
from demur.cli.table_options import protect, reads_tables
from demur.notices import showing


@reads_tables
def compare(
    data: arguments.Data,
    target: arguments.Target = None,
    outliers: arguments.Outliers = None,
    report: arguments.Report = None,
    task: arguments.AskedTask = None,
    method: Annotated[list[str] | None, option("Only this method. Repeatable.", "NAME")] = None,
    members: Annotated[int | None, option("The size of each ensemble.", "N")] = None,
    network: Annotated[str, option("A built-in network.", "NAME")] = "auto",
    max_steps: Annotated[int | None, option("Training steps for each method.", "N")] = None,
    test_fraction: Annotated[float, option("The share of the rows to test on.", "SHARE")] = 0.2,
    false_alarm_rate: Annotated[float, option(arguments.RATE_HELP, "RATE")] = 0.05,
    coverage: arguments.Coverage = 0.9,
    seed: Annotated[int, option("Decides the split and the models.", "N")] = 0,
    device: arguments.Device = "auto",
    as_json: arguments.Json = False,
    quiet: arguments.Quiet = False,
    ignore: arguments.Ignore = None,
    number: arguments.Number = None,
    category: arguments.Category = None,
    date: arguments.Date = None,
    text: arguments.Text = None,
    *,
    reading: Any,
) -> None:
    """Train every method on one split of your data, and show them side by side.

    Without --outliers, a class is withheld or test rows are corrupted.
    """
    import demur
    from demur.data.files import open_data
    from demur.estimators.loading import ESTIMATORS

    protect(report, data, *outliers or ())
    kinds = arguments.column_kinds(
        ignore=ignore, number=number, category=category, date=date, text=text
    )
    say = console.say if not quiet else lambda message: None
    with showing(not quiet):
        X, y, chosen = open_data(data, reading).for_fitting(
            target or (), task and task.value, kinds
        )
    paths = arguments.by_short_name(outliers)
    strange = {name: open_data(paths[name], reading).inputs() for name in paths}
    estimator = ESTIMATORS["ensemble", chosen](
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
