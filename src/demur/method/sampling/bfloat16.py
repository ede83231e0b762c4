"""The energy's gradient with an MLP's products in bfloat16.

Those products are nearly all the work of a long chain on a large network. The chain's position and
the energy stay in float32, because a step is often smaller than bfloat16 can resolve.
"""

import copy
from collections import defaultdict

import torch
from torch import Tensor

from demur.ensemble.mlp import BatchedMLP, Scratch
from demur.method.sampling.energy import Energy
from demur.method.sampling.langevin import Gradient


def is_possible(energy: Energy) -> bool:
    bodies = energy.ensemble.bodies
    # Narrow bins would lose their edges to rounding.
    return energy.has_closed_gradient and bodies.expansion is None


def rounded_gradient(energy: Energy) -> Gradient:
    """Like `energy.gradient`, for the weights as they are now."""
    bodies = copy.deepcopy(energy.ensemble.bodies)
    head = energy.ensemble.head
    assert isinstance(bodies, BatchedMLP)
    bodies.to(torch.bfloat16)
    scratch: Scratch = defaultdict(head.weight.new_empty(0, dtype=torch.bfloat16).clone)

    @torch.no_grad()
    def gradient(x: Tensor) -> Tensor:
        features, pull_back = bodies.forward_by_hand(x.bfloat16(), scratch)
        by_output = energy.likelihood.epds_gradient(head(features.to(x.dtype))) / energy.temperature
        return pull_back((by_output @ head.weight.mT).bfloat16()).to(x.dtype)

    return gradient
