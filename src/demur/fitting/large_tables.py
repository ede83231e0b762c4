"""The plan for a large table, by whether its target has fine detail or is mostly noise."""

from dataclasses import replace

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from demur.ensemble.mlp import MLP
from demur.fitting.job import Job
from demur.method import Plan, Recipe

MANY_ROWS = 30_000
VERY_MANY_ROWS = 100_000
MAX_STEPS = 20_000
N_TRIED = 24_000
N_TESTED = 6000
MAX_TRIED_VALUES = 2**23
LEAVES = (8, 128)
NOTABLE_GAIN = 0.05


def for_many_rows(plan: Plan, job: Job) -> Plan:
    n_rows = len(job.training)
    network = plan.network
    if not isinstance(network, MLP) or not network.gains or job.options.network:
        return plan
    if n_rows < MANY_ROWS or job.data.series is not None:
        return plan
    # There are more validation rows than the members' folds would judge by.
    recipe = replace(plan.recipe, folds=0)
    if _has_detail(job):
        return _for_detail(network, recipe, n_rows)
    if n_rows >= VERY_MANY_ROWS:
        return _for_noise(network, recipe, n_rows)
    return replace(plan, recipe=recipe)


def _for_detail(network: MLP, recipe: Recipe, n_rows: int) -> Plan:
    """Fewer, larger members and a stronger optimiser. On a noisy target those would overfit."""
    width = int(np.clip(32 * round(n_rows**0.25 / 4.4), 96, 384))
    recipe = replace(
        recipe,
        max_steps=min(50 * round(0.07 * n_rows**0.5), MAX_STEPS),
        batch_size=512 if n_rows < VERY_MANY_ROWS else 1024,
        optimiser="soap",
        learning_rate=1.2e-2,
        warmup=0.05,
        masking=0.0,
        contrast_every=8,
    )
    n_members = 4 if n_rows < VERY_MANY_ROWS else 3
    return Plan(replace(network, hidden=(width,) * 3), n_members, recipe)


def _for_noise(network: MLP, recipe: Recipe, n_rows: int) -> Plan:
    """Large batches average the noise out of the gradient, and a small network cannot learn it."""
    recipe = replace(
        recipe,
        max_steps=min(50 * round(0.04 * n_rows**0.5), MAX_STEPS),
        batch_size=2048,
        sparsity=max(recipe.sparsity, 0.03),
        contrast_every=8,
    )
    return Plan(replace(network, hidden=(96, 96)), 6, recipe)


def _has_detail(job: Job) -> bool:
    """Whether large trees predict the target clearly better than small ones. That takes seconds."""
    n_tried = min(N_TRIED, MAX_TRIED_VALUES // job.encoded.encoder.space.shape[0])
    training = job.training.head(n_tried)
    tested = job.validation.head(N_TESTED)
    rows = training.joined(tested)
    x = job.for_training(training)[rows.index].numpy()
    coded = rows.encode_targets(job.target)
    # Of several classes the commonest, and of several numbers the first.
    if coded.is_floating_point():
        y = coded.reshape(len(coded), -1)[:, 0].numpy()
    else:
        y = (coded == coded.mode().values).numpy()
    errors = []
    for n_leaves in LEAVES:
        trees = HistGradientBoostingRegressor(
            learning_rate=0.2, max_iter=50, max_leaf_nodes=n_leaves, early_stopping=False
        )
        predicted = trees.fit(x[: len(training)], y[: len(training)]).predict(x[len(training) :])
        errors.append(np.square(predicted - y[len(training) :]).mean())
    return bool(errors[1] < (1 - NOTABLE_GAIN) * errors[0])
