"""A whole Langevin chain on small ReLU MLPs in one compiled call.

At the thesis's UCI size a step is a few dozen tiny products, and PyTorch spends longer dispatching
them than computing. BLAS in turn spends as long repacking such small operands as multiplying them,
so `_dense` keeps a tile of the result in vector registers instead.

All compiled code stays in this one file, because numba's cache does not notice changes in another.
"""

import math
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Generator, Tensor

from demur.encoding.space import InputSpace
from demur.ensemble.mlp import LEAK, BatchedMLP
from demur.likelihood import Gaussian
from demur.likelihood.gaussian import VARIANCE_FLOOR
from demur.method.sampling.energy import Energy
from demur.method.sampling.langevin import Langevin
from demur.randomness import normal

TILE_ROWS = 5
TILE_UNITS = 8

Array = Any


def _compile(function: Any) -> Any:
    # NaN and infinity must survive, so that the training loop sees a divergence.
    options: Any = {"fastmath": {"contract", "reassoc", "arcp", "nsz"}, "error_model": "numpy"}
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:  # no folder for the cache is writable
        return njit(**options)(function)


def run_compiled(
    energy: Energy, langevin: Langevin, x: Tensor, space: InputSpace, generator: Generator
) -> Tensor:
    bodies = energy.ensemble.bodies
    assert isinstance(bodies, BatchedMLP)
    layers = [*bodies.linears, energy.ensemble.head]
    widths = [x[0].numel(), *(layer.weight.shape[2] for layer in layers)]
    n_rows = _round_up(len(x), TILE_ROWS)
    stride = _round_up(max(widths), TILE_UNITS)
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
                above = activations[i, member]
                slope = leak if i < n_layers - 1 else 1.0
                weight = weights[i, member]
                bias = biases[i, member]
                _dense(below, weight, bias, above, above, widths[i], widths[i + 1], slope)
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
                _dense(above, weight, no_bias, gate, below, widths[i + 1], widths[i], slope)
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
    gap = np.empty(n_members)
    precision = np.empty(n_members)
    sigmoid = np.empty(n_members)
    for row in range(n_rows):
        centre = spread = mean_precision = mean_weighted = 0.0
        for i in range(n_members):
            centre += outputs[i, row, 0] / n_members
        for i in range(n_members):
            raw = outputs[i, row, 1]
            small = math.exp(-abs(raw))
            variance = max(raw, 0.0) + math.log1p(small) + VARIANCE_FLOOR
            sigmoid[i] = (1.0 if raw > 0 else small) / (1 + small)
            gap[i] = outputs[i, row, 0] - centre
            precision[i] = 1 / variance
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
    mean_probs = np.empty(n_classes)
    mean_logits = np.empty(n_classes)
    for row in range(n_rows):
        mean_probs.fill(0)
        mean_logits.fill(0)
        for i in range(n_members):
            top = -np.inf
            normaliser = 0.0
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


def _emit_tile(builder: Any, lanes: int, arrays: list[Any], scalars: list[Any]) -> None:
    """LLVM instructions for TILE_ROWS × `lanes` entries of `_dense`."""
    inputs, weight, bias, gate, out = arrays
    stride, depth, first_row, first_unit, leak = scalars
    vector = ir.VectorType(ir.FloatType(), lanes)

    def at(data: Any, row: Any, unit: Any) -> Any:
        return builder.gep(data, [builder.add(builder.mul(row, stride), unit)])

    def vector_at(data: Any, row: Any) -> Any:
        return builder.bitcast(at(data, row, first_unit), vector.as_pointer())

    def spread(value: Any) -> Any:
        first = builder.insert_element(vector(None), value, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes)(None))

    rows = [builder.add(first_row, first_row.type(i)) for i in range(TILE_ROWS)]
    start = builder.load(vector_at(bias, first_row.type(0)), align=4)
    sums = [cgutils.alloca_once_value(builder, start) for _ in rows]
    with cgutils.for_range(builder, depth) as loop:
        weights = builder.load(vector_at(weight, loop.index), align=4)
        for row, total in zip(rows, sums, strict=True):
            factor = spread(builder.load(at(inputs, row, loop.index)))
            product = builder.fmul(factor, weights, flags=["contract"])
            builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
    for row, total in zip(rows, sums, strict=True):
        value = builder.load(total)
        target = vector_at(out, row)
        # Stored before the gate is read, because `gate` may be `out`.
        builder.store(value, target, align=4)
        opening = builder.load(vector_at(gate, row), align=4)
        is_open = builder.fcmp_ordered(">", opening, vector(None))
        leaked = builder.fmul(value, spread(leak))
        builder.store(builder.select(is_open, value, leaked), target, align=4)


def _tile_function(lanes: int) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays, scalars = (cgutils.unpack_tuple(builder, group) for group in arguments)
        pointers = [
            context.make_array(kind)(context, builder, array).data
            for kind, array in zip(signature.args[0], arrays, strict=True)
        ]
        _emit_tile(builder, lanes, pointers, scalars)

    def typed(typing_context: Any, arrays: Any, scalars: Any) -> Any:
        return types.void(arrays, types.Tuple([*[types.intp] * 4, types.float32])), generate

    return intrinsic(typed)


_narrow_tile = _tile_function(TILE_UNITS)
_wide_tile = _tile_function(2 * TILE_UNITS)


@_compile
def _dense(
    inputs: Any, weight: Any, bias: Any, gate: Any, out: Any, fan_in: int, fan_out: int, leak: float
) -> None:
    """out = inputs @ weight + bias, times `leak` wherever `gate` is not positive.

    All are C-contiguous float32 with one row length, a multiple of TILE_UNITS, and `out` has a
    multiple of TILE_ROWS rows. With `out` as the gate this is a leaky ReLU layer, and with a
    layer's activations as the gate it is the step back through that layer.
    """
    n_rows, stride = out.shape
    arrays = (inputs, weight, bias, gate, out)
    for unit in range(0, fan_out, 2 * TILE_UNITS):
        for row in range(0, n_rows, TILE_ROWS):
            if fan_out - unit > TILE_UNITS:
                _wide_tile(arrays, (stride, fan_in, row, unit, leak))
            else:
                _narrow_tile(arrays, (stride, fan_in, row, unit, leak))
