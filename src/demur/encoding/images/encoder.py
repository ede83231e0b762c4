"""Images as tensors of pixels, and what every encoder of images shares."""

import math
import tempfile
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from demur.encoding.encoder import Encoded, Encoder
from demur.encoding.images.collection import Images, as_images
from demur.encoding.images.pictures import WHITE, UnreadableError, resized, with_channels, within
from demur.encoding.images.space import ImageSpace
from demur.encoding.images.traits import TRAITS, trait_surprise, traits_of, unusual_traits
from demur.progress import progress_bar

IN_MEMORY_BYTES = 2**28
"""Resized images beyond this go to a temporary file."""

MANY_FILES = 500
MAX_POINT_VALUES = 800
GALLERY_BYTES, MAX_THUMBNAIL_SIDE = 2**24, 96


def as_tensor(levels: NDArray[np.uint16]) -> Tensor:
    """16-bit levels as float32 in [-1, 1]."""
    return torch.from_numpy(levels.astype(np.float32)).div_(WHITE / 2).sub_(1)


def as_bytes(x: Tensor) -> NDArray[np.uint8]:
    """[B, C, H, W] in [-1, 1] as uint8 [B, H, W, C]."""
    return ((x.clamp(-1, 1) + 1) * 127.5).round().byte().movedim(1, -1).contiguous().cpu().numpy()


@dataclass
class Gallery:
    """What is remembered of the training images.

    `thumbnails` (uint8 [n, H, W, C]) and `names` go with the detector's stored rows. `ranges` has
    the lowest and highest value of each trait.
    """

    thumbnails: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.uint8))
    names: list[str] = field(default_factory=list)
    ranges: list[list[float]] = field(default_factory=lambda: [[0.0, 1.0] for _ in TRAITS])


class ImageEncoder(Encoder):
    """Every image is first brought to `picture_shape`, (C, H, W)."""

    picture_shape: tuple[int, ...]
    gallery: Gallery

    @abstractmethod
    def encode(self, inputs: Any, verbose: bool = False) -> "EncodedImages": ...

    def remember(self, encoded: "EncodedImages", rows: Tensor, max_stored: int) -> None:
        """Take the traits of the training `rows`, and thumbnails of the first few."""
        traits, kept = encoded.traits[rows.numpy()], rows[:max_stored].tolist()
        self.gallery = Gallery(ranges=np.stack([traits.min(0), traits.max(0)], 1).tolist())
        if kept:
            channels, height, width = self.picture_shape
            affordable = math.isqrt(GALLERY_BYTES // (len(kept) * channels))
            side = min(max(affordable, 16), MAX_THUMBNAIL_SIDE, int(encoded.sides[kept].max()))
            shape = (channels, *within(height, width, min(side, max(height, width))))
            thumbnails = [as_bytes(encoded.pictures([row], shape)) for row in kept]
            self.gallery.thumbnails = torch.from_numpy(np.concatenate(thumbnails))
            self.gallery.names = [encoded.images.name(row) for row in kept]


class EncodedImages(Encoded):
    """An image that cannot be read counts as a flat grey one."""

    def __init__(self, encoder: ImageEncoder, images: Images) -> None:
        self.encoder, self.images, self.faults = encoder, images, {}
        self.traits = np.zeros((len(images), len(TRAITS)), np.float32)
        self.sides = np.ones(len(images), np.int64)

    def __len__(self) -> int:
        return len(self.images)

    def _read(self, row: int) -> NDArray[np.uint16]:
        """The image at the encoder's shape. This also notes its traits, or its fault."""
        channels, height, width = self.encoder.picture_shape
        try:
            picture, size = self.images.read(row)
        except UnreadableError as error:
            self.faults[row] = str(error)
            return np.full((channels, height, width), WHITE // 2, np.uint16)
        planes = resized(picture, height, width)
        self.traits[row], self.sides[row] = traits_of(planes), max(size)
        return with_channels(planes, channels)

    def _levels(self, row: int) -> NDArray[np.uint16]:
        return self._read(row)

    def pictures(self, rows: Iterable[int], shape: tuple[int, ...] | None = None) -> Tensor:
        """The images as the network sees them, or from there brought to `shape`: [B, C, H, W]."""
        _, height, width = shape or self.encoder.picture_shape
        levels = (self._levels(row).transpose(1, 2, 0) for row in rows)
        return as_tensor(np.stack([resized(picture, height, width) for picture in levels]))

    def surprise(self, index: Tensor) -> Tensor:
        each = trait_surprise(self.traits[index.numpy()], self.encoder.gallery.ranges)
        return torch.from_numpy(each.sum(1))

    def oddities(self, row: int) -> list[str]:
        return unusual_traits(self.traits[row], self.encoder.gallery.ranges)


class PixelEncoder(ImageEncoder):
    name = "pixels"
    space: ImageSpace

    def __init__(self, space: ImageSpace, gallery: Gallery | None = None) -> None:
        self.space, self.picture_shape, self.gallery = space, space.shape, gallery or Gallery()
        scale = min(1.0, math.sqrt(MAX_POINT_VALUES / math.prod(space.shape)))
        self.point_size = tuple(max(1, int(scale * side)) for side in space.shape[1:])

    def encode(self, inputs: Any, verbose: bool = False) -> "EncodedPixels":
        return EncodedPixels(self, as_images(inputs), verbose)

    def decode(self, x: Tensor) -> NDArray[np.uint8]:
        """uint8 [B, H, W, 3], or for grey images [B, H, W]."""
        return as_bytes(x)[..., 0] if x.shape[1] == 1 else as_bytes(x)

    def points(self, x: Tensor) -> Tensor:
        """A small copy of each image."""
        if x.shape[2:] != self.point_size:
            x = functional.adaptive_avg_pool2d(x, self.point_size)  # type: ignore[arg-type]
        return x.flatten(1)

    def to_json(self) -> dict[str, Any]:
        space = {name: getattr(self.space, name) for name in ("shape", "flip", "pad", "fill")}
        return {"name": self.name, "space": space, "gallery": vars(self.gallery)}

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> "PixelEncoder":
        return cls(ImageSpace(**state["space"]), Gallery(**state["gallery"]))


class EncodedPixels(EncodedImages):
    """Each image is decoded once, and kept at the network's size."""

    def __init__(self, encoder: PixelEncoder, images: Images, verbose: bool) -> None:
        super().__init__(encoder, images)
        shape = (len(images), *encoder.picture_shape)
        is_slow = len(images) >= MANY_FILES and not isinstance(images.items, np.ndarray)
        with progress_bar("Reading images", len(images), verbose and is_slow) as report:
            if 2 * math.prod(shape) <= IN_MEMORY_BYTES:
                self.levels = np.empty(shape, np.uint16)
                for row in range(len(images)):
                    self.levels[row] = self._read(row)
                    report(row + 1)
                return
            # Written, not mapped, at first: a full disk is then an error rather than a crash.
            with tempfile.TemporaryFile() as file:
                for row in range(len(images)):
                    file.write(self._read(row).tobytes())
                    report(row + 1)
                file.flush()
                self.levels = np.memmap(file, np.uint16, "r", shape=shape)

    def _levels(self, row: int) -> NDArray[np.uint16]:
        return self.levels[row]

    def __getitem__(self, index: Tensor, /) -> Tensor:
        return as_tensor(self.levels[index.numpy()])
