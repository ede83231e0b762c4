"""Members that predict a count."""

import math

import torch
from torch import Tensor
from torch.nn.functional import softplus

from demur.likelihood.gaussian import Gaussian

KNEE = 3.0
"""So many spreads above the usual count, the link turns from exponential to linear."""
LEAST_RATE = 1e-8
DISPERSION_WEIGHT = 0.05
"""Squared errors are noisy, and must not disturb the features that the mean needs."""


class Poisson(Gaussian):
    """A quasi-Poisson model, for standardised counts in which `zero` stands for none.

    The mean has a log link, so causes multiply, and no mean is negative. The variance is a
    multiple of the mean. All but the training loss treats the result as a Gaussian.
    """

    name = "counts"

    def __init__(self, zero: float, variance_floor: float) -> None:
        super().__init__(variance_floor)
        self.zero = zero
        # An exponential without end would give absurd means just beyond the data.
        self._knee = KNEE - zero
        self._offset = math.log(math.expm1(-zero / self._knee))

    def _rate(self, outputs: Tensor) -> Tensor:
        """The mean's height above `zero`. An output of 0 gives the training rows' mean."""
        return self._knee * softplus(outputs[..., 0] + self._offset) + LEAST_RATE

    def means(self, outputs: Tensor) -> Tensor:
        return self._rate(outputs) + self.zero

    def moments(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        rate = self._rate(outputs)
        return rate + self.zero, self._variance(rate, outputs)

    def _variance(self, rate: Tensor, outputs: Tensor) -> Tensor:
        return softplus(outputs[..., 1]) * rate / -self.zero + self.variance_floor

    def balanced_nll(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Poisson's loss for the mean, and a like one for the variance, given the squared error."""
        rate = self._rate(outputs)
        counts = (y - self.zero).clamp_min(0)
        variance = self._variance(rate.detach(), outputs)
        # A Gaussian's loss would be ruled by the few counts whose mean is tiny.
        of_variance = variance - (counts - rate.detach()).square() * variance.log()
        return rate - counts * rate.log() + DISPERSION_WEIGHT * of_variance

    def _pull_back(self, outputs: Tensor, by_mean: Tensor, by_variance: Tensor) -> Tensor:
        by_rate = by_mean + by_variance * softplus(outputs[..., 1]) / -self.zero
        first = by_rate * self._knee * (outputs[..., 0] + self._offset).sigmoid()
        second = by_variance * self._rate(outputs) / -self.zero * outputs[..., 1].sigmoid()
        return torch.stack([first, second], -1)

    def validation_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Half the logarithm of the mean prediction's Poisson deviance, like that of an RMSE."""
        rate = self._rate(outputs).mean(0)
        counts = (y - self.zero).clamp_min(0)
        deviance = torch.xlogy(counts, counts / rate) - counts + rate
        return deviance.mean().add(1e-30).log() / 2

    def fit_temperature(self, outputs: Tensor, y: Tensor) -> float:
        """The squared errors over the variances. A density would gain by a spike at zero."""
        mean, variance = self.moments(outputs)
        return float((mean.mean(0) - y).square().sum() / variance.mean(0).sum())
