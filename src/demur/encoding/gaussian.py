"""A Gaussian fitted to encoded inputs, along their principal axes."""

from dataclasses import dataclass
from typing import Self

import torch
from sklearn.utils.extmath import randomized_svd
from torch import Generator, Tensor

from demur.microaggregation import MIN_ROWS
from demur.randomness import normal
from demur.saved import Saved

MANY_DIMENSIONS = 128
MAX_SHARE = 0.35
"""Of an axis's variance, from one row."""


def principal_axes(centred: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The leading axes [d, r] of rows [N, d], and the variances [r + 1] along each of them and,
    last, along each direction that they leave out."""
    n_rows, width = centred.shape
    if width <= 2 * count:
        variances, axes = torch.linalg.eigh(centred.T @ centred / n_rows)
        variances = variances.flip(0)[:count].clamp_min(0)
        axes = axes.flip(1)[:, :count]
    else:
        _, lengths, directions = randomized_svd(
            centred.numpy(), count, n_oversamples=count, random_state=0
        )
        variances = torch.tensor(lengths**2 / n_rows)
        axes = torch.tensor(directions.T)
    rest = (centred.square().sum() / n_rows - variances.sum()).clamp_min(0)
    rest = rest / max(width - len(variances), 1)
    return axes.contiguous(), torch.cat([variances, rest[None]])


def shared_axes(centred: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`principal_axes`, without the rows that would make an axis nearly by themselves.

    In many dimensions, such an axis is a picture of its row.
    """
    while True:
        axes, variances = principal_axes(centred, count)
        if centred.shape[1] < MANY_DIMENSIONS:
            return axes, variances
        squares = (centred @ axes).square()
        shares = squares / squares.sum(0).clamp_min(1e-9 * squares.sum() + 1e-30)
        is_shared = shares.amax(1) <= MAX_SHARE
        if is_shared.all():
            return axes, variances
        if is_shared.sum() < max(2 * count, MIN_ROWS):
            # Too few rows are left for so many axes.
            if count == 1:
                return torch.eye(centred.shape[1], 1).to(axes), centred.square().mean().repeat(2)
            count = 2 * count // 3
        else:
            centred = centred[is_shared]


def scatter_within(rows: Tensor, groups: Tensor, count: int, ridge: float) -> tuple[Tensor, Tensor]:
    """`shared_axes` of how rows differ from their group's mean.

    `ridge` is the share of the mean variance that is added to every direction's.
    """
    sums = rows.new_zeros(int(groups.max()) + 1, rows.shape[1]).index_add_(0, groups, rows)
    centred = rows - sums[groups] / groups.bincount()[groups, None]
    axes, variances = shared_axes(centred, count)
    # The second term covers groups whose rows are all the same.
    floor = ridge * centred.square().mean() + 1e-6 * rows.var(0, correction=0).mean() + 1e-12
    return axes, variances + floor


RIDGE = 1e-3


@dataclass(frozen=True)
class GaussianFit(Saved):
    keys = "centre axes variances"
    centre: Tensor
    axes: Tensor
    variances: Tensor

    @classmethod
    def fit(cls, rows: Tensor, n_axes: int) -> Self:
        one_group = torch.zeros(len(rows), dtype=torch.long)
        return cls(rows.mean(0), *scatter_within(rows, one_group, n_axes, RIDGE))

    def mahalanobis(self, rows: Tensor) -> Tensor:
        centred = rows.double() - self.centre
        along = centred @ self.axes
        beside = (centred - along @ self.axes.T).square().sum(1, keepdim=True)
        return (torch.cat([along.square(), beside], 1) / self.variances).sum(1).sqrt()

    def draw(self, count: int, generator: Generator) -> Tensor:
        spreads = self.variances[:-1].sqrt()
        return self.centre + (normal(generator, count, len(spreads)) * spreads) @ self.axes.T
