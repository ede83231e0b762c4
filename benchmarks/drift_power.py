"""The drift test's false alarms, and its power against a 20% rise in each column of concrete.csv.

    python benchmarks/drift_power.py --data DIR

Each model is trained with the defaults on a random part of the table. In each trial the other rows
are dealt afresh into calibration rows, as many as a default fit would keep, and a batch.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

import demur

BATCH_ROWS = 200
CALIBRATION_SHARE = 0.15
FACTOR = 1.2
LEVEL = 0.05
UNCHANGED = "(no change)"
NULL_TRIALS_PER_TRIAL = 8


def simulate(
    table: pd.DataFrame, fits: int, trials: int, max_steps: int | None, null_only: bool
) -> pd.DataFrame:
    """A row for each trial. The table's last column is the target."""
    X, y, rng = table.iloc[:, :-1], table.iloc[:, -1], np.random.default_rng(0)
    n_calibration = round(CALIBRATION_SHARE * (len(table) - BATCH_ROWS))
    results = []
    for seed in range(fits):
        pool, training = np.split(rng.permutation(len(table)), [n_calibration + BATCH_ROWS])
        model = demur.EnsembleRegressor(
            calibration_fraction=0, max_steps=max_steps, random_state=seed
        ).fit(X.iloc[training], y.iloc[training])
        for changed in trials * [*NULL_TRIALS_PER_TRIAL * [UNCHANGED], *([] if null_only else X)]:
            calibration, rows = np.split(rng.permutation(pool), [n_calibration])
            model.calibrate(X.iloc[calibration], y.iloc[calibration])
            batch = X.iloc[rows].copy()
            if changed != UNCHANGED:
                batch[changed] = batch[changed] * FACTOR
            found = demur.drift(model, batch, LEVEL, random_state=len(results))
            blamed = next(name for name in found.columns["column"] if name in X)
            results.append(
                {
                    "changed": changed,
                    "drift found": found.drifted,
                    "named first": found.drifted and blamed == changed,
                    "rows flagged": model.assess(batch, LEVEL)["is_ood"].mean(),
                }
            )
    return pd.DataFrame(results)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="a folder with concrete.csv")
    parser.add_argument("--fits", type=int, default=4)
    parser.add_argument("--trials", type=int, default=25, help="for each fit and column")
    parser.add_argument("--max-steps", type=int)
    parser.add_argument("--null-only", action="store_true", help="count only false alarms")
    options = parser.parse_args(arguments)
    places = [options.data / "concrete.csv", options.data / "tables" / "concrete.csv"]
    if (path := next(filter(Path.is_file, places), None)) is None:
        parser.error(f"There is no concrete.csv in {options.data}.")
    results = simulate(
        demur.read_table(path), options.fits, options.trials, options.max_steps, options.null_only
    )
    groups = results.groupby("changed", sort=False)
    summary = groups.mean().map("{:.1%}".format).assign(trials=groups.size())
    print(summary.to_string(), f"{time.process_time():.0f} s of CPU time", sep="\n")


if __name__ == "__main__":
    main()
