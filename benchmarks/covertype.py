"""The alarm on a large table: covertype, with the elevation moved or a minor class withheld.

python -m benchmarks.covertype --data DIR
"""

import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

import demur
from benchmarks import report
from benchmarks.alarms.novelty import auroc, neighbours
from benchmarks.runs import complete, parser_for

TARGET = "Cover_Type"
N_TESTED = 5000
RISE = 150
"""Metres."""


def read(data: Path, n_rows: int):
    table = pd.read_parquet(data / "large" / "covertype.parquet").sample(frac=1, random_state=0)
    return table[:n_rows], table[-N_TESTED:]


def detection(training, ordinary, strange) -> dict:
    X = training.drop(columns=TARGET)
    started = time.process_time()
    model = demur.EnsembleClassifier(random_state=0).fit(X, training[TARGET])
    found = {
        "fit, CPU s": time.process_time() - started,
        "error": 100 * (1 - model.score(ordinary, ordinary[TARGET])),
    }
    for kind in ("auto", "energy", "epds", "entropy"):
        found[kind] = 100 * auroc(model.ood_score(ordinary, kind), model.ood_score(strange, kind))
    epds, entropy = (model.ood_score(ordinary, kind) for kind in ("epds", "entropy"))
    found["rank correlation of epds and entropy"] = spearmanr(epds, entropy).statistic

    numbers = X.select_dtypes("number")
    every = pd.get_dummies(pd.concat([X, ordinary[X.columns], strange[X.columns]])).astype(float)
    every[numbers.columns] = (every[numbers.columns] - numbers.mean()) / numbers.std()
    known, *tested = np.split(every.to_numpy(np.float32), [len(X), len(X) + len(ordinary)])
    found["3 neighbours among all rows"] = 100 * auroc(*map(neighbours(known, 3), tested))
    return found


def elevation(data: Path, n_rows: int) -> dict:
    training, tested = read(data, n_rows)
    return detection(training, tested, tested.assign(Elevation=tested.Elevation + RISE))


def novel_class(data: Path, novel: str) -> dict:
    training, tested = read(data, 50_000)
    is_novel = training[TARGET] == novel
    strange = training[is_novel][:N_TESTED]
    return detection(training[~is_novel], tested[tested[TARGET] != novel], strange)


JOBS = {"elevation": elevation, "novel-class": novel_class}


def main() -> None:
    args = parser_for("covertype", JOBS).parse_args()
    cases = {
        "elevation": [50_000] if args.development else [50_000, 500_000],
        "novel-class": read(args.data, 50_000)[0][TARGET].value_counts().index[2:].tolist(),
    }
    wanted = ((job, case) for job in args.jobs for case in cases[job])
    runs = complete(args.output, wanted, lambda job, case: JOBS[job](args.data, case))
    rows = [
        {"outliers": job, "rows, or class": case} | {k: f"{v:.3g}" for k, v in figures.items()}
        for (job, case), figures in runs.items()
    ]
    report.print_report([report.markdown(rows)])


if __name__ == "__main__":
    main()
