"""Every method on the user's own data and one split."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone

from demur.analysis.evaluation import Evaluation, evaluate, named_sets
from demur.columns.learning import learn_schema
from demur.data.building import Arguments, build_dataset, settled
from demur.data.inputs import Inputs, TableInputs, take_rows
from demur.errors import DemurError, InputError
from demur.estimators.base import assessor_of
from demur.estimators.ensemble import EnsembleEstimator
from demur.fitting.options import Options
from demur.fitting.stages import KINDS
from demur.method import METHODS, Method, resolve_method
from demur.notices import silenced
from demur.randomness import derive_seed
from demur.settings import check_range
from demur.tasks.target import CLASSIFICATION, NOVELTY
from demur.torch_settings import in_standard_torch
from demur.wording import quoted

SHOWN = (
    *("accuracy", "rmse", "scaled_rmse", "nll", "ece", "coverage", "set_size", "width"),
    *("false_alarm_rate", "detected", "auroc", "epds_auroc"),
)

MIN_WITHHELD_ROWS = 20
Positions = NDArray[np.int64]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Methods side by side.

    Attributes:
        table: A row for each method: its main figures, and the `seconds` that its fit took.
        notes: How the rows were split, what stood for outliers, and which methods failed.
        evaluations: All the figures of each method that could be trained.
    """

    table: pd.DataFrame
    notes: list[str]
    evaluations: dict[str, Evaluation]

    def __repr__(self) -> str:
        return "\n".join([self.table.to_string(float_format="{:.4g}".format), *self.notes])


@in_standard_torch
def compare(
    estimator: EnsembleEstimator,
    X: Any,
    y: Any = None,
    *,
    outliers: Any = None,
    methods: Iterable[str | Method] | None = None,
    test_fraction: float = 0.2,
    false_alarm_rate: float = 0.05,
    coverage: float = 0.9,
) -> Comparison:
    """Fit a copy of `estimator` under each method, all on the same rows, and evaluate them.

    Args:
        estimator: Gives the task, the seed and any other settings. It is left as it is.
        X, y: As for `fit`.
        outliers: As for `evaluate`. Without them a class is withheld, or test rows are corrupted.
        methods: Names or settings objects. By default, all six.
        test_fraction: The share of the rows that no method sees.
        false_alarm_rate, coverage: As for `assess`.

    Examples:
        >>> import demur
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> estimator = demur.EnsembleRegressor(max_steps=20, random_state=0)
        >>> result = demur.compare(estimator, X, y, methods=["ebde", "deep-ensemble"])
        >>> list(result.table.index)
        ['ebde', 'deep-ensemble']
    """
    if not isinstance(estimator, EnsembleEstimator):
        raise InputError("compare takes an estimator first, such as demur.EnsembleRegressor().")
    if estimator.task == NOVELTY:
        raise InputError(f"compare does not apply to {NOVELTY}: it needs targets.")
    shares = {"test_fraction": test_fraction, "false_alarm_rate": false_alarm_rate}
    for name, share in (shares | {"coverage": coverage}).items():
        check_range(name, share, 0, 1, ends="()")
    chosen = _named_methods(methods)
    strange = named_sets(outliers)
    options = Options.of(estimator.get_params(deep=False))
    seed = options.seed
    data = build_dataset(*settled(Arguments(X, y), estimator.task), options.reading)
    _check_outliers(data.inputs, strange.values())
    X = data.inputs.rows
    if data.target_names:
        target = pd.DataFrame(data.targets, data.rows, data.target_names)
    else:
        target = pd.Series(data.targets, data.rows, name=getattr(y, "name", None))

    notes: list[str] = []
    if methods is None and estimator.max_steps is None:
        for name, why in KINDS[data.inputs.kind].too_slow.items():
            del chosen[name]
            notes.append(f"{name} {why}, so it runs only when asked for by name.")
    if (
        not strange
        and estimator.task == CLASSIFICATION
        and (rare := _class_to_withhold(target)) is not None
    ):
        withheld = target[target == rare]
        target = target[target != rare]
        strange = {f"class {rare}": take_rows(X, withheld.index)}
        notes.append(
            f"No outliers were given, so the class {quoted(rare)} ({len(withheld):,} rows) was "
            "withheld from training, and stands for them."
        )
    training, test = _split(target.index.to_numpy(), test_fraction, derive_seed(seed, 2))
    notes.insert(
        0, f"Each method was fitted on {len(training):,} rows and tested on {len(test):,}."
    )
    X_fit = take_rows(X, training)
    X_test = take_rows(X, test)

    evaluations: dict[str, Evaluation] = {}
    seconds = {}
    errors = {}
    for name, method in chosen.items():
        model = clone(estimator).set_params(
            method=method, random_state=seed, columns=data.inputs.columns or None
        )
        started = time.perf_counter()
        try:
            model.fit(X_fit, target.loc[training])
        except DemurError as error:
            errors[name] = error
            continue
        seconds[name] = time.perf_counter() - started
        if not strange and not evaluations:
            strange, note = _corrupted(model, X_test, derive_seed(seed, 3))
            notes.append(note)
        evaluations[name] = evaluate(
            model,
            X_test,
            target.loc[test],
            outliers=strange,
            false_alarm_rate=false_alarm_rate,
            coverage=coverage,
        )
    if not evaluations:
        raise next(iter(errors.values()))
    notes += [f"{name} could not be trained. {error}" for name, error in errors.items()]
    table = pd.DataFrame([dict(e) for e in evaluations.values()], list(evaluations))
    table = table.filter(SHOWN).assign(seconds=pd.Series(seconds)).reindex(list(chosen))
    return Comparison(table.rename_axis("method"), notes, evaluations)


def _check_outliers(inputs: Inputs, sets: Iterable[Any]) -> None:
    """Refuse, before any training, outliers that no model of these inputs could read."""
    if isinstance(inputs, TableInputs):
        with silenced():
            schema = learn_schema(inputs.table, np.arange(len(inputs.rows)))
            for outliers in sets:
                schema.read(outliers)


def _class_to_withhold(y: pd.Series) -> Any:
    """The rarest class with enough rows to measure by, if two such classes would be left."""
    counts = y.value_counts(sort=False).sort_values(kind="stable")
    enough = counts[counts >= MIN_WITHHELD_ROWS]
    return enough.index[0] if len(enough) >= 3 else None


def _named_methods(methods: Iterable[str | Method] | None) -> dict[str, Method]:
    given = [methods] if isinstance(methods, str | Method) else methods
    chosen = list(dict.fromkeys(map(resolve_method, METHODS if given is None else given)))
    if not chosen:
        raise InputError("There is nothing to compare: methods is empty.")
    names = [method.name for method in chosen]
    return {(m.name if names.count(m.name) == 1 else repr(m)): m for m in chosen}


def _split(rows: Positions, test_fraction: float, seed: int) -> tuple[Positions, Positions]:
    order = np.random.default_rng(seed).permutation(rows)
    test, training = np.split(order, [math.ceil(test_fraction * len(rows))])
    return np.sort(training), np.sort(test)


def _corrupted(model: EnsembleEstimator, X: Any, seed: int) -> tuple[dict[str, Any], str]:
    """Stand-ins for outliers, and the words for them."""
    if (corrupted := assessor_of(model).encoder.corrupted(X, seed)) is None:
        return {}, "No outliers were given, and one column leaves no combination to corrupt."
    broken, how_made = corrupted
    return {"corrupted": broken}, (
        f"No outliers were given, so {how_made}. ebde trains against similar corruptions, which "
        "favours it: real outliers are a fairer test."
    )
