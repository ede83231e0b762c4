"""Members that output a mean and a variance for each of several targets."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from demur.errors import InputError
from demur.likelihood.base import Likelihood
from demur.likelihood.gaussian import VARIANCE_FLOOR, Gaussian
from demur.settings import check_count


class DiagonalGaussian(Likelihood):
    """A Gaussian in K dimensions, for targets [B, K]. Each target has a `Gaussian`'s two outputs.

    The targets are independent given the input, so log-likelihoods and divergences add up. `evs`
    and `entropy` are the sums over each target's own mixture.

    Examples:
        >>> import torch
        >>> from demur import nn
        >>> outputs = torch.zeros(5, 32, nn.DiagonalGaussian(3).n_outputs)
        >>> nn.DiagonalGaussian(3).nll(outputs, torch.randn(32, 3)).shape
        torch.Size([5, 32])
    """

    name = "diagonal-gaussian"

    def __init__(self, n_targets: int, variance_floor: float = VARIANCE_FLOOR) -> None:
        check_count("n_targets", n_targets)
        self.n_targets = n_targets
        self.n_outputs = 2 * n_targets
        self.each = Gaussian(variance_floor)
        self.variance_floor = self.each.variance_floor

    def by_target(self, outputs: Tensor) -> Tensor:
        """[..., 2K] -> [..., K, 2]."""
        return outputs.unflatten(-1, (self.n_targets, 2))

    def _summed(self, measure: Callable[[Tensor], Tensor], outputs: Tensor) -> Tensor:
        """`measure` maps one target's outputs [M, B, 2] to [B]."""
        return torch.stack([measure(own) for own in self.by_target(outputs).unbind(2)]).sum(0)

    def nll(self, outputs: Tensor, y: Tensor) -> Tensor:
        return self.each.nll(self.by_target(outputs), self._checked(y)).sum(-1)

    def _checked(self, y: Tensor) -> Tensor:
        if y.ndim < 2 or y.shape[-1] != self.n_targets:
            raise InputError(f"The targets must be [B, {self.n_targets}]; got {list(y.shape)}.")
        return y

    def balanced_nll(self, outputs: Tensor, y: Tensor) -> Tensor:
        """β-NLL over rows and targets alike, or the most precise target would take over."""
        flat = self.each.balanced_nll(
            self.by_target(outputs).flatten(1, 2), self._checked(y).flatten()
        )
        return flat.unflatten(1, (-1, self.n_targets)).sum(-1)

    def mixture_nll(self, outputs: Tensor, y: Tensor, temperature: float = 1.0) -> Tensor:
        means, variances = self.each.moments(self.by_target(outputs))
        members = torch.distributions.Normal(means, (temperature * variances).sqrt(), False)
        return math.log(len(outputs)) - members.log_prob(y).sum(-1).logsumexp(0)

    def validation_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        pairs = zip(self.by_target(outputs).unbind(2), y.unbind(1), strict=True)
        return torch.stack([self.each.validation_loss(*pair) for pair in pairs]).mean()

    def _mean_pairwise_kl(self, outputs: Tensor) -> Tensor:
        return self.each._mean_pairwise_kl(self.by_target(outputs)).sum(-1)

    def _bhattacharyya(self, first: Tensor, second: Tensor) -> Tensor:
        return self.each._bhattacharyya(self.by_target(first), self.by_target(second)).sum(-1)

    def epds_gradient(self, outputs: Tensor) -> Tensor:
        return self.each.epds_gradient(self.by_target(outputs)).flatten(-2)

    def evs(self, outputs: Tensor) -> Tensor:
        return self._summed(self.each.evs, outputs)

    def entropy(self, outputs: Tensor) -> Tensor:
        return self._summed(self.each.entropy, outputs)

    def uncertainty(self, outputs: Tensor, temperature: float = 1.0) -> tuple[Tensor, Tensor]:
        """For each target: [B, K] each."""
        return self.each.uncertainty(self.by_target(outputs), temperature)

    def summary(self, outputs: Tensor, temperature: float = 1.0) -> tuple[Tensor, Tensor, Tensor]:
        return self.each.summary(self.by_target(outputs), temperature)

    def function_values(self, outputs: Tensor, space: str) -> Tensor:
        return self.each.function_values(self.by_target(outputs), space)
