"""Tables of 20 to 150 rows: calibrating by cross-validation, against setting rows aside.

python -m benchmarks.few_rows --data DIR
"""

import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import demur
from benchmarks import report
from benchmarks.alarms.novelty import auroc
from benchmarks.runs import complete, parser_for
from benchmarks.tables import suite
from demur.data.split import held_out_sizes
from demur.fitting.tables import TableKind

TABLES = {
    "regression": ("concrete", "housing", "power", "wine", "energy", "california_housing"),
    "classification": ("dry_bean", "satimage", "adult", "segment", "bank_additional"),
    "novelty": ("concrete", "satimage", "adult", "segment", "california_housing"),
}
ESTIMATORS = {
    "regression": demur.EnsembleRegressor,
    "classification": demur.EnsembleClassifier,
    "novelty": demur.NoveltyDetector,
}
SIZES = {"regression": (40, 80, 150), "classification": (40, 80, 150), "novelty": (20, 40, 150)}
WAYS = ("cross-validated", "set aside")
N_TESTED = 1000
LEVELS = ["task", "rows", "table", "seed", "way"]
FIGURES = ["false_alarms", "coverage", "error", "size", "auroc", "caught", "refused", "seconds"]


def share_set_aside(task: str, n_rows: int) -> float:
    """What a data set just too large for cross-validation would be split by."""
    count = held_out_sizes(n_rows, None, TableKind.held_out_shares)[0]
    return max(count, min(n_rows // 3, 20) if task == "novelty" else 0) / n_rows


def measure(data: Path, task: str, n_rows: int, name: str, seed: int, way: str) -> dict:
    file = suite.WINES["red"] if name == "wine" else name
    X, y = suite.read(data, file, suite.TABLES[name].target, seed)
    share = share_set_aside(task, n_rows) if way == "set aside" else None
    model = ESTIMATORS[task](calibration_fraction=share, random_state=seed)
    began = time.process_time()
    model.fit(X[:n_rows], y[:n_rows])
    figures = {"seconds": time.process_time() - began}
    X, y = X[n_rows:][:N_TESTED], y[n_rows:][:N_TESTED]
    strange = suite.shuffled(X, np.random.default_rng(seed))
    figures["auroc"] = auroc(model.ood_score(X), model.ood_score(strange))
    try:
        result = model.assess(X)
    except demur.InputError:
        # Classes that training never saw can rule the coverage out.
        return figures | {"refused": 1}
    figures["refused"] = 0
    figures["false_alarms"] = result.is_ood.mean()
    figures["caught"] = model.assess(strange).is_ood.mean()
    if task == "regression":
        figures["error"] = np.sqrt(((result.prediction - y) ** 2).mean())
        figures["coverage"] = y.between(result.lower, result.upper).mean()
        figures["size"] = (result.upper - result.lower).mean()
    if task == "classification":
        figures["error"] = (result.prediction != y).mean()
        figures["coverage"] = np.mean([a in b for a, b in zip(y, result.label_set, strict=True)])
        figures["size"] = result.label_set.map(len).mean()
    return figures


def summary(frame: pd.DataFrame) -> list[dict]:
    """The figures in brackets, and the ratios' denominators, are with rows set aside."""
    rows = []
    for (task, n_rows), runs in frame.groupby(["task", "rows"], sort=False):
        ours, theirs = (runs.xs(way, level="way") for way in WAYS)
        row = {"task": task, "rows": n_rows}
        for key, heading in {"false_alarms": "false alarms", "coverage": "coverage"}.items():
            if len(own := ours[key].dropna()):
                row[f"{heading} %"] = f"{report.percent(own)} ({100 * theirs[key].mean():.1f})"
        for key, heading in {"error": "error", "size": "width or set size"}.items():
            if len(ratios := (ours[key] / theirs[key]).dropna()):
                row[f"{heading}, ratio"] = report.geometric_mean(ratios, 2)
        for key, heading in {"auroc": "AUROC", "caught": "caught %"}.items():
            row[heading] = f"{100 * ours[key].mean():.1f} ({100 * theirs[key].mean():.1f})"
        row["refused"] = f"{ours.refused.sum()} ({theirs.refused.sum()})"
        row["fit seconds"] = f"{ours.seconds.mean():.1f} ({theirs.seconds.mean():.1f})"
        rows.append(row)
    return rows


def main() -> None:
    parser = parser_for("few_rows", TABLES)
    parser.add_argument("--seeds", type=int, default=4)
    args = parser.parse_args()
    wanted = [
        (task, n_rows, name, seed, way)
        for seed, task in product(range(args.seeds), args.jobs)
        for n_rows, name, way in product(SIZES[task], TABLES[task], WAYS)
        if not (args.development and suite.TABLES[name].held_out)
    ]
    runs = complete(args.output, wanted, lambda *run: measure(args.data, *run))
    frame = report.to_frame(runs, LEVELS).reindex(columns=FIGURES)
    report.print_report([report.markdown(summary(frame))])


if __name__ == "__main__":
    main()
