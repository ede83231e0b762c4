"""Training members with random priors, which give `ebde` its energy where a target cannot."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from demur import training
from demur.encoding.table.space import TableSpace
from demur.ensemble.ensemble import Ensemble
from demur.ensemble.priors import PriorMLP
from demur.fitting.options import Options
from demur.likelihood.spherical import Spherical
from demur.method.deep_ensemble import DeepEnsemble
from demur.method.plan import Plan, Recipe
from demur.randomness import derive_seed
from demur.training.loop import Trainer
from demur.trust.signals.priors import prior_inputs

PRIOR_LOSS = DeepEnsemble()
"""They learn from the data alone. Negatives teach them one kind of outlier, at a cost to all
others."""
N_MEMBERS = 2
"""Each has many outputs, and so two do as well as more."""
MIN_STEPS = 400
MAX_STEPS = 5000
EFFORT_BESIDE_A_TARGET = 0.5
FEATURE_VARIANCE = 2.0
"""The features' total variance, over the points'. More finds novel classes, less wrong cells."""


def prior_plan(n_rows: int, effort: float = 1.0) -> Plan:
    n_steps = np.clip(25 * round(0.3 * n_rows**0.5), MIN_STEPS, MAX_STEPS)
    recipe = Recipe(
        max_steps=int(effort * n_steps),
        learning_rate=1e-2,
        betas=(0.9, 0.99),
        weight_decay=0.3 * min(1, 5000 / n_rows),
        schedule="cosine",
        warmup=0.03,
        clip=10.0,
        n_checks=4,
        keep="last",
    )
    return Plan(PriorMLP(), N_MEMBERS, recipe)


def train_priors(
    points: Tensor, features: Tensor, options: Options
) -> tuple[PriorMLP, Ensemble, float]:
    """The network, its members, and the weight of the features beside the points.

    It is soon done, so it runs on the CPU and has no checkpoint.
    """
    variances = [float(part.var(0, correction=0).sum()) + 1e-9 for part in (points, features)]
    weight = (FEATURE_VARIANCE * variances[0] / variances[1]) ** 0.5
    x = prior_inputs(points, features, weight)
    plan = prior_plan(len(x), EFFORT_BESIDE_A_TARGET)
    network = PriorMLP().adapted(x)
    n_steps = min(plan.recipe.max_steps, options.max_steps or MAX_STEPS)
    recipe = replace(plan.recipe, max_steps=n_steps)
    seed = derive_seed(options.seed, 6)
    ensemble = Ensemble(network, x.shape[1:], network.n_outputs, plan.n_members, seed=seed)
    data = training.Dataset(x, torch.zeros(len(x)))
    likelihood = Spherical(network.n_outputs)
    space = TableSpace.around(x)
    Trainer(ensemble, likelihood, PRIOR_LOSS, recipe, space, data, seed=seed).run()
    return network, ensemble, weight
