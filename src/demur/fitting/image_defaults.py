"""What demur chooses for images: their size, their augmentation and the recipe."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.encoding.images.backbone import Backbone
from demur.encoding.images.encoder import point_size, small_copies
from demur.encoding.images.patches import Patching
from demur.encoding.images.pictures import within
from demur.encoding.images.resized import Pixels
from demur.encoding.images.space import ImageSpace
from demur.ensemble import CNN, Factory, Network
from demur.ensemble.cnn import ImageNetwork
from demur.method import Plan, Recipe
from demur.neighbours import nearest
from demur.notices import note, warn

MAX_SIDE = 64
MAX_SIDE_FOR_FACTORIES = 224
MIN_COLOUR_SHARE = 0.01
MAX_ENLARGEMENT = 4
MIN_ENCODER_SIDE = 64
PHOTO_SIDE = {"colour": 32, "grey": 96}
"""Images at least this large are taken for photographs, which a pretrained encoder suits."""

MIN_PATCHED_SIDE = 96
PATCHED_SIDES = (168, 672)
"""By default, a picture has as many pixels as a square between these when it is cut up."""
PATCH_DEPTH = 0.8
"""The last blocks describe the object, and no longer its surface."""
MIN_STRIDE = 8
CONVOLUTION_STRIDE = 16
SIDE_BESIDE_PATCHES = 112
"""The whole image then only has to tell a wrong object, which takes few pixels."""

N_MIRROR_PROBES = 1000
EPOCHS = 60
PIXELS_SEEN = 430_000_000
MIN_IMAGES_SEEN = 100_000
"""Training ends after this many pixels, which take a CPU some minutes, or this many images."""

LONG_RUN = 2000
"""With this many steps, every other one is enough to teach the energy, and bfloat16 saves minutes.
A shorter run has little to gain by rounding."""


def is_photographic(size: tuple[float, float], colour_share: float) -> bool:
    return min(size) >= PHOTO_SIDE["colour" if colour_share >= 0.5 else "grey"]


def pixel_shape(
    size: tuple[float, float], colour_share: float, network: Network | Factory | None
) -> tuple[int, ...]:
    """(C, H, W) for images whose median height and width are `size`."""
    largest = MAX_SIDE if isinstance(network, Network | None) else MAX_SIDE_FOR_FACTORIES
    asked = network.size if isinstance(network, ImageNetwork) else None
    channels = 3 if colour_share >= MIN_COLOUR_SHARE else 1
    return channels, *within(*size, asked or min(round(max(size)), largest))


def encoder_side(size: tuple[float, float], backbone: Backbone) -> int:
    """Enlarging adds no detail, so small images are not blown up to the encoder's full size."""
    return accepted_side(max(MAX_ENLARGEMENT * round(max(size)), MIN_ENCODER_SIDE), backbone)


def accepted_side(wanted: int, backbone: Backbone) -> int:
    """`wanted` in whole patches, if that is below the encoder's own side and it can take it."""
    side = wanted - wanted % backbone.patch
    return side if side < backbone.side and backbone.accepts(side) else backbone.side


def patching_for(
    sizes: NDArray[np.int64], asked: int | None, backbone: Backbone
) -> Patching | None:
    """For good images of these `sizes` [N, 2]. Small ones have no detail that the whole lacks."""
    sides = np.sqrt(sizes.prod(1))
    if (asked or np.median(sides)) < MIN_PATCHED_SIDE:
        note(
            f"Under {MIN_PATCHED_SIDE}×{MIN_PATCHED_SIDE} pixels, images are judged only as "
            f"wholes, and have no maps of defects. For those, use --size {PATCHED_SIDES[0]} (in "
            "Python: network=demur.Pretrained(size=...))."
        )
        return None
    block = round(PATCH_DEPTH * len(backbone.blocks))
    stride = backbone.patch if backbone.patch >= MIN_STRIDE else CONVOLUTION_STRIDE
    if not backbone.gives_patches(block, stride):
        warn(
            "This encoder gives no patches, so images are judged only as wholes, and small defects "
            "are missed. Choose another, such as a DINOv2, a ViT or a ResNet."
        )
        return None
    if asked is not None:
        return Patching(block, stride, asked, asked)
    smallest, largest = np.quantile(sides, [0.05, 0.95]).clip(*PATCHED_SIDES).round().tolist()
    return Patching(block, stride, int(smallest), int(largest))


def augmented_space(network: object, pixels: Pixels, rows: Any, classes: Any) -> ImageSpace:
    """A quantity may be a position or an angle, so only classes are augmented unasked."""
    asked = network if isinstance(network, ImageNetwork) else CNN()
    flip = asked.flip
    shift = asked.shift
    if flip is None:
        flip = classes is not None and mirroring_is_safe(pixels, rows, classes)
    if shift is None:
        shift = 0 if classes is None else min(pixels.shape[1:]) // 16
    return ImageSpace(pixels.shape, flip, shift)


def mirroring_is_safe(pixels: Pixels, rows: NDArray[np.int64], y: Tensor) -> bool:
    """Whether mirrored images have their nearest neighbour's label as often as upright ones do.

    They do not for digits or for arrows, but do for most photographs.
    """
    n_probes = min(N_MIRROR_PROBES, len(rows) // 3)
    if not n_probes:
        return False
    index = torch.from_numpy(rows[: 5 * N_MIRROR_PROBES])
    y = y[: 5 * N_MIRROR_PROBES]
    size = point_size(pixels.shape)
    small = torch.cat([small_copies(pixels[part], size) for part in index.split(256)])
    probes = small[:n_probes].flatten(1)
    bank = small[n_probes:].flatten(1)
    mirrored = small[:n_probes].flip(3).flatten(1)
    upright_right, mirrored_right = (
        y[n_probes:][nearest(queries, bank, 1)[1][:, 0]] == y[:n_probes]
        for queries in (probes, mirrored)
    )
    lost = int((upright_right & ~mirrored_right).sum())
    gained = int((mirrored_right & ~upright_right).sum())
    # McNemar's test, at one and a half standard errors.
    return lost - gained <= 1.5 * math.sqrt(lost + gained)


def pixel_plan(network: Network | Factory | None, n_pixels: int, n_rows: int) -> Plan:
    batch_size = 128 if n_rows >= 10_000 else 64
    seen = min(EPOCHS * n_rows, max(PIXELS_SEEN // n_pixels, MIN_IMAGES_SEEN))
    n_steps = max(int(round(seen / batch_size, -2)), 200)
    recipe = Recipe(
        max_steps=n_steps,
        batch_size=batch_size,
        learning_rate=5e-3,
        optimiser="soap",
        betas=(0.9, 0.99),
        weight_decay=0.1,
        schedule="cosine",
        warmup=0.05,
        clip=10.0,
        n_checks=12,
        keep="error",
        contrast_every=2 if n_steps >= LONG_RUN else 1,
        bfloat16=n_steps >= LONG_RUN,
    )
    if not isinstance(network, ImageNetwork | None):
        recipe = replace(recipe, learning_rate=1.5e-3, optimiser="adam")
    return Plan(network or CNN(), 3, recipe)
