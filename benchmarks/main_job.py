"""The command line with its defaults on red wine: fit time, both promises, alarms and reasons."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.tables.measure import auroc
from benchmarks.tables.suite import wrong_unit

RED, WHITE = (f"winequality-{colour}.csv" for colour in ("red", "white"))


def demur(*arguments) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "demur", *arguments], check=True, capture_output=True)
    return time.perf_counter() - start


def run(data: Path, folder: Path, seed: int) -> dict:
    red = pd.read_csv(data / RED, sep=";").sample(frac=1, random_state=seed)
    training, test = np.split(np.arange(len(red)), [round(0.8 * len(red))])
    red.iloc[training].to_csv(folder / "training.csv", index=False)
    spoilt, columns = wrong_unit(
        red.iloc[test].drop(columns="quality"), np.random.default_rng(seed)
    )
    parts = {"red": red.iloc[test], "white": pd.read_csv(data / WHITE, sep=";"), "spoilt": spoilt}
    pd.concat(parts, names=["part", "row"]).reset_index("part").to_csv(
        folder / "new.csv", index=False
    )

    model = folder / f"{seed}.demur"
    seconds = demur(
        "fit", folder / "training.csv", "--target=quality", f"--seed={seed}", "-o", model
    )
    demur("predict", model, folder / "new.csv", "-o", folder / f"{seed}.csv")
    scored = dict(iter(pd.read_csv(folder / f"{seed}.csv").groupby("part")))
    ordinary, reasons = scored["red"], scored["spoilt"].reason.fillna("")
    named = [reason.startswith(f"{name} =") for reason, name in zip(reasons, columns, strict=True)]
    return {
        "fit, seconds": seconds,
        "red flagged, %": 100 * ordinary.is_ood.mean(),
        "red covered, %": 100 * ordinary.quality.between(ordinary.lower, ordinary.upper).mean(),
        "white, AUROC": auroc(ordinary.ood_score, scored["white"].ood_score),
        "× 10 named first, %": 100 * np.mean(named),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help=f"the folder with {RED}")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        runs = pd.DataFrame(run(args.data, Path(folder), seed) for seed in range(args.seeds))
    print(pd.concat([runs, runs.agg(["mean"])]).round(1).to_string())
    print(f"demur --help: {min(demur('--help') for _ in range(5)):.2f} s")


if __name__ == "__main__":
    main()
