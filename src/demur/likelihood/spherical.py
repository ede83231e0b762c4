"""Members that output the mean of a Gaussian in several dimensions, whose variance is fixed."""

import math

import torch
from torch import Tensor

from demur.likelihood.base import Likelihood


class Spherical(Likelihood):
    """Every dimension has the same target. Its variance is the number of dimensions, so that the
    divergences are means over them, and not sums."""

    name = "spherical"

    def __init__(self, n_outputs: int) -> None:
        self.n_outputs = n_outputs

    def nll(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Less a constant."""
        return (outputs - y[..., None]).square().mean(-1) / 2

    def validation_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return self.nll(outputs, y).mean()

    def fit_temperature(self, outputs: Tensor, y: Tensor) -> float:
        return 1.0

    def _mean_pairwise_kl(self, outputs: Tensor) -> Tensor:
        return (outputs - outputs.mean(0)).square().mean(2).sum(0) / (outputs.shape[0] - 1)

    def _bhattacharyya(self, first: Tensor, second: Tensor) -> Tensor:
        return (first - second).square().mean(-1) / 8

    def epds_gradient(self, outputs: Tensor) -> Tensor:
        return 2 * (outputs - outputs.mean(0)) / (self.n_outputs * max(len(outputs) - 1, 1))

    def evs(self, outputs: Tensor) -> Tensor:
        """With one Gaussian at the members' mean in place of their mixture."""
        return (outputs - outputs.mean(0)).square().mean(2).sum(0) / 2

    def entropy(self, outputs: Tensor) -> Tensor:
        """For each dimension, that of a Gaussian with the mixture's variance."""
        return (2 * math.pi * math.e * torch.add(*self.uncertainty(outputs))).log() / 2

    def uncertainty(self, outputs: Tensor, temperature: float = 1.0) -> tuple[Tensor, Tensor]:
        epistemic = (outputs - outputs.mean(0)).square().mean((0, 2))
        return torch.full_like(epistemic, self.n_outputs), epistemic

    def summary(self, outputs: Tensor, temperature: float = 1.0) -> tuple[Tensor, Tensor, Tensor]:
        return outputs.mean((0, 2)), *self.uncertainty(outputs)

    def function_values(self, outputs: Tensor, space: str) -> Tensor:
        return outputs
