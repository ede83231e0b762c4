"""Members that output a mean and a variance."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from demur.likelihood.base import Likelihood
from demur.settings import check_choice, check_range

VARIANCE_FLOOR = 1e-6
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(64)


def _log_density(y: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    return -0.5 * ((y - mean).square() / variance + (2 * math.pi * variance).log())


class Gaussian(Likelihood):
    """Two outputs: the mean, and the variance before a softplus.

    Args:
        variance_floor: Added to every variance. Targets without noise drive the variances down to
            it, and the divergence between members grows as its inverse.

    Examples:
        >>> import torch
        >>> from demur import nn
        >>> outputs = torch.tensor([[[1.0, 0.0]], [[3.0, 0.0]]])  # two members, with means 1 and 3
        >>> aleatoric, epistemic = nn.Gaussian().uncertainty(outputs)
        >>> epistemic
        tensor([1.])
    """

    name = "gaussian"
    n_outputs = 2

    def __init__(self, variance_floor: float = VARIANCE_FLOOR) -> None:
        check_range("variance_floor", variance_floor, ends="()")
        self.variance_floor = float(variance_floor)

    def means(self, outputs: Tensor) -> Tensor:
        """Each member's: [M, B]."""
        return outputs[..., 0]

    def moments(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Each member's mean and variance: [M, B] each."""
        mean, raw_variance = outputs.unbind(-1)
        return mean, softplus(raw_variance) + self.variance_floor

    def nll(self, outputs: Tensor, y: Tensor) -> Tensor:
        return -_log_density(y, *self.moments(outputs))

    def balanced_nll(self, outputs: Tensor, y: Tensor) -> Tensor:
        """β-NLL (Seitzer et al. 2022), which keeps a large variance from excusing a poor mean."""
        mean, variance = self.moments(outputs)
        weights = variance.detach().sqrt()
        return -_log_density(y, mean, variance) * (weights / weights.mean(-1, keepdim=True))

    def mixture_nll(self, outputs: Tensor, y: Tensor, temperature: float = 1.0) -> Tensor:
        """The temperature multiplies every member's variance."""
        mean, variance = self.moments(outputs)
        return math.log(len(outputs)) - _log_density(y, mean, temperature * variance).logsumexp(0)

    def validation_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The logarithm of the mean prediction's RMSE."""
        return (self.means(outputs).mean(0) - y).square().mean().add(1e-30).log() / 2

    def _mean_pairwise_kl(self, outputs: Tensor) -> Tensor:
        # Σv·Σ1/v − M² is written as a covariance, which does not cancel when members agree.
        n_members = len(outputs)
        mean, variance = self.moments(outputs)
        precision = variance.reciprocal()
        squares = (mean - mean.mean(0)).square()
        of_variances = (variance - variance.mean(0)) * (precision.mean(0) - precision)
        of_means = squares * (precision + precision.mean(0))
        return (of_variances + of_means).sum(0) / (2 * (n_members - 1))

    def _bhattacharyya(self, first: Tensor, second: Tensor) -> Tensor:
        (mean_a, variance_a) = self.moments(first)
        (mean_b, variance_b) = self.moments(second)
        total = variance_a + variance_b
        of_variances = (total / 2).log() / 2 - (variance_a.log() + variance_b.log()) / 4
        return (mean_a - mean_b).square() / (4 * total) + of_variances

    def epds_gradient(self, outputs: Tensor) -> Tensor:
        mean, variance = self.moments(outputs)
        precision = variance.reciprocal()
        gaps = mean - mean.mean(0)
        mean_precision = precision.mean(0)
        weighted = gaps * precision
        squares = gaps.square()
        by_mean = gaps * mean_precision + weighted - weighted.mean(0)
        spread = (variance + squares).mean(0) + squares
        by_variance = (mean_precision - spread * precision.square()) / 2
        return self._pull_back(outputs, by_mean, by_variance) / max(len(outputs) - 1, 1)

    def _pull_back(self, outputs: Tensor, by_mean: Tensor, by_variance: Tensor) -> Tensor:
        """From gradients at the `moments` to that at the outputs."""
        return torch.stack([by_mean, by_variance * outputs[..., 1].sigmoid()], -1)

    def evs(self, outputs: Tensor) -> Tensor:
        """Each KL by Gauss-Hermite quadrature under its member."""
        mean, variance = (moment[..., None] for moment in self.moments(outputs))
        nodes = outputs.new_tensor(_NODES)
        weights = outputs.new_tensor(_WEIGHTS / _WEIGHTS.sum())
        total = outputs.new_zeros(outputs.shape[1])
        for member, points in enumerate(mean + variance.sqrt() * nodes):
            densities = _log_density(points, mean, variance)
            log_mixture = densities.logsumexp(0) - math.log(len(outputs))
            total = total + (densities[member] - log_mixture) @ weights
        return total

    def entropy(self, outputs: Tensor) -> Tensor:
        """That of a Gaussian with the mixture's variance. The mixture's own would stop growing
        once its members no longer overlap."""
        return (2 * math.pi * math.e * torch.add(*self.uncertainty(outputs))).log() / 2

    def uncertainty(self, outputs: Tensor, temperature: float = 1.0) -> tuple[Tensor, Tensor]:
        """The mean of the variances and the variance of the means, which sum to the mixture's."""
        mean, variance = self.moments(outputs)
        return temperature * variance.mean(0), (mean - mean.mean(0)).square().mean(0)

    def summary(self, outputs: Tensor, temperature: float = 1.0) -> tuple[Tensor, Tensor, Tensor]:
        return self.means(outputs).mean(0), *self.uncertainty(outputs, temperature)

    def function_values(self, outputs: Tensor, space: str) -> Tensor:
        check_choice("For regression, space", space, ("auto", "mean"))
        return self.means(outputs)
