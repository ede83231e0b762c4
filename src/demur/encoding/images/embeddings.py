"""Images as the embeddings of a frozen encoder."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor
from torch.nn.functional import normalize

from demur.encoding.encoder import StoredInputs
from demur.encoding.gaussian import GaussianFit
from demur.encoding.images.collection import Images
from demur.encoding.images.embedder import ImageEmbedder
from demur.encoding.images.encoder import (
    EncodedImages,
    ImageEncoder,
    mean_thumbnails,
    points_per_thumbnail,
)
from demur.encoding.images.listing import images_of
from demur.encoding.images.patches import Patches, Patching
from demur.encoding.images.resized import Resized
from demur.encoding.images.traits import TraitRanges
from demur.encoding.pretrained.cache import EmbeddingCache
from demur.encoding.pretrained.embedder import Origin
from demur.encoding.pretrained.space import EmbeddingSpace
from demur.encoding.space import index_chunks
from demur.errors import InputError
from demur.notices import is_showing, warn
from demur.progress import progress_bar
from demur.saved import Tree

BATCH_PIXELS = {"cpu": 2**18, "cuda": 2**23}
SLOW_BATCH = 16
"""Patches take up to a second an image, and progress is shown batch by batch."""


class Embeddings(Resized):
    """The images pass through in small batches, and only `embeddings` [N, D] stay."""

    def __init__(self, images: Images, embedder: ImageEmbedder, verbose: bool = False) -> None:
        super().__init__(images, (3, embedder.side, embedder.side))
        self.embeddings = torch.empty(0, 0)
        self._keys: list[bytes] = []
        cache = EmbeddingCache(embedder.origin.cache)
        batch_size = min(max(BATCH_PIXELS[embedder.device.type] // embedder.side**2, 1), 256)
        with progress_bar("Embedding images", len(images), verbose) as report:
            for index in index_chunks(len(images), batch_size) if len(images) else ():
                levels = [self._read(row) for row in index.tolist()]
                keys = [embedder.key(image.tobytes()) for image in levels]
                batch = torch.from_numpy(embedder.embed_batch(keys, levels, cache))
                if not len(self.embeddings):
                    self.embeddings = batch.new_empty(len(images), batch.shape[1])
                self.embeddings[index] = batch
                self._keys += keys
                report(len(self._keys))

    def __getitem__(self, index: Tensor, /) -> Tensor:
        return self.embeddings[index]

    def hashes(self, index: Tensor) -> bytes:
        return b"".join(self._keys[row] for row in index.tolist())


@dataclass
class EmbeddingEncoder(ImageEncoder):
    """Embeddings of unit length, less their training mean, over one scale.

    One scale for all coordinates keeps the encoder's own notion of distance.
    """

    name = "embeddings"
    embedder: ImageEmbedder
    centre: Tensor
    scale: float
    traits: TraitRanges
    patching: Patching | None = None
    """Only for finding defects."""

    def __post_init__(self) -> None:
        self.space = EmbeddingSpace.noiseless(len(self.centre))
        if self.patching is not None:
            self.batch_size = SLOW_BATCH

    @property
    def profile(self) -> str:
        return self.name if self.patching is None else "patches"

    @classmethod
    def fit(
        cls, embedder: ImageEmbedder, x: Tensor, traits: TraitRanges, patching: Patching | None
    ) -> Self:
        unit = normalize(x, dim=1)
        centre = unit.mean(0)
        scale = float((unit - centre).square().mean().sqrt()) or 1.0
        return cls(embedder, centre, scale, traits, patching)

    def standardise(self, kept: Tensor) -> Tensor:
        return (normalize(kept, dim=1) - self.centre.to(kept)) / self.scale

    def encode(self, inputs: Any) -> EncodedImages:
        return self.encoded(Embeddings(images_of(inputs), self.embedder, is_showing()))

    def encoded(self, embeddings: Embeddings) -> EncodedImages:
        if self.patching is None:
            return EncodedImages(self, embeddings)
        patches = Patches(embeddings.images, self.embedder, self.patching)
        return EncodedImages(self, embeddings, patches)

    def decode(self, x: Tensor, stored: StoredInputs | None) -> NDArray[np.uint8]:
        no_way_back = "A pretrained encoder has no way back from embeddings to pixels"
        if stored is None or len(stored.points) < points_per_thumbnail(stored):
            raise InputError(f"{no_way_back}, and this model has no thumbnails to show.")
        warn(f"{no_way_back}, so each of these is the mean of five training images near a sample.")
        nearest = stored.index.nearest(x, points_per_thumbnail(stored))[1]
        return mean_thumbnails(stored, nearest)[:, 0].numpy()

    def chain_starts(
        self, count: int, generator: Generator, stored: StoredInputs | None, gaussian: GaussianFit
    ) -> Tensor:
        return self.space.clamp(gaussian.draw(count, generator).float())

    def to_tree(self) -> Tree:
        return {
            "origin": self.embedder.origin.to_tree(),
            "side": self.embedder.side,
            "preparations": self.embedder.preparations,
            "traits": self.traits.to_tree(),
            "centre": self.centre,
            "scale": self.scale,
            "patching": self.patching and self.patching.to_tree(),
        }

    @classmethod
    def from_tree(cls, tree: Tree, device: torch.device) -> Self:
        origin = Origin.from_tree(tree["origin"])
        embedder = ImageEmbedder(origin, device, tree["side"], tree["preparations"])
        traits = TraitRanges.from_tree(tree["traits"])
        patching = tree["patching"] and Patching.from_tree(tree["patching"])
        return cls(embedder, tree["centre"], tree["scale"], traits, patching)
