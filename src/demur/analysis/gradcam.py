"""Where in an image the members look, and where their disagreement comes from.

With A the activations [C, h, w] of a member's last convolutional layer and z one of its outputs,

    map = ReLU(Σ_c A_c ⊙ ∂z/∂A_c)

Under global average pooling the gradient is the same at every place, and this is the Grad-CAM of
Selvaraju et al. (2017). Before a dense layer, averaging the gradient as they do would mark places
that the member ignores, so it is not averaged.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from demur.ensemble import Ensemble
from demur.ensemble.modules import ModuleBodies
from demur.likelihood import Likelihood

Trace = Callable[[Tensor], tuple[Tensor, list[Tensor]]]
"""From images [B, ...] to outputs [M, B, O], and each member's activations [B, C, h, w]."""


class Maps(NamedTuple):
    """`members` [M, B, h, w] is the evidence for an output, and `disagreement` is [B, h, w]."""

    members: Tensor
    disagreement: Tensor


@contextmanager
def _last_activations(members: nn.ModuleList) -> Iterator[dict[int, Tensor]]:
    """Records, by member, the last output of any of its layers that is still a picture."""
    seen: dict[int, Tensor] = {}
    thread = threading.get_ident()  # other threads' passes meet the same hooks

    def watch(member: int) -> Callable[..., None]:
        def record(layer: nn.Module, inputs: object, output: object) -> None:
            if threading.get_ident() != thread:
                return
            if isinstance(output, Tensor) and output.ndim == 4 and output[0, 0].numel() > 1:
                seen[member] = output

        return record

    with ExitStack() as hooks:
        for number, member in enumerate(members):
            for layer in member.modules():
                hooks.enter_context(layer.register_forward_hook(watch(number)))
        yield seen


def trace_members(ensemble: Ensemble) -> Trace:
    """A member without convolutions gives its input, so its map is input times gradient."""

    def trace(x: Tensor) -> tuple[Tensor, list[Tensor]]:
        bodies = ensemble.bodies
        x = x.to(ensemble.head.weight)
        # Measured from black, so that an empty background is evidence of nothing.
        light = (x + 1).expand(ensemble.n_members, *x.shape).unbind()
        members = bodies.members if isinstance(bodies, ModuleBodies) else nn.ModuleList()
        with _last_activations(members) as seen:
            outputs = ensemble(torch.stack(light) - 1, per_member=True)
        return outputs, [seen.get(member, pixels) for member, pixels in enumerate(light)]

    return trace


def grad_cam(
    ensemble: Ensemble,
    likelihood: Likelihood,
    x: Tensor,
    chosen: Tensor,
    trace: Trace | None = None,
) -> Maps:
    """Maps for the images `x` [B, C, H, W] and the output numbers `chosen`, [B] or [M, B].

    The map of disagreement explains the EPDS in the same way. This works in any gradient mode, and
    the maps are on the CPU.
    """
    trace = trace or trace_members(ensemble)
    with torch.inference_mode(False), torch.enable_grad(), ensemble.evaluating():
        outputs, activations = trace(x.detach().to(ensemble.device).clone().requires_grad_())

        def evidence(value: Tensor, layers: list[Tensor]) -> Tensor:
            gradients = torch.autograd.grad(value, layers, retain_graph=True)
            return torch.stack([(a * g).sum(1) for a, g in zip(layers, gradients, strict=True)])

        index = chosen.to(outputs.device).expand(outputs.shape[:2]).clone()
        picked = outputs.gather(2, index[..., None]).sum((1, 2))
        members = torch.cat([evidence(z, [a]) for z, a in zip(picked, activations, strict=True)])
        distinct = list({id(layer): layer for layer in activations}.values())
        disagreement = evidence(likelihood.epds(outputs.double()).sum(), distinct).sum(0)
    return Maps(members.detach().relu().cpu(), disagreement.detach().relu().cpu())


def map_similarity(maps: Tensor) -> Tensor:
    """The cosines between the members' maps [M, B, h, w], for every pair and image: [n].

    Maps that are zero everywhere have no direction, and are left out.
    """
    flat = maps.flatten(2).double()
    lengths = torch.linalg.vector_norm(flat, dim=2)
    first, second = torch.triu_indices(len(maps), len(maps), 1)
    scale = lengths[first] * lengths[second]
    return ((flat[first] * flat[second]).sum(2) / scale)[scale > 0]
