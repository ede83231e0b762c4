"""A dense layer for matrices that fit in the first-level cache.

BLAS repacks both operands on every call, which at 50 × 50 costs as much as the product. This keeps
a tile of the result in vector registers, and applies the bias and the activation on the way out.
"""

from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

TILE_ROWS = 5
TILE_UNITS = 8


def _emit_tile(builder: Any, lanes: int, arrays: list[Any], scalars: list[Any]) -> None:
    """LLVM instructions for TILE_ROWS × `lanes` entries of `dense`."""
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
        value, target = builder.load(total), vector_at(out, row)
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


_narrow_tile, _wide_tile = _tile_function(TILE_UNITS), _tile_function(2 * TILE_UNITS)


@njit(cache=True)
def dense(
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
