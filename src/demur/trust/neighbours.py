"""Nearest stored rows."""

import torch
from torch import Tensor

N_NEIGHBOURS = 5
_SPARE = 3
_BLOCK = 256


def nearest(queries: Tensor, bank: Tensor, k: int = N_NEIGHBOURS) -> tuple[Tensor, Tensor]:
    """The distances (float64) and positions [B, k] of the rows of `bank` nearest to each query.

    A float32 product picks a few more candidates than are needed, and their distances are then
    taken exactly, so that a row's result does not depend on the rounding in its batch.
    """
    k, n_candidates = min(k, len(bank)), min(k + _SPARE, len(bank))
    half_norms = bank.square().sum(1) / 2
    distances, positions = [], []
    for block in queries.split(_BLOCK):
        closeness = torch.addmm(half_norms, block.float(), bank.T, beta=-1)
        candidates = closeness.topk(n_candidates, sorted=False).indices
        exact = (bank[candidates].double() - block.double()[:, None]).square().sum(2).sqrt()
        best = exact.topk(k, largest=False)
        distances.append(best.values)
        positions.append(candidates.gather(1, best.indices))
    return torch.cat(distances), torch.cat(positions)
