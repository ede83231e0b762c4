"""From a recipe to an optimiser and its learning rate."""

import math

import torch

from demur.ensemble import Ensemble
from demur.ensemble.base import BatchedLinear
from demur.ensemble.mlp import BatchedMLP
from demur.ensemble.modules import ConvolutionalBodies
from demur.method import Recipe
from demur.training.soap import SOAP

STRONG_WEIGHT = 0.05
"""An input whose weights have this root mean square is shrunk half as much as a faint one."""


def make_optimiser(ensemble: Ensemble, recipe: Recipe) -> torch.optim.Optimizer:
    weights = [parameter for parameter in ensemble.parameters() if parameter.requires_grad]
    rate = recipe.learning_rate
    decay = recipe.weight_decay
    if recipe.optimiser == "sgd":
        momentum = recipe.betas[0]
        return torch.optim.SGD(weights, rate, momentum, weight_decay=decay, nesterov=momentum > 0)
    if recipe.optimiser == "soap":
        matrices = [m.weight for m in ensemble.modules() if isinstance(m, BatchedLinear)]
        if isinstance(ensemble.bodies, ConvolutionalBodies):
            matrices += [weight for weight in ensemble.bodies.parameters() if weight.ndim > 1]
        return SOAP(weights, matrices, rate, recipe.betas, decay)
    return torch.optim.AdamW(weights, rate, recipe.betas, weight_decay=decay, fused=True)


def learning_rate(recipe: Recipe, step: int) -> float:
    done = step / recipe.max_steps
    n_drops = len([drop for drop in recipe.drops if done >= drop])
    rate = recipe.learning_rate * 0.1**n_drops
    if recipe.schedule == "cosine":
        rate *= (1 + math.cos(math.pi * done)) / 2
    if recipe.warmup:
        rate *= min(1.0, (step + 1) / (recipe.warmup * recipe.max_steps))
    return rate


@torch.no_grad()
def shrink_inputs(ensemble: Ensemble, amount: float) -> None:
    """A proximal step of a concave group lasso, with a group for each input of an MLP.

    A group spans the members, whose luck with a useless input differs and so averages out.
    """
    if amount and isinstance(ensemble.bodies, BatchedMLP):
        weight = ensemble.bodies.linears[0].weight
        size = weight.square().mean((0, 2), keepdim=True).sqrt().clamp_min(1e-12)
        conditioning = ensemble.bodies.conditioning
        amounts = amount if conditioning is None else amount * conditioning.rarities[:, None]
        weight.mul_((1 - amounts / (1 + size / STRONG_WEIGHT) / size).clamp_min(0))
