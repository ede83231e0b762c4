"""The store of finished runs, from which an interrupted benchmark resumes."""

import argparse
import json
import sys
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

import demur

Runs = dict[tuple, dict]
"""The results of each run, by its arguments: ("bag", "diamonds", 0) -> {"error": 530.1}."""


class Store:
    """A JSON Lines file with a line for each finished run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.runs: Runs = {}
        self._ends_mid_line = False
        if not path.exists():
            return
        for line in path.read_text().splitlines(keepends=True):
            self._ends_mid_line = not line.endswith("\n")
            try:
                self._load(line)
            except json.JSONDecodeError:
                # A process that is killed as it writes leaves half a line.
                print(f"Skipping an incomplete line of {path}.", file=sys.stderr)

    def get(self, run: tuple, measure: Callable[[], dict]) -> dict:
        """The results of `run`. Only a run that is not stored yet is measured."""
        if run not in self.runs:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            print(*run, file=sys.stderr, flush=True)
            line = json.dumps({"run": run, **measure()}) + "\n"
            with self.path.open("a") as file:
                if self._ends_mid_line:
                    file.write("\n")
                file.write(line)
            self._ends_mid_line = False
            self._load(line)
        return self.runs[run]

    def _load(self, line: str) -> None:
        results = json.loads(line)
        run = tuple(results.pop("run"))
        self.runs[run] = results


def complete(
    path: Path, wanted: Iterable[tuple], measure: Callable[..., dict], threads: int = 1
) -> Runs:
    """All runs in the file, after `measure(*run)` has added the `wanted` ones that it lacked."""
    torch.set_num_threads(threads)
    warnings.simplefilter("ignore", demur.DemurWarning)

    def limited(*run) -> dict:
        # For each run anew: the limit misses libraries that are loaded after it is set.
        with threadpool_limits(threads):
            return measure(*run)

    store = Store(path)
    for run in wanted:
        store.get(run, partial(limited, *run))
    return store.runs


def parser_for(name: str, jobs: Iterable[str]) -> argparse.ArgumentParser:
    description = "Run whatever the results file lacks, then print the report."
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{name}", description=description)
    parser.add_argument("--data", type=Path, required=True, help="the folder with the data sets")
    parser.add_argument("-o", "--output", type=Path, default=Path(f"runs/{name}.jsonl"))
    parser.add_argument("--jobs", nargs="*", choices=list(jobs), default=list(jobs))
    parser.add_argument("--development", action="store_true", help="skip the held-out sets")
    return parser
