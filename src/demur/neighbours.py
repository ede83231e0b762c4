"""Nearest stored rows."""

import torch
from torch import Tensor

_SPARE = 3
_BLOCK = 256
_GROUP = 16


def _largest(values: Tensor, count: int) -> Tensor:
    """Where the `count` largest of each row [B, N] are.

    `topk` is slow per element and `amax` fast, and the largest lie in the groups with the largest
    maxima, or among the few left over.
    """
    n_groups, n_values = values.shape[1] // _GROUP, values.shape[1]
    if n_groups < 4 * count:
        return values.topk(count, sorted=False).indices
    maxima = values[:, : _GROUP * n_groups].unflatten(1, (_GROUP, n_groups)).amax(1)
    groups = maxima.topk(count, sorted=False).indices
    members = (groups[:, :, None] + n_groups * torch.arange(_GROUP)).flatten(1)
    left_over = torch.arange(_GROUP * n_groups, n_values).expand(values.shape[0], -1)
    places = torch.cat([members, left_over], 1)
    return places.gather(1, values.gather(1, places).topk(count, sorted=False).indices)


def nearest(queries: Tensor, bank: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The distances (float64) and positions [B, k] of the rows of `bank` nearest to each query.

    A float32 product picks a few more candidates than are needed, and their distances are then
    taken exactly, so that a row's result does not depend on the rounding in its batch.
    """
    k, n_candidates = min(k, len(bank)), min(k + _SPARE, len(bank))
    half_norms = bank.square().sum(1) / 2
    distances, positions = [], []
    # An exported graph takes any number of rows, so it cannot hold a loop over them.
    for block in [queries] if torch.compiler.is_exporting() else queries.split(_BLOCK):
        closeness = torch.addmm(half_norms, block.float(), bank.T, beta=-1)
        candidates = _largest(closeness, n_candidates)
        exact = (bank[candidates].double() - block.double()[:, None]).square().sum(2).sqrt()
        best = exact.topk(k, largest=False)
        distances.append(best.values)
        positions.append(candidates.gather(1, best.indices))
    return torch.cat(distances), torch.cat(positions)
