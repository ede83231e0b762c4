"""SOAP (Vyas et al. 2024).

Adam, run in the eigenbases of the running GGᵀ and GᵀG of each member's weight gradient G. It pays
where a step's forward and backward pass cost much more than the rotations, as in a CNN.
"""

from typing import Any

import torch
from torch import Tensor, nn

MAX_SIDE = 512
"""A side longer than this is not rotated: its decomposition would cost more than it saves."""

GATHER_EVERY = 2
REFRESH_EVERY = 40


class SOAP(torch.optim.Optimizer):
    """`matrices` are rotated. All other `parameters` get plain Adam, and biases get no decay."""

    def __init__(
        self,
        parameters: list[nn.Parameter],
        matrices: list[nn.Parameter],
        lr: float,
        betas: tuple[float, float],
        weight_decay: float,
    ) -> None:
        super().__init__(parameters, {"lr": lr})
        self.betas = betas
        self.weight_decay = weight_decay
        self._rotated = {id(matrix) for matrix in matrices}

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for parameter in group["params"]:
            if parameter.grad is not None:
                self._update(parameter, parameter.grad, group["lr"])

    def _update(self, parameter: Tensor, gradient: Tensor, rate: float) -> None:
        state = self.state[parameter]
        is_rotated = id(parameter) in self._rotated
        if is_rotated and gradient.ndim != 3:
            # One member's convolution or linear layer, as a matrix from all its inputs.
            gradient = gradient.reshape(1, len(gradient), -1)
        if not state:
            _start(state, gradient, is_rotated)
        state["step"] += 1
        step = int(state["step"])
        (beta1, beta2) = self.betas
        if step % GATHER_EVERY == 0:
            _gather(state, gradient)
        # Early on the bases change quickly, so they are refreshed at every power of two.
        if step % REFRESH_EVERY == 0 or (3 < step < REFRESH_EVERY and step.bit_count() == 1):
            _refresh(state)
        rotated = _rotate(gradient, state)
        state["mean"].lerp_(rotated, 1 - beta1)
        state["square"].mul_(beta2).addcmul_(rotated, rotated, value=1 - beta2)
        direction = state["mean"] / state["square"].sqrt().add_(1e-8)
        if parameter.ndim > 1 and (parameter.ndim != 3 or parameter.shape[1] > 1):
            parameter.mul_(1 - min(rate * self.weight_decay, 1))
        correction = (1 - beta2**step) ** 0.5 / (1 - beta1**step)
        step_taken = _rotate(direction, state, back=True).reshape(parameter.shape)
        parameter.add_(step_taken, alpha=-rate * correction)


def _start(state: dict[str, Any], gradient: Tensor, is_rotated: bool) -> None:
    state["step"] = torch.zeros(())
    state["mean"] = torch.zeros_like(gradient)
    state["square"] = torch.zeros_like(gradient)
    if is_rotated:
        for side, size in zip(("left", "right"), gradient.shape[1:], strict=True):
            if size <= MAX_SIDE:
                state[f"{side}_basis"] = torch.eye(size).to(gradient).repeat(len(gradient), 1, 1)
                state[f"{side}_gram"] = torch.zeros_like(state[f"{side}_basis"])


def _rotate(matrix: Tensor, state: dict[str, Any], back: bool = False) -> Tensor:
    if (left := state.get("left_basis")) is not None:
        matrix = torch.bmm(left if back else left.mT, matrix)
    if (right := state.get("right_basis")) is not None:
        matrix = torch.bmm(matrix, right.mT if back else right)
    return matrix


def _gather(state: dict[str, Any], gradient: Tensor) -> None:
    if "left_gram" in state:
        state["left_gram"].baddbmm_(gradient, gradient.mT, beta=0.97, alpha=0.03)
    if "right_gram" in state:
        state["right_gram"].baddbmm_(gradient.mT, gradient, beta=0.97, alpha=0.03)


def _refresh(state: dict[str, Any]) -> None:
    """One step of subspace iteration on each side, with both moments carried into the new bases."""
    for side in ("left", "right"):
        if f"{side}_gram" not in state:
            continue
        gram = state[f"{side}_gram"]
        old = state[f"{side}_basis"]
        size = gram.diagonal(dim1=1, dim2=2).mean(1)[:, None, None].clamp_min(1e-30)
        # The small multiple of the identity keeps a rank-deficient basis from wandering.
        stretched = (gram / size) @ old + 1e-6 * old
        order = (old * stretched).sum(1, keepdim=True).argsort(dim=2, descending=True, stable=True)
        new = torch.linalg.qr(stretched.gather(2, order.expand_as(old))).Q.contiguous()
        change = new.mT @ old
        for name, carry in (("mean", change), ("square", change.square())):
            state[name] = carry @ state[name] if side == "left" else state[name] @ carry.mT
        state[f"{side}_basis"] = new
