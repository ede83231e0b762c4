"""The papers' methods through the estimators, with their defaults.

    python -m benchmarks.methods shapes                   # ebde-original on moons, blobs and rings
    python -m benchmarks.methods defaults --data DIR      # feature-wgd beside the plain ensemble
    python -m benchmarks.methods features --data DIR      # what standardising its features adds
    python -m benchmarks.methods repulsion --data DIR     # how large each repulsion is

DIR holds the tables of `benchmarks.tables`, and cifar/cifar100_{train,test}.npz. Finished fits are
kept in the output folder, which also gets a file for `results_tables.py`.
"""

import argparse
import json
import statistics
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn.metrics import log_loss

import demur
from benchmarks.runs import Store
from benchmarks.tables.suite import TABLES, Case, make_case
from demur.reproduce.data.cifar import CIFAR100
from demur.reproduce.data.files import DataFiles
from demur.reproduce.data.synthetic import Plane
from demur.reproduce.results import Cell, ResultTable
from demur.trust.metrics import auroc

SHAPES = ("two-moons", "five-blobs", "two-rings")
IMAGES = "CIFAR-100, default CNN"
DEVELOPMENT_IMAGES = "CIFAR-100's first classes"
# The defaults were chosen on other classes than those of IMAGES, and other tables than these.
CLASSES = {IMAGES: (90, 100), DEVELOPMENT_IMAGES: (0, 10)}
HELD_OUT = ("energy", "california_housing", "segment", "cardiotocography", "bank_additional")


class Fits:
    """Figures of fits, which are kept on disk and whose CPU time is summed."""

    def __init__(self, output: Path, data: Path | None):
        self.store = Store(output / "methods.jsonl")
        self.data = data
        self.seconds = 0.0

    def figures(self, measure, name: str, seed: int, method) -> dict:
        def compute():
            started = time.process_time()
            figures = measure(self.data, name, method=method, random_state=seed)
            return figures | {"seconds": time.process_time() - started}

        # With the method's settings in the key, a changed default is measured again.
        settings = json.dumps(method.to_json(), sort_keys=True)
        figures = self.store.get((name, seed, settings), compute)
        self.seconds += figures["seconds"]
        return figures


def detection(data, shape: str, **options) -> dict:
    problem = Plane(shape).load(DataFiles(data), options["random_state"])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = demur.EnsembleClassifier(**options).fit(*(part.numpy() for part in problem.train))
    test, far = (
        model.ood_score(x.numpy(), "epds") for x in (problem.test.x, problem.outliers["far"])
    )
    return {
        "accuracy": 100 * model.score(*(part.numpy() for part in problem.test)),
        "AUROC by EPDS": 100 * auroc(test, far),
        "warned": 100.0 if any("disagree" in str(each.message) for each in caught) else 0.0,
    }


def load_case(data: Path, name: str, seed: int) -> Case:
    if name in TABLES:
        return make_case(data, name, "main", seed)
    train, test = CIFAR100(classes=CLASSES[name], per_class=100).parts(DataFiles(data))
    return Case(False, *train, *test, {})


def prediction(data: Path, name: str, **options) -> dict:
    case = load_case(data, name, options["random_state"])
    estimator = demur.EnsembleRegressor if case.is_regression else demur.EnsembleClassifier
    model = estimator(network="cnn" if name in CLASSES else "auto", **options).fit(case.X, case.y)
    if case.is_regression:
        figures = {"error": float(np.mean((model.predict(case.X_test) - case.y_test) ** 2)) ** 0.5}
    else:
        probabilities = model.predict_proba(case.X_test)
        figures = {
            "error": log_loss(case.y_test, probabilities, labels=model.classes_),
            "accuracy": 100 * model.score(case.X_test, case.y_test),
        }
    if norms := model.model_.predictor.history.gradient_norms:
        shares = np.divide(norms["repulsion"], norms["likelihood"])
        figures["repulsion"] = 100 * statistics.median(shares.tolist())
    return figures


