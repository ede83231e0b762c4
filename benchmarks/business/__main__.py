"""Run whatever the results file lacks, then print the report."""

from functools import partial
from pathlib import Path

import pandas as pd

import demur
from benchmarks import report
from benchmarks.business.suite import MANY_CLASSES, TABLES, error, make_case
from benchmarks.runs import Runs, complete, parser_for
from benchmarks.tables.measure import detection, prediction, timed_fit
from demur.data.split import held_out_sizes
from demur.fitting.tables import TableKind

JOBS = {
    "demur": TABLES | MANY_CLASSES,
    "bag": TABLES,
    "all rows": TABLES,
    "detectors": MANY_CLASSES,
}


def measure(data: Path, job: str, name: str, seed: int) -> dict:
    case = make_case(data, name, seed)
    if job == "demur":
        estimator = demur.EnsembleRegressor if case.is_regression else demur.EnsembleClassifier
        model = estimator(random_state=seed)
        figures = timed_fit(model, case) | prediction(case, model) | {"error": error(case, model)}
        return figures | detection(case, model.ood_score)

    from benchmarks.business.bag import Bag
    from benchmarks.tables.peers import detectors

    if job == "detectors":
        found = detectors(case.X, seed).items()
        return {peer: detection(case, score)["novel_class"] for peer, score in found}
    if job == "bag":
        # It gives up as many rows as demur calibrates on.
        n_calibration = held_out_sizes(len(case.X), None, TableKind.held_out_shares)[0]
        case.X, case.y = case.X[:-n_calibration], case.y[:-n_calibration]
    bag = Bag(case.is_regression, seed)
    return timed_fit(bag, case) | {"error": error(case, bag)}


def subsets(tables: dict, names: list[str]) -> dict[str, list[str]]:
    """A row's label -> the tables that it averages."""
    rows = {report.row_label(name, tables[name].held_out): [name] for name in names}
    rows["development"] = [name for name in names if not tables[name].held_out]
    rows["**held out**"] = [name for name in names if tables[name].held_out]
    rows["all"] = names
    return rows


def prediction_table(results: pd.DataFrame) -> str:
    errors = results.error.unstack("job")[["demur", "bag", "all rows"]].dropna()
    names = [name for name in TABLES if name in errors.index]
    groups = subsets(TABLES, names)
    # On these two, the error hangs on a few rows.
    groups["**held out**, but sick"] = [name for name in groups["**held out**"] if name != "sick"]
    groups["all but anneal and sick"] = [name for name in names if name not in ("anneal", "sick")]
    rows = []
    for label, group in groups.items():
        if not group:
            continue
        ours = results.loc["demur"].loc[group]
        bag = results.loc["bag"].loc[group]
        row = {"table": label}
        if len(group) == 1:
            row["the bag's error"] = f"{bag.error.mean():.3g}"
        for column, job in (("÷ bag, equal rows", "bag"), ("÷ bag, all rows", "all rows")):
            ratios = ours.error / results.error[job]
            row[column] = report.mean(report.geometric_by_seed(ratios), 3)
        row["coverage %"] = f"{ours.coverage.mean():.1f}"
        row["false alarms %"] = f"{ours.false_alarms.mean():.1f}"
        row["fit, s"] = f"{ours.cpu_seconds.mean():.1f} / {bag.cpu_seconds.mean():.1f}"
        rows.append(row)
    return report.markdown(rows)


def detection_table(results: pd.DataFrame) -> str:
    aurocs = results.loc["detectors"].dropna(axis=1)
    aurocs.insert(0, "demur", results.novel_class["demur"])
    names = [name for name in MANY_CLASSES if name in aurocs.dropna().index]
    groups = subsets(MANY_CLASSES, names)
    del groups["development"]
    rows = []
    for label, group in groups.items():
        if not group:
            continue
        row = {"table": label}
        for contender, values in aurocs.loc[group].items():
            row[contender] = report.mean(report.by_seed(values))
        rows.append(row)
    return report.markdown(rows)


def sections(runs: Runs) -> list[str]:
    results = report.to_frame(runs, ["job", "table", "seed"]).sort_index()
    jobs = set(results.index.unique("job"))
    tables = []
    if {"demur", "bag", "all rows"} <= jobs:
        tables.append(prediction_table(results))
    if "detectors" in jobs and "novel_class" in results:
        tables.append(detection_table(results))
    return tables


def main() -> None:
    parser = parser_for("business", JOBS)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    wanted = [
        (job, name, seed)
        for seed in range(args.seeds)
        for job in args.jobs
        for name, table in JOBS[job].items()
        if not (args.development and table.held_out)
    ]
    runs = complete(args.output, wanted, partial(measure, args.data))
    report.print_report(sections(runs))


if __name__ == "__main__":
    main()
