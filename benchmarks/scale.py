"""Time and peak memory of `demur predict` on ten times the rows, and of a large `demur fit`.

    python benchmarks/scale.py
    python benchmarks/scale.py --score-rows 20000 --fit-rows 50000    # a quick try

Each command runs in its own process, on synthetic CSV files in a temporary folder.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

BLOCK_ROWS = 10_000


def write_table(path: Path, n_rows: int, n_columns: int, seed: int) -> None:
    """`n_columns` inputs, a tenth of them labels, and a target `y`."""
    random, n_labels = np.random.default_rng(seed), max(1, n_columns // 10)
    line = ",".join(["kind%d"] * n_labels + ["%.4f"] * (n_columns - n_labels + 1)) + "\n"
    with path.open("w") as file:
        file.write(",".join([*(f"c{i}" for i in range(n_columns)), "y"]) + "\n")
        for start in range(0, n_rows, BLOCK_ROWS):
            rows = random.normal(size=(min(BLOCK_ROWS, n_rows - start), n_columns + 1))
            rows[:, :n_labels] = random.integers(0, 5, (len(rows), n_labels))
            rows[:, -1] = 0.3 * rows[:, -1] + np.sin(rows[:, -2]) * rows[:, -3] + rows[:, 0]
            file.writelines(line % tuple(row) for row in rows.tolist())


def measure(label: str, *arguments: object) -> tuple[float, float]:
    """Run demur; print its costs, and return its wall seconds and peak resident gigabytes."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "demur", *map(str, arguments), "--quiet"]
    process = subprocess.Popen(command)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{label} failed with status {process.returncode}.")
    seconds, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    gigabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    print(f"| {label} | {seconds:.1f} | {cpu:.1f} | {gigabytes:.2f} |", flush=True)
    return seconds, gigabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--score-rows", type=int, default=200_000, help="0 skips scoring")
    parser.add_argument("--score-columns", type=int, default=11)
    parser.add_argument("--train-rows", type=int, default=2000, help="of the model that scores")
    parser.add_argument("--fit-rows", type=int, default=1_000_000, help="0 skips the large fit")
    parser.add_argument("--fit-columns", type=int, default=50)
    parser.add_argument("--max-steps", type=int, help="by default, demur's own choice")
    options = parser.parse_args()

    print("| command | wall s | CPU s | peak GB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        data, model, out = (Path(folder, name) for name in ("data.csv", "m.demur", "out.csv"))
        fit = ["fit", data, "--target", "y", "-o", model]
        fit += ["--max-steps", options.max_steps] if options.max_steps else []
        costs = []
        if options.score_rows:
            write_table(data, options.train_rows, options.score_columns, seed=0)
            measure(f"fit {options.train_rows:,} × {options.score_columns}", *fit)
            for n_rows in (options.score_rows, 10 * options.score_rows):
                write_table(data, n_rows, options.score_columns, seed=1)
                label = f"predict {n_rows:,} × {options.score_columns}"
                costs.append(measure(label, "predict", model, data, "-o", out))
        if options.fit_rows:
            write_table(data, options.fit_rows, options.fit_columns, seed=2)
            measure(f"fit {options.fit_rows:,} × {options.fit_columns}", *fit)
    if costs:
        time_ratio, memory_ratio = np.divide(costs[1], costs[0])
        print(f"\nTen times the rows: {time_ratio:.1f}× the time, {memory_ratio:.2f}× the memory.")


if __name__ == "__main__":
    main()