def shapes(fits: Fits, n_seeds: int) -> tuple[ResultTable, str]:
    rows = {}
    for shape in SHAPES:
        found = [fits.figures(detection, shape, s, demur.EBDEOriginal()) for s in range(n_seeds)]
        columns = ("accuracy", "AUROC by EPDS", "warned")
        row = {name: Cell([each[name] for each in found], digits=1) for name in columns}
        rows[shape] = row | {"lowest AUROC": Cell([min(row["AUROC by EPDS"].values)], digits=1)}
    return ResultTable("`ebde-original` with its defaults, in per cent", rows), f"{n_seeds} seeds."


def defaults(fits: Fits, n_seeds: int) -> tuple[ResultTable, str]:
    rows = {}
    for name in (IMAGES, *HELD_OUT):
        plain, ours = (
            [fits.figures(prediction, name, seed, method) for seed in range(n_seeds)]
            for method in (demur.DeepEnsemble(), demur.FeatureWGD())
        )
        ratios = [a["error"] / b["error"] for a, b in zip(ours, plain, strict=True)]
        rows[name] = {"error over the plain ensemble's": Cell(ratios, digits=3)}
        if "accuracy" in plain[0]:
            before, after = (Cell([each["accuracy"] for each in found]) for found in (plain, ours))
            rows[name] |= {"plain accuracy": before, "gain in accuracy": after.minus(before)}
    note = f"{n_seeds} paired seeds. The error is the NLL, or for regression the RMSE."
    return ResultTable("`feature-wgd` with its defaults", rows), note


def features(fits: Fits, n_seeds: int) -> tuple[ResultTable, str]:
    def cell(method, figure: str) -> Cell:
        found = (fits.figures(prediction, DEVELOPMENT_IMAGES, s, method) for s in range(n_seeds))
        return Cell([each[figure] for each in found], digits=3 if figure == "error" else 2)

    methods = {
        "as they are": demur.FeatureWGD(standardise=False),
        "standardised": demur.FeatureWGD(),
    }
    rows = {
        label: {
            title: cell(method, figure).minus(cell(demur.DeepEnsemble(), figure))
            for title, figure in (("change in accuracy", "accuracy"), ("change in NLL", "error"))
        }
        for label, method in methods.items()
    }
    title = "The features in the repulsion of `feature-wgd`, against the plain ensemble"
    return ResultTable(
        title, rows
    ), f"{n_seeds} paired seeds, on the first ten classes of CIFAR-100."


def repulsion(fits: Fits, n_seeds: int) -> tuple[ResultTable, str]:
    methods = {
        "weight-wgd": demur.WeightWGD(),
        "weight-wgd, λ = 1": demur.WeightWGD(repulsion=1),
        "function-wgd": demur.FunctionWGD(),
        "function-wgd, λ = 1": demur.FunctionWGD(repulsion=1),
        "feature-wgd, published": demur.FeatureWGD.published(),
        "feature-wgd": demur.FeatureWGD(),
    }
    rows = {
        label: {
            name: Cell([fits.figures(prediction, name, 0, method)["repulsion"]], digits=3)
            for name in ("energy", "segment")
        }
        for label, method in methods.items()
    }
    title = "The repulsion's gradient, in per cent of the likelihood's"
    return ResultTable(title, rows), "One seed; the median over the checks."


def main() -> None:
    benchmarks = {each.__name__: each for each in (shapes, defaults, features, repulsion)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=benchmarks)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("-o", "--output", type=Path, default=Path("demur-results"))
    arguments = parser.parse_args()
    if arguments.name != "shapes" and arguments.data is None:
        parser.error(f"{arguments.name} needs --data DIR")
    fits = Fits(arguments.output, arguments.data)
    table, note = benchmarks[arguments.name](fits, arguments.seeds)
    print(table, note, sep="\n\n")
    command = f"python -m benchmarks.methods {arguments.name}"
    if arguments.seeds != parser.get_default("seeds"):
        command += f" --seeds {arguments.seeds}"
    record = {
        "experiment": f"estimators: {arguments.name}",
        "command": command if arguments.name == "shapes" else f"{command} --data DIR",
        "tables": [table.to_json()],
        "notes": [note],
        "training_cpu_seconds": fits.seconds,
    }
    (arguments.output / f"methods-{arguments.name}.json").write_text(json.dumps(record))


if __name__ == "__main__":
    main()
