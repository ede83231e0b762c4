"""Images as channels-first tensors in [-1, 1]: how to vary them, and how to break them."""

import torch
from torch import Generator, Tensor
from torch.nn import functional

from demur.encoding.space import InputSpace
from demur.errors import InputError
from demur.randomness import integers, normal, uniform
from demur.settings import check_choice, check_count

FILLS = ("edge", "reflect", "black")
MAX_PATCHES = 7
"""Shuffled images are cut into between 2 and this many patches a side."""

MASK_KNOTS = 5
SHUFFLED_SHARE = 0.35
NOISE_SHARE = 0.05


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
        rows, columns = _coordinates(x)
        if self.flip:
            columns = torch.where(uniform(generator, len(x), 1, 1) < 0.5, columns.flip(2), columns)
        shifts = integers(generator, 2 * self.pad + 1, 2, len(x), 1, 1) - self.pad
        rows = rows + shifts[0]
        columns = columns + shifts[1]
        inside = self._inside(rows, x.shape[2]), self._inside(columns, x.shape[3])
        cropped = _pixels_at(x, *inside)
        if self.fill != "black":
            return cropped
        return cropped.masked_fill_(((rows != inside[0]) | (columns != inside[1]))[:, None], -1)

    def _inside(self, positions: Tensor, size: int) -> Tensor:
        if self.fill == "reflect":
            return size - 1 - (size - 1 - positions.abs()).abs()
        return positions.clamp(0, size - 1)

    def corrupt(self, x: Tensor, generator: Generator) -> Tensor:
        """Shuffled patches, splices of two images, and a few images of uniform noise."""
        draw = uniform(generator, len(x))
        shuffled = draw < SHUFFLED_SHARE
        noisy = draw > 1 - NOISE_SHARE
        broken = _splice(x, generator)
        broken[shuffled] = _shuffle_patches(x[shuffled], generator)
        broken[noisy] = 2 * uniform(generator, int(noisy.sum()), *x.shape[1:]).to(x) - 1
        return broken


def _coordinates(x: Tensor) -> tuple[Tensor, Tensor]:
    """Row numbers [1, H, 1] and column numbers [1, 1, W]."""
    rows, columns = (torch.arange(size, device=x.device) for size in x.shape[2:])
    return rows.view(1, -1, 1), columns.view(1, 1, -1)


def _pixels_at(x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Each image's pixels at `rows` and `columns`, which broadcast to [B, H, W]."""
    index = (rows * x.shape[3] + columns).flatten(1)[:, None].expand(*x.shape[:2], -1)
    return x.flatten(2).gather(2, index).view(x.shape)


def _shuffle_patches(x: Tensor, generator: Generator) -> Tensor:
    (n_images, _, height, width) = x.shape
    (rows, columns) = _coordinates(x)
    n_patches = 2 + integers(generator, MAX_PATCHES - 1, n_images, 1, 1)
    unused = torch.arange(MAX_PATCHES**2, device=x.device) >= n_patches[:, 0] ** 2
    order = (uniform(generator, n_images, MAX_PATCHES**2) + unused).argsort(1)
    tall = (height // n_patches).clamp_min(1)
    wide = (width // n_patches).clamp_min(1)
    patch_row = (rows // tall).minimum(n_patches - 1)
    patch_column = (columns // wide).minimum(n_patches - 1)
    # Offsets are worked out for each patch, because dividing at each pixel is slow.
    patch = (patch_row * n_patches + patch_column).flatten(1)
    top, left = (
        corner.gather(1, patch).view(n_images, height, width)
        for corner in (order // n_patches[:, 0] * tall[:, 0], order % n_patches[:, 0] * wide[:, 0])
    )
    source_rows = (top + (rows - patch_row * tall)).clamp_max(height - 1)
    source_columns = (left + (columns - patch_column * wide)).clamp_max(width - 1)
    return _pixels_at(x, source_rows, source_columns)


def _splice(x: Tensor, generator: Generator) -> Tensor:
    """Each image, joined through a smooth random mask to another one that is transposed."""
    size = x.shape[2:]
    other = x.roll(1, 0).mT
    if other.shape != x.shape:
        other = functional.interpolate(other, size, mode="bilinear")
    knots = normal(generator, len(x), 1, MASK_KNOTS, MASK_KNOTS).to(x)
    field = functional.interpolate(knots - knots.mean((2, 3), keepdim=True), size, mode="bilinear")
    return x.lerp(other, (8 * field).sigmoid())
