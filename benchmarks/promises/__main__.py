"""Run whatever the results file lacks, then print the report."""

import itertools

import pandas as pd
from scipy.stats import binom

from benchmarks import report
from benchmarks.promises.jobs import JOBS
from benchmarks.promises.suite import MAX_ERROR
from benchmarks.report import mean, percent
from benchmarks.runs import Runs, complete, parser_for

CONTENDERS = ("demur", "peer")


def coverage_cells(ours: pd.DataFrame, peer: pd.DataFrame) -> dict:
    return {
        "coverage %": percent(ours["coverage"]),
        "the peer's": percent(peer["coverage"]),
        "score or size ÷ the peer's": mean(ours["size"] / peer["size"], 3),
    }


def time_cells(ours: pd.DataFrame, peer: pd.DataFrame) -> dict:
    unfed = percent(ours["unfed_coverage"])
    return group_cells(ours, peer) | {"coverage % without feedback": unfed}


def drift_cells(ours: pd.DataFrame, peer: pd.DataFrame) -> dict:
    return {
        "weeks": int(ours["weeks"].sum()),
        "alarms": int(ours["alarms"].sum()),
        "with targets": int(ours["alarms_with_targets"].sum()),
        "the peer's": int(peer["alarms"].sum()),
        "second half, with targets": "drift" if ours["second_half_caught"].all() else "no drift",
    }


def group_cells(ours: pd.DataFrame, peer: pd.DataFrame) -> dict:
    return coverage_cells(ours, peer) | {"flagged %": percent(ours["flagged"])}


def class_cells(ours: pd.DataFrame, peer: pd.DataFrame) -> dict:
    def worst(runs):
        by_class = pd.DataFrame(runs["by_class"].tolist())
        return percent(by_class[by_class.mean().idxmin()])

    over = ours["wrong"] > MAX_ERROR * ours["decided"]
    # The test rows are a sample too, so a split counts against the bound only beyond chance.
    beyond = binom.sf(ours["wrong"] - 1, ours["decided"], MAX_ERROR) < 0.05
    return {
        "the worst class's coverage %": worst(ours),
        "the peer's": worst(peer),
        "set size ÷ the peer's": mean(ours["size"] / peer["size"], 3),
        "decided %": percent(ours["decided"] / ours["rows"]),
        "by the peer": percent(peer["decided"] / peer["rows"]),
        "wrong % of those": f"{100 * ours['wrong'].sum() / max(ours['decided'].sum(), 1):.2f}",
        "splits over 2%; beyond chance": f"{over.sum()}; {beyond.sum()}",
    }


def skew_cells(ours: pd.DataFrame, peer: pd.DataFrame) -> dict:
    return coverage_cells(ours, peer) | {"negative bounds %": f"{100 * ours['negative'].mean():g}"}


def photo_cells(ours: pd.DataFrame, peer: pd.DataFrame) -> dict:
    keys = {"caught %": "detected", "false alarms %": "false_alarm_rate", "accuracy %": "accuracy"}
    return {label: f"{percent(ours[key])} ({percent(peer[key])})" for label, key in keys.items()}


CELLS = {
    "time": time_cells,
    "drift": drift_cells,
    "groups": group_cells,
    "classes": class_cells,
    "skew": skew_cells,
    "photos": photo_cells,
}


def sections(runs: Runs) -> list[str]:
    results = report.to_frame(runs, ["job", "table", "seed", "contender"])
    results = results.reorder_levels(["job", "table", "contender", "seed"]).sort_index()
    tables = []
    for job, cells in CELLS.items():
        rows = []
        for name, table in JOBS[job][1].items():
            if all((job, name, contender) in results.index for contender in CONTENDERS):
                own = results.loc[job, name]
                ours, peer = own.loc["demur"].align(own.loc["peer"], join="inner")
                rows.append({job: report.row_label(name, table.held_out), **cells(ours, peer)})
        if rows:
            tables.append(report.markdown(rows))
    return tables


def main() -> None:
    parser = parser_for("promises", JOBS)
    parser.add_argument("--only", nargs="*", choices=CONTENDERS, default=CONTENDERS)
    args = parser.parse_args()
    wanted = (
        (job, name, seed, contender)
        for job in args.jobs
        for name, table in JOBS[job][1].items()
        for seed, contender in itertools.product(range(JOBS[job][2]), args.only)
        if not (args.development and table.held_out)
    )

    def measure(job: str, name: str, seed: int, contender: str) -> dict:
        return JOBS[job][0](args.data, name, seed, contender == "peer")

    report.print_report(sections(complete(args.output, wanted, measure)))


if __name__ == "__main__":
    main()
