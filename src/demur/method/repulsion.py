"""The kernel repulsion of Wasserstein gradient descent (D'Angelo and Fortuin 2021).

Each member supplies one vector u_i. With sg stopping gradients,

    D_ij = ‖u_i − sg(u_j)‖²        R_i = ln Σ_j exp(−D_ij / sg(b_i))

and adding Σ_i R_i to a loss moves every u_i away from the others.
"""

import math

import torch
from torch import Tensor

from demur.method.base import Reduction

BANDWIDTHS = ("median", "squared-median")


def squared_distances(particles: Tensor) -> Tensor:
    """D: [M, P] -> [M, M], through the Gram matrix, so that memory stays O(MP)."""
    # Centring first keeps the subtraction below from cancelling.
    centred = particles - particles.detach().mean(0)
    norms = centred.square().sum(1)
    distances = norms[:, None] + norms.detach() - 2 * centred @ centred.detach().T
    diagonal = torch.eye(len(particles), dtype=torch.bool, device=particles.device)
    return distances.clamp_min(0).masked_fill(diagonal, 0)


def bandwidths(distances: Tensor, rule: str) -> Tensor:
    """b, shared or for each member. Medians count the zero diagonal and average two middles."""
    n_members = len(distances)
    if rule == "median":
        return distances.quantile(0.5) / math.log(n_members + 1) + 1e-12
    return distances.quantile(0.5, dim=1, keepdim=True).square() / math.log(n_members) + 1e-12


def repulsion(particles: Tensor, rule: str, reduction: Reduction | None = None) -> Tensor:
    """Σ_i R_i for `particles` [M, ...]. With a `reduction`, each process holds a part of them."""
    distances = squared_distances(particles.flatten(1))
    if reduction is not None:
        distances = reduction.total(distances)
    return (-distances / bandwidths(distances.detach(), rule)).logsumexp(1).sum()
