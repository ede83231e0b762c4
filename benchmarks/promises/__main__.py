"""Run whatever the results file lacks, then print the report."""

import argparse
import itertools
import json
import sys
import warnings
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

import demur
from benchmarks.promises.jobs import JOBS
from benchmarks.promises.report import report

CONTENDERS = ("demur", "peer")


def read_runs(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.promises", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder with the tables")
    parser.add_argument("-o", "--output", type=Path, default=Path("runs/promises.jsonl"))
    parser.add_argument("--jobs", nargs="*", choices=JOBS, default=list(JOBS))
    parser.add_argument("--only", nargs="*", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--development", action="store_true", help="skip the held-out tables")
    args = parser.parse_args()

    torch.set_num_threads(1)
    warnings.simplefilter("ignore", demur.DemurWarning)
    args.output.parent.mkdir(parents=True, exist_ok=True)
    done = {tuple(run["run"]) for run in read_runs(args.output)}
    for job in args.jobs:
        measure, tables, n_seeds = JOBS[job]
        for name, seed, contender in itertools.product(tables, range(n_seeds), args.only):
            run = job, name, seed, contender
            if run in done or (args.development and tables[name].held_out):
                continue
            print(*run, file=sys.stderr, flush=True)
            with threadpool_limits(1):
                figures = measure(args.data, name, seed, contender == "peer")
            with args.output.open("a") as file:
                file.write(json.dumps({"run": run, **figures}) + "\n")
    print(report(read_runs(args.output)))


if __name__ == "__main__":
    main()
