"""A whole Langevin chain on small ReLU MLPs in one compiled call.

At the thesis's UCI size a step is a few dozen tiny products, and PyTorch spends longer dispatching
them than computing. Activations here are [member, unit, row], so inner loops run along the rows.
"""

import math
from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Generator, Tensor

from demur.ensemble.mlp import LEAK, BatchedMLP
from demur.inputs.space import InputSpace
from demur.likelihood import Gaussian
from demur.likelihood.gaussian import VARIANCE_FLOOR
from demur.method.sampling.energy import Energy
from demur.method.sampling.langevin import Langevin
from demur.randomness import normal

Array = Any
# NaN and infinity must survive, so that the training loop sees a divergence.
_compile = njit(cache=True, fastmath={"contract", "reassoc", "arcp", "nsz"}, error_model="numpy")


def run_compiled(
    energy: Energy, langevin: Langevin, x: Tensor, space: InputSpace, generator: Generator
) -> Tensor:
    bodies = energy.ensemble.bodies
    assert isinstance(bodies, BatchedMLP)
    layers = [*bodies.linears, energy.ensemble.head]
    # Drawn step by step, as `Langevin.run` draws it, so that both routes walk the same chain.
    noise = torch.stack([normal(generator, *x.shape) for _ in range(langevin.n_steps)])
    position = x.flatten(1).T.clone(memory_format=torch.contiguous_format)
    # Lists of arrays would cost more to pass than a step does, hence flat arrays and widths.
    _chain(
        np.concatenate([layer.weight.detach().numpy().ravel() for layer in layers]),
        np.concatenate([layer.bias.detach().numpy().ravel() for layer in layers]),
        np.array([len(position), *(layer.weight.shape[2] for layer in layers)]),
        energy.ensemble.n_members,
        np.float32(LEAK if bodies.activation == "leaky-relu" else 0),
        isinstance(energy.likelihood, Gaussian),
        position.numpy(),
        (langevin.noise * noise).flatten(2).numpy(),
        space.restrict(torch.ones(x.shape[1:])).flatten().numpy(),
        float(langevin.step_size),
        math.inf if langevin.clip is None else float(langevin.clip),
        float(energy.temperature),
    )
    return position.T.contiguous().view(x.shape)


@_compile
def _chain(
    flat_weights: Array,
    flat_biases: Array,
    widths: Array,
    n_members: int,
    leak: Any,
    gaussian: bool,
    x: Array,
    noise: Array,
    movable: Array,
    step_size: float,
    clip: float,
    temperature: float,
) -> None:
    n_inputs, n_rows = x.shape
    n_layers = len(widths) - 1
    weights, transposed, biases = [], [], []
    activations, gradients = [], []
    used_weights = used_biases = 0
    for layer in range(n_layers):
        fan_in, fan_out = widths[layer], widths[layer + 1]
        size = n_members * fan_in * fan_out
        weight = flat_weights[used_weights : used_weights + size].reshape(-1, fan_in, fan_out)
        weights.append(weight)
        transposed.append(np.ascontiguousarray(weight.transpose(0, 2, 1)))
        # A copy of the bias for every row makes `_activate` one long loop, which vectorises.
        bias = flat_biases[used_biases : used_biases + n_members * fan_out]
        biases.append(np.repeat(bias, n_rows).reshape(n_members, -1))
        used_weights, used_biases = used_weights + size, used_biases + n_members * fan_out
        activations.append(np.empty((n_members, fan_out, n_rows), np.float32))
        gradients.append(np.empty((fan_in, n_rows), np.float32))
    by_output = np.empty_like(activations[-1])
    total = np.empty_like(x)

    for step in range(len(noise)):
        for member in range(n_members):
            below = x
            for layer in range(n_layers):
                above = activations[layer][member]
                np.dot(transposed[layer][member], below, above)
                slope = leak if layer < n_layers - 1 else np.float32(1)
                _activate(above.ravel(), biases[layer][member], slope)
                below = above
        if gaussian:
            _gaussian_gradient(activations[-1], by_output)
        else:
            _categorical_gradient(activations[-1], by_output)
        total.fill(0)
        for member in range(n_members):
            above = by_output[member]
            for layer in range(n_layers - 1, -1, -1):
                np.dot(weights[layer][member], above, gradients[layer])
                above = gradients[layer]
                if layer:
                    _pull_through(above.ravel(), activations[layer - 1][member].ravel(), leak)
            _add(total.ravel(), above.ravel())
        for unit in range(n_inputs):
            if movable[unit]:
                for row in range(n_rows):
                    pull = np.minimum(np.maximum(total[unit, row] / temperature, -clip), clip)
                    x[unit, row] += noise[step, row, unit] - step_size * pull


