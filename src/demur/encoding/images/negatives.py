"""Ways to break pictures [B, C, H, W], whatever the range of their values.

Most keep a picture's strokes and textures, and change its layout. Negatives that are all more
cluttered than the data, such as splices, teach the members to agree on whatever is simpler.
"""

import math

import torch
from torch import Generator, Tensor
from torch.nn import functional

from demur.randomness import integers, normal, uniform

SHUFFLED_SHARE = 0.05
NOISE_SHARE = 0.03
TURNED_SHARE = 0.5
"""Of the pictures that are neither shuffled nor noise. The others are warped."""
MAX_PATCHES = 7
"""Shuffled images are cut into between 2 and this many patches a side."""
LOG_ZOOM = 0.45
BEND_KNOTS = 4
BEND = 0.25
"""How far a knot moves, in half sides."""


def broken(x: Tensor, generator: Generator, turned_share: float = TURNED_SHARE) -> Tensor:
    """Turned, warped or shuffled pictures, and a few of uniform noise."""
    is_turned = uniform(generator, len(x), 1, 1, 1) < turned_share
    grid = torch.where(is_turned, _turning(x, generator), _warping(x, generator))
    result = functional.grid_sample(x, grid.to(x), padding_mode="border", align_corners=False)
    draw = uniform(generator, len(x))
    shuffled = draw < SHUFFLED_SHARE
    noisy = draw > 1 - NOISE_SHARE
    result[shuffled] = _shuffled(x[shuffled], generator)
    noise = uniform(generator, int(noisy.sum()), *x.shape[1:]).to(x)
    result[noisy] = x.min() + (x.max() - x.min()) * noise
    return result


def _turning(x: Tensor, generator: Generator) -> Tensor:
    """One to three quarter turns, mirrored or not. A mere mirror image is too often ordinary."""
    angles = (1 + integers(generator, 3, len(x))) * math.pi / 2
    mirror = 2.0 * integers(generator, 2, len(x)) - 1
    return _grid(x, angles, torch.stack([mirror, mirror.abs()], 1))


def _warping(x: Tensor, generator: Generator) -> Tensor:
    """Any angle, another scale along each side, and a smooth bend."""
    angles = 2 * math.pi * uniform(generator, len(x))
    zooms = (LOG_ZOOM * (2 * uniform(generator, len(x), 2) - 1)).exp()
    knots = BEND * normal(generator, len(x), 2, BEND_KNOTS, BEND_KNOTS)
    bend = functional.interpolate(knots, x.shape[2:], mode="bilinear")
    return _grid(x, angles, zooms) + bend.movedim(1, 3)


def _grid(x: Tensor, angles: Tensor, zooms: Tensor) -> Tensor:
    """Where each pixel is taken from, between -1 and 1: [B, H, W, 2]."""
    rotation = torch.stack([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], 1)
    matrices = functional.pad(rotation.view(-1, 2, 2) * zooms[:, None], (0, 1))
    return functional.affine_grid(matrices, list(x.shape), align_corners=False)


def coordinates(x: Tensor) -> tuple[Tensor, Tensor]:
    """Row numbers [1, H, 1] and column numbers [1, 1, W]."""
    rows, columns = (torch.arange(size, device=x.device) for size in x.shape[2:])
    return rows.view(1, -1, 1), columns.view(1, 1, -1)


def pixels_at(x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Each image's pixels at `rows` and `columns`, which broadcast to [B, H, W]."""
    index = (rows * x.shape[3] + columns).flatten(1)[:, None].expand(*x.shape[:2], -1)
    return x.flatten(2).gather(2, index).view(x.shape)


def _shuffled(x: Tensor, generator: Generator) -> Tensor:
    (n_images, _, height, width) = x.shape
    (rows, columns) = coordinates(x)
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
    return pixels_at(x, source_rows, source_columns)
