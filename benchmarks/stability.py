"""The defaults over many seeds, and on tables of shapes that the main suite lacks."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits, load_iris, make_classification

import demur
from benchmarks.report import markdown
from benchmarks.tables.measure import detection, prediction
from benchmarks.tables.peers import Stack, detectors
from benchmarks.tables.suite import TABLES, Case, make_case, read, shuffled

SEEDED = ("concrete", "housing", "wine", "yacht", "steel_plates")


def fit(case: Case, seed: int):
    estimator = demur.EnsembleRegressor if case.is_regression else demur.EnsembleClassifier
    return estimator(random_state=seed).fit(case.X, case.y)


def seeds(data: Path, count: int) -> None:
    rows = []
    for name in SEEDED:
        case = make_case(data, name, "main", 0)
        models = [fit(case, seed) for seed in range(count)]
        errors = [prediction(case, model)["error"] for model in models]
        rollbacks = sum(len(model.model_.predictor.history.rollbacks) for model in models)
        row = {"table": name, "rollbacks": rollbacks}
        row["lowest error"] = f"{min(errors):.3g}"
        row["highest error"] = f"{max(errors):.3g}"
        rows.append(row)
    print(markdown(rows))


def odd_tables(data: Path):
    X, y = read(data, "adult", TABLES["adult"].target, 0)
    wide = make_classification(1500, 300, n_informative=20, n_redundant=100, random_state=0)
    penguins = (
        pd.read_csv(data / "penguins.csv").dropna(subset="body_mass_g").sample(150, random_state=0)
    )
    yield "iris, 150 rows", False, *load_iris(return_X_y=True, as_frame=True)
    yield (
        "penguins' mass, 150 rows",
        True,
        penguins.drop(columns="body_mass_g"),
        penguins.body_mass_g,
    )
    yield "adult's 8 categorical columns", False, X.select_dtypes(exclude="number")[:3000], y[:3000]
    yield "digits, 64 columns", False, *load_digits(return_X_y=True, as_frame=True)
    yield "synthetic, 300 columns", False, pd.DataFrame(wide[0]).add_prefix("x"), pd.Series(wide[1])


def shapes(data: Path, count: int) -> None:
    rows = []
    for name, is_regression, X, y in odd_tables(data):
        runs = []
        # Thirty test rows say little about a rate, and such fits are quick.
        for seed in range(count * (4 if len(X) <= 150 else 1)):
            rng = np.random.default_rng(seed)
            test, rest = np.split(rng.permutation(len(X)), [len(X) // 5])
            outliers = {"shuffled": shuffled(X.iloc[test], rng)}
            case = Case(
                is_regression, X.iloc[rest], y.iloc[rest], X.iloc[test], y.iloc[test], outliers
            )
            model, stack = fit(case, seed), Stack(is_regression, seed, 1).fit(case.X, case.y)
            ours = prediction(case, model) | detection(case, model.ood_score)
            ours["error"] = np.log(ours["error"] / prediction(case, stack)["error"])
            peers = detectors(case.X, seed).items()
            runs.append(ours | {f"peer {who}": detection(case, f)["shuffled"] for who, f in peers})
        mean = pd.DataFrame(runs).mean()
        rows.append(
            {
                "table": name,
                "error ÷ CatBoost's": f"{np.exp(mean.error):.2f}",
                "coverage %": f"{mean.coverage:.1f}",
                "false alarms %": f"{mean.false_alarms:.1f}",
                "shuffled, AUROC": f"{mean.shuffled:.1f}",
                "best peer": f"{mean.filter(like='peer').max():.1f}",
            }
        )
    print(markdown(rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["seeds", "shapes"])
    parser.add_argument("--data", type=Path, required=True, help="the folder of CSV files")
    parser.add_argument("--seeds", type=int)
    args = parser.parse_args()
    if args.what == "seeds":
        seeds(args.data, args.seeds or 10)
    else:
        shapes(args.data, args.seeds or 3)


if __name__ == "__main__":
    main()
