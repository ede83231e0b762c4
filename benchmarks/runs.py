"""What the resumable benchmarks share: a file with a line for each finished run, and its tables."""

import argparse
import json
import sys
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import demur


def parser_for(name: str, jobs: Iterable[str]) -> argparse.ArgumentParser:
    description = "Run whatever the results file lacks, then print the report."
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{name}", description=description)
    parser.add_argument("--data", type=Path, required=True, help="the folder with the data sets")
    parser.add_argument("-o", "--output", type=Path, default=Path(f"runs/{name}.jsonl"))
    parser.add_argument("--jobs", nargs="*", choices=list(jobs), default=list(jobs))
    parser.add_argument("--development", action="store_true", help="skip the held-out sets")
    return parser


def read_runs(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def complete(path: Path, wanted: Iterable[tuple], measure: Callable[..., dict]) -> list[dict]:
    """All runs of the file, after `measure(*run)` has added those `wanted`, on one thread."""
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", demur.DemurWarning)
    path.parent.mkdir(parents=True, exist_ok=True)
    done = {tuple(run["run"]) for run in read_runs(path)}
    for run in (run for run in wanted if run not in done):
        print(*run, file=sys.stderr, flush=True)
        with threadpool_limits(1):
            figures = measure(*run)
        with path.open("a") as file:
            file.write(json.dumps({"run": run, **figures}) + "\n")
    return read_runs(path)


def mean(values, factor=100, digits=1) -> str:
    values = factor * np.asarray(values, float)
    error = f" ± {values.std(ddof=1) / len(values) ** 0.5:.{digits}f}" if len(values) > 1 else ""
    return f"{values.mean():.{digits}f}{error}"


def markdown(rows: list[dict]) -> str:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    cells = [columns, ["---"] * len(columns), *([row.get(c, "") for c in columns] for row in rows)]
    return "".join("| " + " | ".join(map(str, line)) + " |\n" for line in cells)
