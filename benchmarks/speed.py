"""The time to fit and to assess, in turns with another version of demur.

python -m benchmarks.speed --data DIR --against OTHER/src
"""

import argparse
import json
import os
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import torch

import demur
from benchmarks.report import markdown
from benchmarks.tables.suite import TABLES, read, wrong_unit

NAMES = ("kin8nm", "letter", "adult", "covertype_sample")
N_SCORED, N_SINGLE = 20_000, 100


def seconds(function, *arguments) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def measure(data: Path, name: str) -> dict[str, float]:
    """Fits 6,000 rows, and assesses a sample of the whole table."""
    table = TABLES[name]
    X, y = read(data, name, table.target, seed=0)
    estimator = demur.EnsembleRegressor if table.is_regression else demur.EnsembleClassifier
    estimator(max_steps=2).fit(X[:300], y[:300])  # What is imported on first use.
    model = estimator(random_state=0)
    times = {"fit, s": seconds(model.fit, X, y)}
    rows = read(data, name, table.target, seed=1)[0].sample(N_SCORED, replace=True, random_state=0)
    strange = wrong_unit(rows[:1000], np.random.default_rng(0))[0]
    singles = {
        "one row, ms": rows[:1000][~model.assess(rows[:1000]).is_ood.to_numpy()],
        "one flagged row, ms": strange[model.assess(strange).is_ood.to_numpy()],
    }
    times["20,000 rows, s"] = min(seconds(model.assess, rows) for _ in range(2))
    for label, frame in singles.items():
        each = [seconds(model.assess, frame.iloc[[i]]) for i in range(N_SINGLE)]
        times[label] = 1000 * float(np.median(each))
    return times


def in_process(source: Path, args: argparse.Namespace, name: str) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.speed", "--data", args.data, "--only", name]
    settings = {"PYTHONPATH": str(source.resolve()), "OMP_NUM_THREADS": str(args.threads)}
    return json.loads(subprocess.check_output(command, env=os.environ | settings))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data", type=Path, required=True, help="the folder with the tables")
    parser.add_argument("--against", type=Path, help="the other version's src folder")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=2, help="the fastest counts")
    parser.add_argument("--only", choices=NAMES, help="print one table's times for this version")
    args = parser.parse_args()
    warnings.simplefilter("ignore", demur.DemurWarning)
    if args.only:
        print(json.dumps(measure(args.data, args.only)))
        return
    if not args.against:
        parser.error("give --against or --only")
    sources, rows, ratios = (args.against, Path(demur.__file__).parents[1]), [], []
    for name in NAMES:
        runs = [[in_process(source, args, name) for source in sources] for _ in range(args.rounds)]
        labels = list(runs[0][0])
        other, own = np.min([[list(times.values()) for times in run] for run in runs], 0)
        ratios.append(other / own)
        cells = (f"{a:.2f} → {b:.2f}" for a, b in zip(other, own, strict=True))
        rows.append({"table": name} | dict(zip(labels, cells, strict=True)))
    means = (f"**{ratio:.2f}×**" for ratio in np.exp(np.log(ratios).mean(0)))
    print(markdown([*rows, {"table": "faster by"} | dict(zip(labels, means, strict=True))]))


if __name__ == "__main__":
    main()
