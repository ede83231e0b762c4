"""Large tables, beside scikit-learn's boosting: 100 trees of 255 leaves, or with Poisson's loss.

    python -m benchmarks.large --data DIR

DIR holds large/covertype.parquet and large/fremtpl2_freq.parquet. Each fit has a process of its
own, so that its peak memory is its own.
"""

import multiprocessing
import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import mean_poisson_deviance
from threadpoolctl import threadpool_limits

import demur
from benchmarks import report
from benchmarks.runs import complete, parser_for

TARGETS = {"covertype": "Cover_Type", "fremtpl2_freq": "ClaimNb"}
SIZES = {"covertype": (50_000, 500_000), "fremtpl2_freq": (500_000,)}
LEAST_RATE = 1e-6


def contender(name: str, is_demur: bool):
    if name == "covertype":
        # Without the penalty it diverges on the rare classes, and errs twice as often.
        boosting = HistGradientBoostingClassifier(
            max_leaf_nodes=255, l2_regularization=1.0, early_stopping=False, random_state=0
        )
        return demur.EnsembleClassifier(random_state=0) if is_demur else boosting
    boosting = HistGradientBoostingRegressor(loss="poisson", random_state=0)
    return demur.EnsembleRegressor(random_state=0) if is_demur else boosting


def fit_and_test(data: Path, name: str, n_rows: int, who: str) -> dict:
    """It tests on all the rows after the first 500,000."""
    warnings.simplefilter("ignore", demur.DemurWarning)
    torch.set_num_threads(1)
    X = pd.read_parquet(data / "large" / f"{name}.parquet").sample(frac=1, random_state=0)
    y = X.pop(TARGETS[name])
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    with threadpool_limits(1):
        started = time.process_time()
        model = contender(name, who == "demur").fit(X[:n_rows], y[:n_rows])
        figures = {"seconds": time.process_time() - started}
        figures["gigabytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        predicted = model.predict(X[500_000:])
    if name == "covertype":
        return figures | {"error": 100 * float(np.mean(predicted != y[500_000:]))}
    return figures | {"error": mean_poisson_deviance(y[500_000:], predicted.clip(LEAST_RATE))}


def measure(data: Path, *run) -> dict:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(fit_and_test, data, *run).result()


def main() -> None:
    args = parser_for("large", TARGETS).parse_args()
    cases = [(name, n_rows) for name in args.jobs for n_rows in SIZES[name]]
    wanted = [(*case, who) for case in cases for who in ("boosting", "demur")]
    runs = complete(args.output, wanted, lambda *run: measure(args.data, *run))
    rows = []
    for name, n_rows in cases:
        ours, theirs = (runs[name, n_rows, who] for who in ("demur", "boosting"))
        row = {"table": name, "rows": f"{n_rows:,}"}
        for key, digits in {"error": ".4g", "seconds": ".0f", "gigabytes": ".1f"}.items():
            row[key] = f"{ours[key]:{digits}} / {theirs[key]:{digits}}"
        rows.append(row | {"error ratio": f"{ours['error'] / theirs['error']:.3f}"})
    report.print_report([report.markdown(rows)])


if __name__ == "__main__":
    main()
