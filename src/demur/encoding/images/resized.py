"""The user's images at one shape, before anything is learnt from them."""

import math
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.encoding.images.collection import Images
from demur.encoding.images.pictures import WHITE, UnreadableError, resized, with_channels
from demur.encoding.images.traits import TRAITS, traits_of
from demur.errors import naming_a_full_disk
from demur.progress import progress_bar

IN_MEMORY_BYTES = 2**28
"""Resized images beyond this go to a temporary file."""

MANY_FILES = 500


def as_tensor(levels: NDArray[np.uint16]) -> Tensor:
    """16-bit levels as float32 in [-1, 1]."""
    return torch.from_numpy(levels.astype(np.float32)).div_(WHITE / 2).sub_(1)


def as_bytes(x: Tensor) -> NDArray[np.uint8]:
    """[B, C, H, W] in [-1, 1] as uint8 [B, H, W, C]."""
    return ((x.clamp(-1, 1) + 1) * 127.5).round().byte().movedim(1, -1).contiguous().cpu().numpy()


class Resized(ABC):
    """Images at `shape`, (C, H, W). One that cannot be read counts as flat grey."""

    def __init__(self, images: Images, shape: tuple[int, ...]) -> None:
        self.images = images
        self.shape = shape
        self.faults = dict[int, str]()
        self.traits = np.zeros((len(images), len(TRAITS)), np.float32)
        self.sides = np.ones(len(images), np.int64)

    @abstractmethod
    def __getitem__(self, index: Tensor, /) -> Tensor:
        """What is kept of the images at `index`."""

    def hashes(self, index: Tensor) -> bytes | None:
        """Of the pixels of the images at `index`, if what is kept varies with the processor."""
        return None

    def _read(self, row: int) -> NDArray[np.uint16]:
        """This also notes the image's traits, or its fault."""
        channels, height, width = self.shape
        try:
            picture, size = self.images.read(row)
        except UnreadableError as error:
            self.faults[row] = str(error)
            return np.full(self.shape, WHITE // 2, np.uint16)
        planes = resized(picture, height, width)
        self.traits[row] = traits_of(planes)
        self.sides[row] = max(size)
        return with_channels(planes, channels)

    def _levels(self, row: int) -> NDArray[np.uint16]:
        return self._read(row)

    def pictures(self, rows: Iterable[int], shape: tuple[int, ...] | None = None) -> Tensor:
        """The images as the network sees them, or from there brought to `shape`: [B, C, H, W]."""
        _, height, width = shape or self.shape
        levels = (self._levels(row).transpose(1, 2, 0) for row in rows)
        return as_tensor(np.stack([resized(picture, height, width) for picture in levels]))


class Pixels(Resized):
    """Each image is decoded once, and kept at the network's size."""

    def __init__(self, images: Images, shape: tuple[int, ...], verbose: bool = False) -> None:
        super().__init__(images, shape)
        shape = (len(images), *shape)
        is_slow = len(images) >= MANY_FILES and not isinstance(images.items, np.ndarray)
        with progress_bar("Reading images", len(images), verbose and is_slow) as report:
            if 2 * math.prod(shape) <= IN_MEMORY_BYTES:
                self.levels = np.empty(shape, np.uint16)
                for row in range(len(images)):
                    self.levels[row] = self._read(row)
                    report(row + 1)
                return
            # Written, not mapped, at first: a full disk is then an error rather than a crash.
            with naming_a_full_disk(tempfile.gettempdir()), tempfile.TemporaryFile() as file:
                for row in range(len(images)):
                    file.write(self._read(row).tobytes())
                    report(row + 1)
                file.flush()
                self.levels = np.memmap(file, np.uint16, "r", shape=shape)

    def _levels(self, row: int) -> NDArray[np.uint16]:
        return self.levels[row]

    def __getitem__(self, index: Tensor, /) -> Tensor:
        return as_tensor(self.levels[index.numpy()])
