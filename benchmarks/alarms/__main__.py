"""Run whatever the results file lacks, then print the report."""

import pandas as pd

from benchmarks import report
from benchmarks.alarms import guard, novelty, text
from benchmarks.runs import Runs, complete, parser_for

JOBS = {
    "adbench": (novelty.adbench, novelty.adbench_sets, 5),
    "photos": (novelty.photos, lambda data: novelty.PHOTO_CLASSES, 1),
    "clinc": (text.clinc, lambda data: {"validation": False, "test": True}, 3),
    "banking": (text.banking, lambda data: {"banking77": True}, 5),
    "clothing": (text.clothing, lambda data: {"validation": False, "test": True}, 3),
    "food": (text.food, lambda data: {"validation": False, "test": True}, 3),
    "emoji": (text.emoji, lambda data: {"validation": False, "test": True}, 3),
    "guard": (guard.around_catboost, lambda data: guard.HELD_OUT, 3),
}
"""name -> (function, its sets and whether each is held out, seeds). A function gives the figures of
demur and of each peer, by their names."""

LABELS = {
    "auroc": "AUROC",
    "rmse": "RMSE",
    "caught": "caught at 5% false alarms",
    "width_ratio": "width ÷ MAPIE's",
    "set_size_ratio": "set size ÷ MAPIE's",
    "wrong_unit": "AUROC, wrong unit",
    "novel_class": "AUROC, novel class",
}


def cell(values: pd.Series) -> str:
    """The standard error is over the seeds, or with one seed, over the sets."""
    values = values.dropna()
    if values.name.endswith("ratio"):
        return report.mean(report.geometric_by_seed(values), 3)
    if values.index.unique("seed").size > 1:
        values = report.by_seed(values)
    if values.name == "rmse":
        return report.mean(values, 3)
    return report.percent(values)


def job_table(job: str, results: pd.DataFrame, held_out: pd.Series) -> str:
    subsets = {"all": results}
    if held_out.nunique() > 1:
        subsets["development"] = results[~held_out]
        subsets["held out"] = results[held_out]
    rows = []
    for label, subset in subsets.items():
        subset = subset.dropna(axis=1, how="all")
        for contender, figures in subset.groupby("contender", sort=False):
            row = {job: contender}
            if len(subsets) > 1:
                row["sets"] = label
            for key, values in figures.items():
                row[LABELS.get(key, key.replace("_", " "))] = cell(values)
            rows.append(row)
    return report.markdown(rows)


def sections(runs: Runs) -> list[str]:
    tables = []
    for job, results in report.by_contender(runs, ["job", "set", "seed"]).groupby(
        "job", sort=False
    ):
        held_out = [runs[run]["held_out"] for run in results.index.droplevel("contender")]
        tables.append(job_table(job, results, pd.Series(held_out, results.index)))
    return tables


def main() -> None:
    args = parser_for("alarms", JOBS).parse_args()
    wanted = (
        (job, name, seed)
        for job in args.jobs
        for seed in range(JOBS[job][2])
        for name, is_held_out in JOBS[job][1](args.data).items()
        if not (args.development and is_held_out) and (args.development or name != "validation")
    )

    def measure(job: str, name: str, seed: int) -> dict:
        function, sets, _ = JOBS[job]
        return {"held_out": sets(args.data)[name], "figures": function(args.data, name, seed)}

    report.print_report(sections(complete(args.output, wanted, measure)))


if __name__ == "__main__":
    main()