@_compile
def _activate(sums: Array, bias: Array, leak: Any) -> None:
    for i in range(len(sums)):
        value = sums[i] + bias[i]
        sums[i] = value if value > 0 else value * leak


@_compile
def _add(total: Array, part: Array) -> None:
    for i in range(len(total)):
        total[i] += part[i]


@_compile
def _pull_through(gradient: Array, activation: Array, leak: Any) -> None:
    for i in range(len(gradient)):
        gradient[i] *= np.float32(1) if activation[i] > 0 else leak


@_compile
def _gaussian_gradient(outputs: Array, result: Array) -> None:
    """`Gaussian.epds_gradient` on [M, 2, B]."""
    n_members, _, n_rows = outputs.shape
    gap, precision, sigmoid = np.empty(n_members), np.empty(n_members), np.empty(n_members)
    for row in range(n_rows):
        centre = outputs[:, 0, row].sum() / n_members
        spread = mean_precision = mean_weighted = 0.0
        for i in range(n_members):
            raw = outputs[i, 1, row]
            small = math.exp(-abs(raw))
            variance = max(raw, 0.0) + math.log1p(small) + VARIANCE_FLOOR
            sigmoid[i] = (1.0 if raw > 0 else small) / (1 + small)
            gap[i], precision[i] = outputs[i, 0, row] - centre, 1 / variance
            spread += (variance + gap[i] ** 2) / n_members
            mean_precision += precision[i] / n_members
            mean_weighted += gap[i] * precision[i] / n_members
        for i in range(n_members):
            by_mean = gap[i] * (mean_precision + precision[i]) - mean_weighted
            by_variance = (mean_precision - (spread + gap[i] ** 2) * precision[i] ** 2) / 2
            result[i, 0, row] = by_mean / (n_members - 1)
            result[i, 1, row] = by_variance * sigmoid[i] / (n_members - 1)


@_compile
def _categorical_gradient(outputs: Array, result: Array) -> None:
    """`Categorical.epds_gradient` on [M, K, B]."""
    n_members, n_classes, n_rows = outputs.shape
    probs, mean_probs, mean_logits = (
        np.empty((n_members, n_classes)),
        np.empty(n_classes),
        np.empty(n_classes),
    )
    for row in range(n_rows):
        mean_probs.fill(0)
        mean_logits.fill(0)
        for i in range(n_members):
            top = outputs[i, :, row].max()
            for k in range(n_classes):
                probs[i, k] = math.exp(outputs[i, k, row] - top)
            normaliser = probs[i].sum()
            for k in range(n_classes):
                probs[i, k] /= normaliser
                mean_probs[k] += probs[i, k] / n_members
                mean_logits[k] += outputs[i, k, row] / n_members
        for i in range(n_members):
            expected = 0.0
            for k in range(n_classes):
                expected += probs[i, k] * (outputs[i, k, row] - mean_logits[k])
            for k in range(n_classes):
                gap = outputs[i, k, row] - mean_logits[k] - expected
                result[i, k, row] = (probs[i, k] * (1 + gap) - mean_probs[k]) / (n_members - 1)
