"""Tensors of which only the shape is known, and ways to break them that keep their values' kind."""

from typing import Self

import torch
from torch import Generator, Tensor
from torch.nn import functional

from demur.encoding.images.negatives import broken
from demur.encoding.space import InputSpace
from demur.randomness import integers, normal, uniform

MAX_PIECES = 7
MASK_KNOTS = 4
MAX_CHANNELS = 4
MIN_PICTURE_SIDE = 8
CODE_TYPES = (torch.int32, torch.int64, torch.bool)
"""Narrower whole numbers are measurements, such as pixels or sound."""


class TensorSpace(InputSpace):
    """Inputs of any shape, such as sequences, volumes or tokens.

    Negatives are inputs that are reversed, rolled or shuffled along an axis, or mixed with others.
    So they hold only values that the data has. Pictures, [C, H, W] or [H, W, C] with up to four
    channels, are broken as by `ImageSpace`.

    Args:
        shape: That of one input.
        dtype: Its type.
        scale: The typical spread of its values.

    Examples:
        >>> import torch
        >>> from demur import nn
        >>> tokens = torch.randint(100, (32, 12))
        >>> nn.TensorSpace.around(tokens).corrupt(tokens, torch.Generator()).dtype
        torch.int64
    """

    def __init__(
        self, shape: tuple[int, ...], dtype: torch.dtype = torch.float32, scale: float = 1.0
    ) -> None:
        self.shape = tuple(shape)
        self.dtype = dtype
        self.scale = scale
        self.is_discrete = not dtype.is_floating_point
        self.channel_axis = None if dtype in CODE_TYPES else _channel_axis(self.shape)
        if self.channel_axis is not None:
            self.kind = "image"

    @classmethod
    def around(cls, x: Tensor) -> Self:
        """The space of inputs like `x` [N, ...]."""
        return cls(x.shape[1:], x.dtype, float(f"{x.float().std():.2g}") or 1.0)

    def clamp(self, x: Tensor) -> Tensor:
        return x

    def corrupt(self, x: Tensor, generator: Generator) -> Tensor:
        if self.channel_axis is not None:
            pictures = x.movedim(1 + self.channel_axis, 1).float()
            return broken(pictures, generator).movedim(1, 1 + self.channel_axis).to(x.dtype)
        is_spliced = _for_each(uniform(generator, len(x)), x) < 0.5
        result = torch.where(is_spliced, _spliced(x, generator), _mixed(x, generator))
        axes = [axis for axis in range(1, x.ndim) if x.shape[axis] > 1]
        if not axes:
            return result
        # Three negatives in five are reordered, each along one axis.
        chosen = _for_each(uniform(generator, len(x)) * len(axes) / 0.6, x).long()
        for number, axis in enumerate(axes):
            result = torch.where(chosen == number, _reordered(x, axis, generator), result)
        return result


def _channel_axis(shape: tuple[int, ...]) -> int | None:
    if len(shape) != 3:
        return None
    for axis, sides in ((0, shape[1:]), (2, shape[:2])):
        if shape[axis] <= MAX_CHANNELS and min(sides) >= MIN_PICTURE_SIDE:
            return axis
    return None


def _for_each(values: Tensor, x: Tensor) -> Tensor:
    """[B] in a shape that broadcasts with `x`."""
    return values.view(-1, *[1] * (x.ndim - 1))


def _reordered(x: Tensor, axis: int, generator: Generator) -> Tensor:
    """Each input reversed, rolled, or cut into pieces that are shuffled."""
    length = x.shape[axis]
    places = torch.arange(length, device=x.device)
    rolled = (places + 1 + integers(generator, length - 1, len(x), 1)) % length
    pieces = places * (2 + integers(generator, MAX_PIECES - 1, len(x), 1)) // length
    shuffled = uniform(generator, len(x), MAX_PIECES).gather(1, pieces).argsort(dim=1, stable=True)
    way = integers(generator, 3, len(x), 1)
    order = torch.where(way == 0, places.flip(0), torch.where(way == 1, rolled, shuffled))
    shape = [len(x), *(length if other == axis else 1 for other in range(1, x.ndim))]
    return x.gather(axis, order.view(shape).expand_as(x))


def _spliced(x: Tensor, generator: Generator) -> Tensor:
    """A smooth random half of each input comes from its neighbour in the batch."""
    field = normal(generator, len(x), *(min(length, MASK_KNOTS) for length in x.shape[1:]))
    for axis in range(1, x.ndim):
        lines = field.movedim(axis, -1)
        flat = lines.reshape(len(x), -1, lines.shape[-1])
        stretched = functional.interpolate(flat, x.shape[axis], mode="linear")
        field = stretched.view(*lines.shape[:-1], -1).movedim(-1, axis)
    middles = field.reshape(len(x), -1).mean(1)
    return torch.where(field > _for_each(middles, x), x.roll(1, 0), x)


def _mixed(x: Tensor, generator: Generator) -> Tensor:
    """Many of each input's values come from other inputs, each from the same place."""
    others = x.gather(0, integers(generator, len(x), *x.shape))
    shares = _for_each(0.3 + 0.7 * uniform(generator, len(x)), x)
    return torch.where(uniform(generator, *x.shape) < shares, others, x)
