"""Run whatever the output folder lacks, then print the report."""

import argparse
from pathlib import Path

import pandas as pd
import torch

import demur
from benchmarks import report
from benchmarks.runs import Runs, complete
from benchmarks.tables.measure import CONTENDERS, DETECTORS, measure
from benchmarks.tables.plot import plot
from benchmarks.tables.suite import QUICK, SHIFTS, TABLES, make_case, variants

GROUPS = {
    "quick": QUICK,
    "development": [name for name, table in TABLES.items() if not table.held_out],
    "all": list(TABLES),
}
OURS = [
    "demur",
    "demur, energy alone",
    "demur, EPDS alone",
    "deep-ensemble",
    "deep-ensemble, EPDS alone",
]


def ratio_cell(ratios: pd.Series, digits: int) -> str:
    return report.geometric_mean(report.geometric_by_seed(ratios), digits)


def prediction_table(results: pd.DataFrame) -> str:
    rows = []
    for contender in ("demur", "deep-ensemble", "stack"):
        if contender not in results.index:
            continue
        own = results.loc[contender].dropna(subset="error")
        stack = results.loc["stack"].loc[own.index]
        rows.append(
            {
                "": contender,
                "error ÷ stack's": ratio_cell(own.error / stack.error, 3),
                "width ÷ stack's": ratio_cell(own["size"] / stack["size"], 3),
                "coverage %": report.mean(report.by_seed(own.coverage)),
                "false alarms %": report.mean(report.by_seed(own.false_alarms)),
                "wrong cell named %": ""
                if contender == "stack"
                else report.mean(report.by_seed(own["named"])),
                "fit ÷ stack's": f"{own.cpu_seconds.sum() / stack.cpu_seconds.sum():.2f}",
            }
        )
    return report.markdown(rows)


def detection_table(results: pd.DataFrame) -> str:
    aurocs = results.reindex(columns=SHIFTS).dropna(axis=1, how="all")
    rows = []
    for contender in OURS + DETECTORS:
        if contender not in results.index:
            continue
        row = {"AUROC %": contender}
        for shift, values in aurocs.loc[contender].items():
            row[shift.replace("_", " ")] = report.mean(report.by_seed(values))
        rows.append(row)
    return report.markdown(rows)


def table_row(name: str, results: pd.DataFrame) -> dict:
    ours = results.loc["demur"]
    stack = results.loc["stack"]
    row = {
        "table": report.row_label(name, TABLES[name].held_out),
        "CatBoost's error": f"{stack.error.mean():.3g}",
        "error ÷": ratio_cell(ours.error / stack.error, 2),
        "width ÷": ratio_cell(ours["size"] / stack["size"], 2),
    }
    means = results.reindex(columns=SHIFTS).groupby("contender").mean()
    for shift, aurocs in means.drop(columns="natural").items():
        best = aurocs.reindex(DETECTORS).max()
        row[shift.replace("_", " ")] = (
            "" if pd.isna(best) else f"{aurocs['demur']:.1f} / {best:.1f}"
        )
    return row


def paired_results(runs: Runs) -> pd.DataFrame:
    """The tables and seeds that demur and the stack both finished. Variants are averaged."""
    results = report.by_contender(runs, ["table", "variant", "seed", "job"])
    results = results.groupby(["contender", "table", "seed"]).mean()
    paired = results.loc["demur"].index.intersection(results.loc["stack"].index)
    return results[results.index.droplevel("contender").isin(paired)]


def sections(results: pd.DataFrame) -> list[str]:
    names = results.index.get_level_values("table")
    is_development = names.isin(GROUPS["development"])
    subsets = {
        "Development tables": results[is_development],
        "Held-out tables": results[~is_development],
        "All tables": results,
    }
    parts = []
    for title, subset in subsets.items():
        if not subset.empty:
            parts += [f"### {title}", prediction_table(subset), detection_table(subset)]
    rows = [table_row(name, results[names == name]) for name in TABLES if name in names]
    return [*parts, "### Each table", report.markdown(rows)]


def warm_up(threads: int) -> None:
    """Imports are no part of any contender's fit time."""
    torch.set_num_threads(threads)
    demur.EnsembleRegressor(max_steps=1).fit([[row, row % 3] for row in range(9)], range(9))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tables", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of CSV files")
    parser.add_argument("-o", "--output", type=Path, default=Path("runs/tables"))
    parser.add_argument("--tables", choices=GROUPS, default="all")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=1, help="for every contender alike")
    parser.add_argument("--only", nargs="*", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--main-only", action="store_true", help="skip the fits that only detect")
    args = parser.parse_args()
    wanted = (
        (name, variant, seed, contender)
        for seed in range(args.seeds)
        for name in GROUPS[args.tables]
        for variant in variants(name)
        for contender in args.only
        if variant == "main" or not args.main_only
    )

    def measure_run(name: str, variant: str, seed: int, contender: str) -> dict:
        case = make_case(args.data, name, variant, seed)
        return {"figures": measure(contender, case, variant == "main", seed, args.threads)}

    if {"demur", "deep-ensemble"} & set(args.only):
        warm_up(args.threads)
    runs = complete(args.output / "runs.jsonl", wanted, measure_run, args.threads)
    if not {"demur", "stack", "detectors"} <= {contender for *_, contender in runs}:
        print("The report needs runs of demur, the stack and the detectors.")
        return
    results = paired_results(runs)
    plot(results, args.output / "tables.png")
    report.print_report(sections(results))


if __name__ == "__main__":
    main()
