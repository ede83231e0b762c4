"""Run whatever the results file lacks, then print the report."""

import itertools

import pandas as pd

from benchmarks import report
from benchmarks.runs import Runs, complete, parser_for
from benchmarks.series import jobs, suite
from benchmarks.series.jobs import FORECASTERS, SCALE_SERIES
from benchmarks.series.suite import HORIZONS, TABLES

DEVELOPMENT_TABLES = [name for name, table in TABLES.items() if not table.held_out]
MEANS = {
    "mean, not held out": DEVELOPMENT_TABLES,
    "mean, held out": [name for name, table in TABLES.items() if table.held_out],
    "mean of all": list(TABLES),
}
COLUMNS = {
    "mase": ("MASE", 1, 3),
    "score": ("interval score", 1, 2),
    "coverage": ("coverage %", 100, 1),
    "well_covered": ("series at 80% or more, %", 100, 0),
    "worst_coverage": ("the worst series, %", 100, 0),
    "flagged": ("flagged %", 100, 1),
    "seconds": ("seconds", 1, 1),
}
"""Each figure's heading, factor and digits."""


def cells(figures: list[dict]) -> dict:
    means = pd.DataFrame(figures).mean()
    return {
        heading: f"{factor * means[key]:.{digits}f}"
        for key, (heading, factor, digits) in COLUMNS.items()
        if key in means
    }


def horizon_rows(runs: Runs, stretch: str, horizon: int) -> list[dict]:
    """A mean is given only for a job that has run on all of the mean's tables."""
    groups = {report.row_label(name, table.held_out): [name] for name, table in TABLES.items()}
    rows = []
    for (label, names), job in itertools.product((groups | MEANS).items(), FORECASTERS):
        found = [runs.get((job, name, stretch)) for name in names]
        if all(found):
            figures = [run["figures"][str(horizon)] | {"seconds": run["seconds"]} for run in found]
            rows.append({f"{horizon} ahead": label, "forecast": job, **cells(figures)})
    return rows


def scale_rows(runs: Runs) -> list[dict]:
    small, large = (runs.get(("scale", n_series)) for n_series in SCALE_SERIES)
    if not (small and large):
        return []
    return [
        {
            "seconds": step,
            f"{SCALE_SERIES[0]:,} series": f"{small[key]:.3g}",
            f"{SCALE_SERIES[1]:,} series": f"{large[key]:.3g}",
            "ratio": f"{large[key] / small[key]:.1f}",
        }
        for step, key in {"fit": "fit_seconds", "one period's update": "update_seconds"}.items()
    ]


def sections(runs: Runs, stretch: str) -> list[str]:
    tables = [horizon_rows(runs, stretch, horizon) for horizon in HORIZONS]
    tables.append(scale_rows(runs))
    return [report.markdown(rows) for rows in tables if rows]


def main() -> None:
    parser = parser_for("series", [*FORECASTERS, "scale"])
    parser.add_argument("--tables", nargs="+", choices=list(TABLES))
    parser.epilog = (
        "--development also cuts the test periods off, and forecasts the periods before them. "
        "It runs a held-out table only if --tables names it."
    )
    args = parser.parse_args()
    stretch = "development" if args.development else "test"
    names = args.tables or (DEVELOPMENT_TABLES if args.development else TABLES)
    wanted = [(job, name, stretch) for job in args.jobs if job != "scale" for name in names]
    if "scale" in args.jobs:
        wanted += [("scale", n_series) for n_series in SCALE_SERIES]

    def measure(job: str, *arguments) -> dict:
        if job == "scale":
            return jobs.scale(*arguments)
        name, _ = arguments
        case = suite.divide(suite.read(args.data, name), TABLES[name], args.development)
        return jobs.forecast(job, case)

    report.print_report(sections(complete(args.output, wanted, measure), stretch))


if __name__ == "__main__":
    main()
