"""Rows a second through `assess`, beside the stack's, for models trained on 50,000 rows."""

import argparse
import time
from pathlib import Path

import pandas as pd
import torch
from threadpoolctl import threadpool_limits

import demur
from benchmarks.report import markdown
from benchmarks.tables.peers import Stack

N_TRAINING, N_SCORED = 50_000, 20_000


def tables(data: Path):
    from sklearn.datasets import make_friedman1

    shuttle = pd.read_csv(data / "shuttle.csv").sample(frac=1, random_state=0)
    yield "shuttle, 9 columns", False, shuttle.drop(columns="class"), shuttle["class"]
    X, y = make_friedman1(N_TRAINING + N_SCORED, 30, noise=1, random_state=0)
    yield "Friedman's function, 30 columns", True, pd.DataFrame(X).add_prefix("x"), pd.Series(y)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder with shuttle.csv")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--max-steps", type=int, help="shortens demur's fit, not its scoring")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    table = []
    for name, is_regression, X, y in tables(args.data):
        ours = demur.EnsembleRegressor if is_regression else demur.EnsembleClassifier
        rows = X[N_TRAINING:].sample(N_SCORED, replace=True, random_state=0)
        rates = []
        for model in (
            ours(max_steps=args.max_steps, random_state=0),
            Stack(is_regression, 0, args.threads),
        ):
            with threadpool_limits(args.threads):
                model.fit(X[:N_TRAINING], y[:N_TRAINING]).assess(rows[:100])
                start = time.perf_counter()
                model.assess(rows)
                rates.append(N_SCORED / (time.perf_counter() - start))
        row = {"table": name}
        row["demur, rows/s"] = f"{rates[0]:,.0f}"
        row["stack, rows/s"] = f"{rates[1]:,.0f}"
        row["ratio"] = f"{rates[0] / rates[1]:.1f}"
        table.append(row)
    print(markdown(table))


if __name__ == "__main__":
    main()
