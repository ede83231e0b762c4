"""The predictions that weights are judged by: on validation rows, or on the members' folds."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from demur.encoding.space import Subset, index_chunks
from demur.ensemble import Ensemble
from demur.errors import InputError
from demur.likelihood import Likelihood
from demur.randomness import draw_by_weight
from demur.training.batches import Dataset

MAX_FOLD_ROWS = 2000
"""Over all pairs. More would make a check cost more than the steps before it."""


@torch.no_grad()
def outputs_on(ensemble: Ensemble, rows: Dataset, batch_size: int) -> Tensor:
    """[M, N, O], on the CPU."""
    shape = (ensemble.n_members, len(rows.y), ensemble.head.weight.shape[2])
    outputs = torch.empty(shape, dtype=ensemble.head.weight.dtype)
    with ensemble.evaluating():
        for index in index_chunks(len(rows.y), batch_size):
            outputs[:, index] = ensemble(rows.x[index].to(ensemble.device)).to(outputs)
    return outputs


class HeldOutOutputs(NamedTuple):
    outputs: Tensor
    """[M', N, O], each from a member that never trained on that row."""
    temperature: float
    rows: Tensor | None
    """Which training rows they are, if they are."""


@dataclass(frozen=True)
class Validation:
    """Rows that no member trains on."""

    rows: Dataset

    def learners(self, index: Tensor) -> Tensor | None:
        """Which members may train on the training rows at `index`: [M, B], or None for all."""
        return None

    def unseen(self, outputs: Tensor) -> Tensor:
        """Of the `outputs` [M, N, O] on these rows, those of members that never trained on them."""
        return outputs

    def temperature(self, likelihood: Likelihood, unseen: Tensor) -> float:
        return likelihood.fit_temperature(unseen, self.rows.y)

    def held_out_outputs(self, likelihood: Likelihood, unseen: Tensor) -> HeldOutOutputs:
        return HeldOutOutputs(unseen, self.temperature(likelihood, unseen), None)


@dataclass(frozen=True)
class Folds(Validation):
    """Training row r is in the fold r mod `n_folds`, and members 2f and 2f + 1 leave out fold f.

    So every row trains most members, and many more rows validate than could be set aside. A fold
    has two members because one alone overfits sooner than an ensemble does, and would stop it.
    """

    index: Tensor
    """Where `rows` are among the training rows."""
    n_folds: int
    n_members: int

    @classmethod
    def of(cls, data: Dataset, weights: Tensor | None, n_folds: int, n_members: int) -> "Folds":
        if n_members < 2:
            raise InputError("Folds take at least 2 members.")
        index = torch.arange(len(data.y))
        index = index[index % n_folds < n_members // 2][:MAX_FOLD_ROWS]
        if weights is not None and weights[index].any():
            index = index[draw_by_weight(weights[index], 0.5)]
        x = data.x[index] if isinstance(data.x, Tensor) else Subset(data.x, index)
        return cls(Dataset(x, data.y[index]), index, n_folds, n_members)

    def learners(self, index: Tensor) -> Tensor:
        return index % self.n_folds != torch.arange(self.n_members)[:, None] // 2

    def unseen(self, outputs: Tensor) -> Tensor:
        pairs = 2 * (self.index % self.n_folds) + torch.arange(2)[:, None]
        return outputs[pairs, torch.arange(len(self.index))]

    def temperature(self, likelihood: Likelihood, unseen: Tensor) -> float:
        """The more members, the less overconfident their mixture. The logarithm of its temperature
        is taken to be linear in 1/M, and followed from one member through a pair to all."""
        of_pair = likelihood.fit_temperature(unseen, self.rows.y)
        first, second = (likelihood.fit_temperature(one, self.rows.y) for one in unseen.split(1))
        return of_pair * (of_pair / (first * second) ** 0.5) ** (1 - 2 / self.n_members)

    def held_out_outputs(self, likelihood: Likelihood, unseen: Tensor) -> HeldOutOutputs:
        return HeldOutOutputs(unseen, self.temperature(likelihood, unseen), self.index)
