"""The members' disagreement as a function of the input."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor

from demur.ensemble import Ensemble
from demur.ensemble.mlp import BatchedMLP, Scratch
from demur.likelihood import Likelihood


def input_gradient(ensemble: Ensemble, of_outputs: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """∂/∂x of a function of the outputs, by autograd, whatever the caller's gradient mode."""
    with torch.inference_mode(False), torch.enable_grad(), ensemble.evaluating():
        leaf = x.detach().clone().requires_grad_()
        return torch.autograd.grad(of_outputs(ensemble(leaf)).sum(), leaf)[0]


@dataclass(frozen=True)
class Energy:
    """E(x) / T, where E is the EPDS under some divergence, or the EVS.

    Examples:
        >>> import torch
        >>> import demur
        >>> from demur import nn
        >>> x = torch.randn(32, 4)
        >>> ensemble = nn.Ensemble(demur.MLP((16,)), (4,), n_outputs=2, n_members=5)
        >>> nn.Energy(ensemble, nn.Gaussian()).gradient(x).shape
        torch.Size([32, 4])
    """

    ensemble: Ensemble
    likelihood: Likelihood
    kind: str = "epds"
    divergence: str = "kl"
    temperature: float = 1.0
    _idle: dict[object, Scratch] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @property
    def has_closed_gradient(self) -> bool:
        bodies = self.ensemble.bodies
        is_mlp = isinstance(bodies, BatchedMLP) and bodies.conditioning is None
        return is_mlp and (self.kind, self.divergence) == ("epds", "kl")

    def of_outputs(self, outputs: Tensor) -> Tensor:
        """[M, B, O] -> [B]."""
        if self.kind == "evs":
            return self.likelihood.evs(outputs) / self.temperature
        return self.likelihood.epds(outputs, self.divergence) / self.temperature

    def gradient(self, x: Tensor) -> Tensor:
        """The gradient of each row's energy at `x` [B, ...]. The weights get none."""
        bodies = self.ensemble.bodies
        head = self.ensemble.head
        if not (self.has_closed_gradient and isinstance(bodies, BatchedMLP)):
            return input_gradient(self.ensemble, self.of_outputs, x)
        with torch.no_grad(), self._scratch(x) as scratch:
            features, pull_back = bodies.forward_by_hand(x, scratch)
            # With few outputs, BLAS is four times as fast on this layout of the weights.
            weight = head.weight.mT.contiguous().expand(len(features), -1, -1)
            outputs = torch.baddbmm(head.bias, features, weight.mT)
            by_output = self.likelihood.epds_gradient(outputs) / self.temperature
            return pull_back(torch.bmm(by_output, weight, out=scratch[head]))

    @contextmanager
    def _scratch(self, x: Tensor) -> Iterator[Scratch]:
        """The last call's memory, if it fits: page faults on new memory cost a tenth of a step."""
        kind = (x.shape, x.dtype, x.device, torch.is_inference_mode_enabled())
        # Taken out while in use, so that another thread gets its own.
        scratch = self._idle.pop(kind, None) or defaultdict(x.new_empty(0).clone)
        yield scratch
        self._idle.clear()
        self._idle[kind] = scratch
