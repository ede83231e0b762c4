"""The members' disagreement as a function of the input."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from demur.ensemble import Ensemble
from demur.ensemble.mlp import BatchedMLP
from demur.likelihood import Likelihood


def input_gradient(ensemble: Ensemble, of_outputs: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """∂/∂x of a function of the outputs, by autograd, whatever the caller's gradient mode."""
    with torch.inference_mode(False), torch.enable_grad(), ensemble.evaluating():
        leaf = x.detach().clone().requires_grad_()
        return torch.autograd.grad(of_outputs(ensemble(leaf)).sum(), leaf)[0]


@dataclass(frozen=True)
class Energy:
    """E(x) / T, where E is the EPDS under some divergence, or the EVS."""

    ensemble: Ensemble
    likelihood: Likelihood
    kind: str = "epds"
    divergence: str = "kl"
    temperature: float = 1.0

    @property
    def has_closed_gradient(self) -> bool:
        is_mlp = isinstance(self.ensemble.bodies, BatchedMLP)
        return is_mlp and (self.kind, self.divergence) == ("epds", "kl")

    def of_outputs(self, outputs: Tensor) -> Tensor:
        """[M, B, O] -> [B]."""
        if self.kind == "evs":
            return self.likelihood.evs(outputs) / self.temperature
        return self.likelihood.epds(outputs, self.divergence) / self.temperature

    def gradient(self, x: Tensor) -> Tensor:
        """The gradient of each row's energy at `x` [B, ...]. The weights get none."""
        bodies, head = self.ensemble.bodies, self.ensemble.head
        if not (self.has_closed_gradient and isinstance(bodies, BatchedMLP)):
            return input_gradient(self.ensemble, self.of_outputs, x)
        with torch.no_grad():
            features, pull_back = bodies.forward_by_hand(x)
            by_output = self.likelihood.epds_gradient(head.forward(features)) / self.temperature
            return pull_back(by_output @ head.weight.mT)
