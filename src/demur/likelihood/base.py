"""What every likelihood offers. `outputs` is always [M, B, O]: members, rows, outputs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import ClassVar

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

DIVERGENCES = ("kl", "bhattacharyya", "hellinger")


class Likelihood(ABC):
    """What the members' outputs [M, B, O] mean.

    Examples:
        >>> import torch
        >>> from demur import nn
        >>> agreeing = torch.ones(5, 1, 2)
        >>> nn.Gaussian().epds(agreeing)
        tensor([0.])
    """

    name: ClassVar[str]
    n_outputs: int

    @abstractmethod
    def nll(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Each member's negative log-likelihood of `y` [B] or [M, B]: [M, B]."""

    def balanced_nll(self, outputs: Tensor, y: Tensor) -> Tensor:
        """A training loss [M, B] with the NLL's optimum that does not neglect hard rows."""
        return self.nll(outputs, y)

    def mixture_nll(self, outputs: Tensor, y: Tensor, temperature: float = 1.0) -> Tensor:
        """The negative log-likelihood of the members' mean prediction: [B]."""
        return math.log(len(outputs)) - (-self.nll(outputs, y)).logsumexp(0)

    @abstractmethod
    def validation_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        """A scalar that ranks checkpoints by their predictions, however overconfident."""

    def fit_temperature(self, outputs: Tensor, y: Tensor) -> float:
        """The temperature that gives the mixture its lowest NLL, shrunk a little towards 1."""

        nll_at = self._nll_by_temperature(outputs, y)

        def cost(log_temperature: float) -> float:
            nll = nll_at(math.exp(log_temperature)).sum()
            # Without the prior, a few rows with no error would send the temperature to zero.
            return float(nll) + 2 * log_temperature**2

        return math.exp(minimize_scalar(cost, bounds=(-5, 5), method="bounded").x)

    def _nll_by_temperature(self, outputs: Tensor, y: Tensor) -> Callable[[float], Tensor]:
        return partial(self.mixture_nll, outputs, y)

    def epds(self, outputs: Tensor, divergence: str = "kl") -> Tensor:
        """Ensemble pairwise divergence score, the mean over ordered pairs of members: [B]."""
        n_members = len(outputs)
        if n_members == 1:
            return 0 * outputs[0, :, 0]
        if divergence == "kl":
            return self._mean_pairwise_kl(outputs)
        first, second = torch.triu_indices(n_members, n_members, 1, device=outputs.device)
        distance = self._bhattacharyya(outputs[first], outputs[second])
        return (distance if divergence == "bhattacharyya" else -torch.expm1(-distance)).mean(0)

    @abstractmethod
    def _mean_pairwise_kl(self, outputs: Tensor) -> Tensor: ...

    @abstractmethod
    def _bhattacharyya(self, first: Tensor, second: Tensor) -> Tensor:
        """-ln ∫ √(pq): [..., O] twice -> [...]."""

    @abstractmethod
    def epds_gradient(self, outputs: Tensor) -> Tensor:
        """The derivative of each row's KL EPDS with respect to its outputs: [M, B, O]."""

    @abstractmethod
    def evs(self, outputs: Tensor) -> Tensor:
        """Ensemble variance score, the sum over members of KL(member ‖ mixture): [B]."""

    @abstractmethod
    def entropy(self, outputs: Tensor) -> Tensor:
        """The entropy of the mixture, in nats: [B]."""

    @abstractmethod
    def uncertainty(self, outputs: Tensor, temperature: float = 1.0) -> tuple[Tensor, Tensor]:
        """The aleatoric and the epistemic part: [B] each."""

    @abstractmethod
    def summary(self, outputs: Tensor, temperature: float = 1.0) -> tuple[Tensor, Tensor, Tensor]:
        """The mixture's prediction, and both parts of `uncertainty`."""

    @abstractmethod
    def function_values(self, outputs: Tensor, space: str) -> Tensor:
        """What function-space repulsion pushes apart: [M, B, ...]."""
