"""An image as a grid of patches, each with an embedding of its own."""

import math
import os
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise, product
from typing import IO, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from demur.encoding.images.backbone import Backbone
from demur.encoding.images.collection import Images
from demur.encoding.images.embedder import ImageEmbedder
from demur.encoding.images.pictures import Picture, UnreadableError, resized, with_channels
from demur.encoding.images.resized import as_tensor
from demur.errors import naming_a_full_disk
from demur.limits import MAX_ENCODER_SIDE
from demur.notices import is_showing
from demur.progress import progress_bar
from demur.saved import Saved
from demur.torch_settings import standard_torch

MANY_IMAGES = 8


class Tile(NamedTuple):
    """Along one side of the grid."""

    seen: slice
    """The patches that the encoder is given."""
    kept: slice
    """Those whose embeddings are taken from this tile."""

    @property
    def inner(self) -> slice:
        return slice(self.kept.start - self.seen.start, self.kept.stop - self.seen.start)


@dataclass(frozen=True)
class Patching(Saved):
    """How a picture becomes patches. It keeps its shape, and is never cropped."""

    keys = "block stride smallest largest longest_tile margin"
    block: int
    """The encoder's block that gives the embeddings, counting from 1."""
    stride: int
    """A patch's side, in pixels."""
    smallest: int
    largest: int
    """A picture is scaled to as many pixels as a square with a side between these two has."""
    longest_tile: int = 40
    """In patches. Attention costs the square of their number."""
    margin: int = 3
    """A tile sees so many patches of its neighbours, so that no defect lies only on its edge."""

    def __post_init__(self) -> None:
        if not 0 < self.smallest <= self.largest <= MAX_ENCODER_SIDE or self.stride < 1:
            raise ValueError("the size of its patches makes no sense")

    def grid(self, height: float, width: float) -> tuple[int, int]:
        """The rows and columns of patches in a picture of this size."""
        side = math.sqrt(height * width)
        scale = min(max(side, self.smallest), self.largest) / side / self.stride
        # A mere line of a picture gets a whole row of patches, which must not make it endless.
        longest = math.ceil(self.largest / self.stride) ** 2
        rows, columns = (min(max(round(scale * own), 1), longest) for own in (height, width))
        return rows, columns

    def tiles(self, length: int) -> list[Tile]:
        """Of equal length, along a side of so many patches."""
        if length <= self.longest_tile:
            return [Tile(slice(0, length), slice(0, length))]
        count = math.ceil((length - 2 * self.margin) / (self.longest_tile - 2 * self.margin))
        size = math.ceil((length - 2 * self.margin) / count) + 2 * self.margin
        starts = np.linspace(0, length - size, count).round().astype(int).tolist()
        cuts = [0, *((start + size + after) // 2 for start, after in pairwise(starts)), length]
        return [
            Tile(slice(start, start + size), slice(*kept))
            for start, kept in zip(starts, pairwise(cuts), strict=True)
        ]

    def embed(self, backbone: Backbone, picture: Picture, device: torch.device) -> Tensor:
        """float16 [rows, columns, D], each of unit length."""
        rows, columns = self.grid(*picture.shape[:2])
        planes = with_channels(resized(picture, rows * self.stride, columns * self.stride), 3)
        embeddings = None
        for down, across in product(self.tiles(rows), self.tiles(columns)):
            x = as_tensor(planes[None, :, self._pixels(down.seen), self._pixels(across.seen)])
            found = backbone.embed_patches(x.to(device), self.block, self.stride)[0].cpu()
            if embeddings is None:
                embeddings = torch.empty(rows, columns, found.shape[2], dtype=torch.float16)
            embeddings[down.kept, across.kept] = normalize(found[down.inner, across.inner], dim=2)
        return cast(Tensor, embeddings)

    def _pixels(self, patches: slice) -> slice:
        return slice(patches.start * self.stride, patches.stop * self.stride)


Measure = Callable[[Tensor], Tensor]
"""From patches' embeddings [rows, columns, D] to a map [rows, columns]."""


class Patches:
    """Those of the user's images. One image's take about a megabyte, so none stay in memory."""

    def __init__(self, images: Images, embedder: ImageEmbedder, patching: Patching) -> None:
        self.images = images
        self.embedder = embedder
        self.patching = patching
        self.sizes: dict[int, tuple[int, int]] = {}
        """The height and width of each image that has been read."""
        self._maps: dict[tuple[Measure, int], Tensor] = {}
        self._kept: dict[int, tuple[int, torch.Size]] = {}
        self._file: IO[bytes] | None = None

    def of(self, row: int) -> Tensor | None:
        """[rows, columns, D], or None if the image cannot be read."""
        if self._file is not None and row in self._kept:
            start, shape = self._kept[row]
            self._file.seek(start)
            content = bytearray(self._file.read(2 * shape.numel()))
            return torch.frombuffer(content, dtype=torch.float16).view(shape)
        try:
            picture, self.sizes[row] = self.images.read(row)
        except UnreadableError:
            return None
        with standard_torch():
            return self.patching.embed(self.embedder.encoder, picture, self.embedder.device)

    def keep(self, rows: Iterable[int]) -> None:
        """Put the embeddings of `rows` in a temporary file, since a fit needs them many times."""
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        for row in self._showing([row for row in rows if row not in self._kept]):
            if (embeddings := self.of(row)) is None:
                continue
            with naming_a_full_disk(tempfile.gettempdir()):
                start = self._file.seek(0, os.SEEK_END)
                self._file.write(embeddings.numpy().tobytes())
                self._file.flush()
            self._kept[row] = start, embeddings.shape

    def maps(self, measure: Measure, rows: list[int]) -> list[Tensor]:
        """Each is worked out only once. That of an image that cannot be read is empty."""
        for row in self._showing([row for row in rows if (measure, row) not in self._maps]):
            embeddings = self.of(row)
            self._maps[measure, row] = (
                torch.empty(0, 0) if embeddings is None else measure(embeddings)
            )
        return [self._maps[measure, row] for row in rows]

    def _showing(self, rows: list[int]) -> Iterator[int]:
        is_slow = sum(row not in self._kept for row in rows) >= MANY_IMAGES
        with progress_bar("Embedding patches", len(rows), is_showing() and is_slow) as report:
            for done, row in enumerate(rows, 1):
                yield row
                report(done)
