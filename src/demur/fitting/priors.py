"""Training members with random priors, which give `ebde` its energy where a target cannot."""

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

PRIOR_LOSS = DeepEnsemble()
"""They learn from the data alone. Negatives teach them one kind of outlier, at a cost to all
others."""
N_MEMBERS = 2
"""Each has many outputs, and so two do as well as more."""
MIN_STEPS = 400
MIN_STEPS_BESIDE_A_TARGET = 200


def prior_plan(n_rows: int, min_steps: int = MIN_STEPS) -> Plan:
    recipe = Recipe(
        max_steps=int(
            np.clip(25 * round(0.3 * n_rows**0.5 * min_steps / MIN_STEPS), min_steps, 5000)
        ),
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


def train_priors(x: Tensor, options: Options) -> tuple[PriorMLP, Ensemble]:
    """On vectors [N, D]. It is soon done, so it runs on the CPU and has no checkpoint."""
    plan = prior_plan(len(x), MIN_STEPS_BESIDE_A_TARGET)
    network = PriorMLP().adapted(x)
    seed = derive_seed(options.seed, 6)
    ensemble = Ensemble(network, x.shape[1:], network.n_outputs, plan.n_members, seed=seed)
    data = training.Dataset(x, torch.zeros(len(x)))
    likelihood = Spherical(network.n_outputs)
    space = TableSpace.around(x)
    Trainer(ensemble, likelihood, PRIOR_LOSS, plan.recipe, space, data, seed=seed).run()
    return network, ensemble
