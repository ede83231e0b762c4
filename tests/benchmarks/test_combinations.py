"""A small version of the simulation over all combinations."""

import numpy as np
import pandas as pd
import pytest

import demur
from benchmarks.combinations import (
    INPUTS,
    MODELS,
    STRUCTURES,
    WEIGHTINGS,
    broken_promises,
    estimator,
    measure,
    world,
)

pytestmark = pytest.mark.filterwarnings("ignore::demur.DemurWarning")


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize("structure", STRUCTURES)
def test_the_promises_hold_over_all_kinds_of_model(structure, weighting):
    runs = [
        measure(model, structure, weighting, seed, n_rows=1500, max_steps=20)
        for seed, model in enumerate([*MODELS, *2 * MODELS[2:4]])
    ]
    assert broken_promises(pd.DataFrame(runs)) == []


def test_the_simulation_finds_a_model_that_is_not_told_the_weights(monkeypatch):
    fit = demur.Guard.fit
    monkeypatch.setattr(demur.Guard, "fit", lambda guard, X, y, sample_weight: fit(guard, X, y))
    runs = [measure("guarded regressor", "rows", "weighted", seed, 1500) for seed in range(5)]
    assert any("by weight" in name for name in broken_promises(pd.DataFrame(runs)))


@pytest.mark.parametrize("model", MODELS)
def test_combinations_with_no_promise_are_refused(model):
    table = world("groups", 200, np.random.default_rng(0))
    unfitted = estimator(model, 0, 1)
    with pytest.raises(demur.InputError, match="groups or time, not both"):
        unfitted.fit(table[INPUTS], table.label, groups=table.group, time=table.time)
    if not model.endswith("classifier"):
        with pytest.raises(demur.InputError, match="per_class does not apply"):
            unfitted.fit(table[INPUTS], table.amount).assess(table[INPUTS], per_class=True)
