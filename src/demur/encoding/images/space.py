"""Images as channels-first tensors in [-1, 1]: how to vary them, and how to break them."""

import torch
from torch import Generator, Tensor

from demur.encoding.images.negatives import broken, coordinates, pixels_at
from demur.encoding.space import InputSpace
from demur.errors import InputError
from demur.randomness import integers, uniform
from demur.settings import check_choice, check_count

FILLS = ("edge", "reflect", "black")


class ImageSpace(InputSpace):
    """Images [C, H, W] with pixels in [-1, 1].

    Args:
        shape: (C, H, W).
        flip: `augment` mirrors half of the images, left to right.
        pad: `augment` pads by this many pixels and crops at random.
        fill: What the padding shows: the "edge" pixels, a "reflect"ion, or "black".

    Examples:
        >>> import torch
        >>> from demur import nn
        >>> space = nn.ImageSpace((3, 32, 32), flip=True, pad=4)
        >>> space.augment(torch.zeros(8, 3, 32, 32), torch.Generator()).shape
        torch.Size([8, 3, 32, 32])
    """

    kind = "image"

    def __init__(
        self, shape: tuple[int, ...], flip: bool = False, pad: int = 0, fill: str = "edge"
    ) -> None:
        if len(shape) != 3 or min(shape) < 1:
            raise InputError(f"An image's shape is (channels, height, width); got {shape}.")
        check_count("pad", pad, minimum=0)
        check_choice("fill", fill, FILLS)
        if pad >= min(shape[1:]):
            raise InputError(f"pad must be less than the image's sides, {shape[1:]}; got {pad}.")
        self.shape = tuple(shape)
        self.flip = flip
        self.pad = pad
        self.fill = fill

    def clamp(self, x: Tensor) -> Tensor:
        return x.clamp(-1, 1)

    def augment(self, x: Tensor, generator: Generator) -> Tensor:
        if not (self.flip or self.pad):
            return x
        rows, columns = coordinates(x)
        if self.flip:
            columns = torch.where(uniform(generator, len(x), 1, 1) < 0.5, columns.flip(2), columns)
        shifts = integers(generator, 2 * self.pad + 1, 2, len(x), 1, 1) - self.pad
        rows = rows + shifts[0]
        columns = columns + shifts[1]
        inside = self._inside(rows, x.shape[2]), self._inside(columns, x.shape[3])
        cropped = pixels_at(x, *inside)
        if self.fill != "black":
            return cropped
        return cropped.masked_fill_(((rows != inside[0]) | (columns != inside[1]))[:, None], -1)

    def _inside(self, positions: Tensor, size: int) -> Tensor:
        if self.fill == "reflect":
            return size - 1 - (size - 1 - positions.abs()).abs()
        return positions.clamp(0, size - 1)

    def corrupt(self, x: Tensor, generator: Generator) -> Tensor:
        return broken(x, generator)
