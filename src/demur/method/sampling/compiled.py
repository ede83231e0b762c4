"""A whole Langevin chain on small ReLU MLPs in one compiled call.

At the thesis's UCI size a step is a few dozen tiny products, and PyTorch spends longer dispatching
them than computing.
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
from demur.method.sampling.small_product import TILE_ROWS, TILE_UNITS, dense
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
    widths = [x[0].numel(), *(layer.weight.shape[2] for layer in layers)]
    n_rows, stride = _round_up(len(x), TILE_ROWS), _round_up(max(widths), TILE_UNITS)
    stack = (len(layers), energy.ensemble.n_members)

    # Everything is padded with zeros to one row length. PyTorch's memory is aligned; NumPy's not.
    weights, transposed = torch.zeros(2, *stack, stride, stride).numpy()
    biases = torch.zeros(*stack, stride).numpy()
    for i, layer in enumerate(layers):
        weight = layer.weight.detach().numpy()
        weights[i, :, : widths[i], : widths[i + 1]] = weight
        transposed[i, :, : widths[i + 1], : widths[i]] = weight.transpose(0, 2, 1)
        biases[i, :, : widths[i + 1]] = layer.bias.detach().numpy()[:, 0]
    position = torch.zeros(n_rows, stride)
    position[: len(x), : widths[0]] = x.flatten(1)
    # Drawn step by step, as `Langevin.run` draws it, so that both routes walk the same chain.
    noise = torch.stack([normal(generator, *x.shape) for _ in range(langevin.n_steps)])
    _chain(
        weights,
        transposed,
        biases,
        np.array(widths),
        LEAK if bodies.activation == "leaky-relu" else 0.0,
        isinstance(energy.likelihood, Gaussian),
        position.numpy(),
        (langevin.noise * noise).flatten(2).numpy(),
        float(langevin.step_size),
        space.restrict(torch.ones(x.shape[1:])).flatten().numpy(),
        math.inf if langevin.clip is None else float(langevin.clip),
        float(energy.temperature),
    )
    return position[: len(x), : widths[0]].reshape(x.shape).contiguous()


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


@_compile
def _chain(
    weights: Array,
    transposed: Array,
    biases: Array,
    widths: Array,
    leak: float,
    gaussian: bool,
    x: Array,
    noise: Array,
    step_size: float,
    movable: Array,
    clip: float,
    temperature: float,
) -> None:
    n_layers, n_members, stride = biases.shape
    n_steps, n_rows, n_inputs = noise.shape
    activations = np.zeros((n_layers, n_members, len(x), stride), np.float32)
    gradients = np.zeros((n_layers, len(x), stride), np.float32)
    by_output = np.zeros((n_members, len(x), stride), np.float32)
    by_input = np.zeros((n_members, len(x), stride), np.float32)
    no_bias = np.zeros(stride, np.float32)

    for step in range(n_steps):
        for member in range(n_members):
            below = x
            for i in range(n_layers):
                above, slope = activations[i, member], leak if i < n_layers - 1 else 1.0
                weight, bias = weights[i, member], biases[i, member]
                dense(below, weight, bias, above, above, widths[i], widths[i + 1], slope)
                below = above
        if gaussian:
            _gaussian_gradient(activations[-1], by_output, n_rows)
        else:
            _categorical_gradient(activations[-1], by_output, n_rows, widths[-1])
        for member in range(n_members):
            above = by_output[member]
            for i in range(n_layers - 1, -1, -1):
                below = gradients[i] if i else by_input[member]
                gate, slope = (activations[i - 1, member], leak) if i else (below, 1.0)
                weight = transposed[i, member]
                dense(above, weight, no_bias, gate, below, widths[i + 1], widths[i], slope)
                above = below
        for row in range(n_rows):
            for unit in range(n_inputs):
                pull = 0.0
                for member in range(n_members):
                    pull += by_input[member, row, unit]
                pull = pull / temperature
                pull = clip if pull > clip else -clip if pull < -clip else pull
                x[row, unit] += movable[unit] * (noise[step, row, unit] - step_size * pull)


@_compile
def _gaussian_gradient(outputs: Array, result: Array, n_rows: int) -> None:
    """`Gaussian.epds_gradient` on padded arrays."""
    n_members = len(outputs)
    gap, precision, sigmoid = np.empty(n_members), np.empty(n_members), np.empty(n_members)
    for row in range(n_rows):
        centre = spread = mean_precision = mean_weighted = 0.0
        for i in range(n_members):
            centre += outputs[i, row, 0] / n_members
        for i in range(n_members):
            raw = outputs[i, row, 1]
            small = math.exp(-abs(raw))
            variance = max(raw, 0.0) + math.log1p(small) + VARIANCE_FLOOR
            sigmoid[i] = (1.0 if raw > 0 else small) / (1 + small)
            gap[i], precision[i] = outputs[i, row, 0] - centre, 1 / variance
            spread += (variance + gap[i] ** 2) / n_members
            mean_precision += precision[i] / n_members
            mean_weighted += gap[i] * precision[i] / n_members
        for i in range(n_members):
            by_mean = gap[i] * (mean_precision + precision[i]) - mean_weighted
            by_variance = (mean_precision - (spread + gap[i] ** 2) * precision[i] ** 2) / 2
            result[i, row, 0] = by_mean / (n_members - 1)
            result[i, row, 1] = by_variance * sigmoid[i] / (n_members - 1)


@_compile
def _categorical_gradient(outputs: Array, result: Array, n_rows: int, n_classes: int) -> None:
    """`Categorical.epds_gradient` on padded arrays."""
    n_members = len(outputs)
    probs = np.empty((n_members, n_classes))
    mean_probs, mean_logits = np.empty(n_classes), np.empty(n_classes)
    for row in range(n_rows):
        mean_probs.fill(0)
        mean_logits.fill(0)
        for i in range(n_members):
            top, normaliser = -np.inf, 0.0
            for k in range(n_classes):
                top = max(top, outputs[i, row, k])
            for k in range(n_classes):
                probs[i, k] = math.exp(outputs[i, row, k] - top)
                normaliser += probs[i, k]
            for k in range(n_classes):
                probs[i, k] /= normaliser
                mean_probs[k] += probs[i, k] / n_members
                mean_logits[k] += outputs[i, row, k] / n_members
        for i in range(n_members):
            expected = 0.0
            for k in range(n_classes):
                expected += probs[i, k] * (outputs[i, row, k] - mean_logits[k])
            for k in range(n_classes):
                gap = outputs[i, row, k] - mean_logits[k] - expected
                result[i, row, k] = (probs[i, k] * (1 + gap) - mean_probs[k]) / (n_members - 1)
