"""Coverage, false alarms and `max_error`, for every combination of the options that shape them.

    python -m benchmarks.combinations

The data is made up so that each option matters: groups differ and can be recognised, errors are
alike in time, heavy rows are the hard and odd ones, and the rare class gathers in a few groups.
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

import demur
from benchmarks.runs import complete

COVERAGE = 0.9
RATE = 0.05
MAX_ERROR = 0.1
STRUCTURES = ("rows", "groups", "time")
WEIGHTINGS = ("alike", "weighted")
MODELS = ("classifier", "regressor", "guarded classifier", "guarded regressor", "novelty")
INPUTS = ["a", "b", "trait"]


def world(structure: str, n_rows: int, rng: np.random.Generator) -> pd.DataFrame:
    """Inputs, both targets, and each row's group, time and weight. Later rows come last."""
    group = np.arange(n_rows)
    if structure == "groups":
        group = np.repeat(group, rng.integers(3, 12, n_rows))[:n_rows]
    shared = rng.normal(size=n_rows)[group]
    if structure == "time":
        shared = lfilter([0.6], [1, -0.8], shared)
    is_heavy = rng.random(n_rows) < 0.1
    is_rare = rng.random(n_rows) < np.where(shared > 1, 0.7, 0.25)
    noise = np.where(is_heavy, 1.6, 1) * rng.normal(size=(3, n_rows))
    a = noise[0] + is_rare * np.where(shared > 1, 3, 4.5)
    return pd.DataFrame(
        {
            "a": a,
            "b": noise[1],
            "trait": rng.normal(size=n_rows)[group],
            "label": np.where(is_rare, "rare", "common"),
            "amount": a + 1.5 * shared + noise[2],
            "group": group,
            "time": np.arange(n_rows),
            "weight": np.where(is_heavy, 8, 1) * rng.lognormal(0, 0.3, n_rows),
        }
    )


def estimator(model: str, seed: int, max_steps: int):
    trees = {"n_estimators": 20, "min_samples_leaf": 3, "random_state": seed}
    if model == "guarded classifier":
        return demur.Guard(ExtraTreesClassifier(**trees), random_state=seed)
    if model == "guarded regressor":
        return demur.Guard(ExtraTreesRegressor(**trees), random_state=seed)
    kind = {
        "classifier": demur.EnsembleClassifier,
        "regressor": demur.EnsembleRegressor,
        "novelty": demur.NoveltyDetector,
    }[model]
    return kind(max_steps=max_steps, random_state=seed)


def measure(
    model: str, structure: str, weighting: str, seed: int, n_rows: int = 4000, max_steps: int = 100
) -> dict[str, float]:
    """One fit's rates on twice as many new rows."""
    table = world(structure, 3 * n_rows, np.random.default_rng(seed))
    old = table[:n_rows]
    new = table[n_rows + 20 :]
    options = {} if structure == "rows" else {structure: old[structure.rstrip("s")].to_numpy()}
    # The promises are for a row of a random group, and with weights for a unit of weight too.
    populations = {"": 1 / new.groupby("group").group.transform("size")}
    if weighting == "weighted":
        options["sample_weight"] = old.weight.to_numpy()
        populations[" by weight"] = new.weight
    target = "label" if model.endswith("classifier") else "amount"
    fitted = estimator(model, seed, max_steps).fit(old[INPUTS], old[target], **options)

    asked = {"max_error": MAX_ERROR} if target == "label" else {}
    result = fitted.assess(new[INPUTS], RATE, **asked)
    figures = {}
    for name, weights in populations.items():
        figures[f"false alarms{name}"] = _mean(result.is_ood, weights)
        if model != "novelty":
            figures[f"coverage{name}"] = _mean(_covered(result, new[target]), weights)
    if target == "amount":
        return figures

    weightings = [np.ones(len(new)), *([new.weight] if weighting == "weighted" else [])]
    is_wrong = result.prediction != new.label
    figures["decided"] = result.decided.mean()
    figures["max_error broken"] = (
        max(_mean(is_wrong, result.decided * w) for w in weightings) > MAX_ERROR
    )
    result = fitted.assess(new[INPUTS], RATE, per_class=True, **asked)
    errors = []
    for label, (name, weights) in product(
        ("common", "rare"), zip(populations, weightings, strict=True)
    ):
        own = weights * (new.label == label)
        figures[f"coverage of {label}{name}"] = _mean(_covered(result, new.label), own)
        errors.append(_mean(is_wrong, result.decided * own))
    figures["decided per class"] = result.decided.mean()
    figures["max_error broken per class"] = max(errors) > MAX_ERROR
    return {name: float(value) for name, value in figures.items()}


def _covered(result: pd.DataFrame, truth: pd.Series) -> pd.Series:
    if "label_set" in result:
        return pd.Series(map(list.__contains__, result.label_set, truth), truth.index)
    return truth.between(result.lower, result.upper)


def _mean(values: pd.Series, weights) -> float:
    return float(np.average(values, weights=weights)) if np.any(weights) else 0.0


def broken_promises(runs: pd.DataFrame) -> list[str]:
    """The figures whose mean over the `runs` is on the wrong side by three standard errors."""
    broken = []
    for name, values in runs.items():
        values = values.dropna()
        promised = {"false": RATE, "coverage": COVERAGE, "max_error": 0.1}.get(name.split()[0])
        if promised is None or values.empty:
            continue
        error = values.sem()
        if name.startswith("max_error"):
            error = (promised * (1 - promised) / len(values)) ** 0.5
        excess = (
            promised - values.mean() if name.startswith("coverage") else values.mean() - promised
        )
        if excess > 3 * error:
            broken.append(f"{name}: {values.mean():.3f}")
    return broken


def report(runs: dict) -> str:
    """For each combination: the lowest mean coverage, and the highest of the other rates."""
    frame = pd.DataFrame.from_dict(runs, "index")
    lines = [
        "| model | split by | rows count | false alarms | coverage | of the worst class "
        "| decided | `max_error` broken |",
        "|---" * 8 + "|",
    ]
    broken = []
    for combination, own in frame.groupby(level=[0, 1, 2], sort=False):
        means = own.mean().dropna()
        cells = [
            means.filter(regex="^false").max(),
            means.filter(regex="^coverage( by weight)?$").min(),
            means.filter(regex="^coverage of").min(),
        ]
        shown = ["" if np.isnan(cell) else f"{cell:.1%}" for cell in cells]
        for pattern in ("^decided", "^max_error"):
            shown.append(", ".join(f"{value:.0%}" for value in means.filter(regex=pattern)))
        lines.append(f"| {' | '.join([*combination, *shown])} |")
        broken += [f"{', '.join(combination)}: {found}" for found in broken_promises(own)]
    return "\n".join([*lines, "", f"Broken by three standard errors: {broken or 'none'}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=15)
    parser.add_argument("-o", "--output", type=Path, default=Path("runs/combinations.jsonl"))
    arguments = parser.parse_args()
    combinations = list(product(MODELS, STRUCTURES, WEIGHTINGS))
    wanted = [(*one, seed) for seed in range(arguments.seeds) for one in combinations]
    print(report(complete(arguments.output, wanted, measure)))


if __name__ == "__main__":
    main()
