"""Trained MLPs, rearranged once so that they score quickly."""

import torch
from torch import Tensor

from demur.ensemble.mlp import ACTIVATIONS, BatchedMLP

_BLOCK = 256
"""So many rows' activations stay in one core's cache."""


class FoldedMLP:
    """`bodies` as they are now, without gradients: inputs [B, ...] -> features [M, B, H].

    The gains are folded into the first layer, which is one product for all members.
    """

    def __init__(self, bodies: BatchedMLP) -> None:
        self.inputs = bodies.inputs
        self.activate = ACTIVATIONS[bodies.activation].apply
        first, *later = bodies.linears
        self.n_members = len(first.weight)
        self.width = bodies.width
        factors = 1 if bodies.conditioning is None else bodies.conditioning.factors()
        self.weight = (first.weight * factors).transpose(0, 1).flatten(1)
        self.bias = first.bias.flatten()
        self.later = [(layer.bias, layer.weight) for layer in later]

    def __call__(self, x: Tensor) -> Tensor:
        # An exported graph takes any number of rows, so it cannot hold a loop over them.
        if torch.compiler.is_exporting() or len(x) <= (size := _BLOCK * torch.get_num_threads()):
            return self._features(x)
        features = x.new_empty(self.n_members, len(x), self.width)
        for rows, part in zip(x.split(size), features.split(size, 1), strict=True):
            part.copy_(self._features(rows))
        return features

    def _features(self, x: Tensor) -> Tensor:
        joined = self.activate(torch.addmm(self.bias, self.inputs(x.flatten(1)), self.weight))
        hidden = joined.unflatten(1, (self.n_members, -1)).transpose(0, 1)
        for bias, weight in self.later:
            hidden = self.activate(torch.baddbmm(bias, hidden, weight))
        return hidden
