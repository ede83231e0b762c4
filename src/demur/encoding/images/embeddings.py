"""Images as the embeddings of a frozen encoder."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor
from torch.nn.functional import normalize

from demur.encoding.encoder import StoredInputs
from demur.encoding.gaussian import GaussianFit
from demur.encoding.images.backbone import Backbone, load_backbone
from demur.encoding.images.collection import Images
from demur.encoding.images.encoder import (
    EncodedImages,
    ImageEncoder,
    mean_thumbnails,
    points_per_thumbnail,
)
from demur.encoding.images.listing import images_of
from demur.encoding.images.resized import Resized, as_tensor
from demur.encoding.images.traits import TraitRanges
from demur.encoding.pretrained.cache import EmbeddingCache
from demur.encoding.pretrained.embedder import Embedder, Origin
from demur.encoding.pretrained.space import EmbeddingSpace
from demur.encoding.space import index_chunks
from demur.errors import InputError
from demur.notices import warn
from demur.progress import progress_bar
from demur.saved import Tree

BATCH_PIXELS = {"cpu": 2**18, "cuda": 2**23}


@dataclass
class ImageEmbedder(Embedder):
    side: int
    """Images are embedded as squares of so many pixels."""
    preparations: list[dict[str, Any]] = field(default_factory=list)
    """Overrides of the encoder's own settings for pixels, if the model may have had such. The
    fingerprint tells which."""

    def _candidates(self) -> Iterator[Backbone]:
        for overrides in (*self.preparations, None):
            yield load_backbone(self.origin.source, self.origin.revision, self.device, overrides)

    def _compute(self, items: list[NDArray[np.uint16]]) -> Tensor:
        x = as_tensor(np.stack(items)).to(self.device)
        # Rounding depends on the batch's size, which depends on what the cache held.
        batches = x.split(1) if self.device.type == "cpu" else [x]
        return torch.cat([self.encoder.embed(batch) for batch in batches]).cpu()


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

    def __post_init__(self) -> None:
        self.space = EmbeddingSpace.noiseless(len(self.centre))

    @classmethod
    def fit(cls, embedder: ImageEmbedder, x: Tensor, traits: TraitRanges) -> Self:
        unit = normalize(x, dim=1)
        centre = unit.mean(0)
        scale = float((unit - centre).square().mean().sqrt()) or 1.0
        return cls(embedder, centre, scale, traits)

    def standardise(self, kept: Tensor) -> Tensor:
        return (normalize(kept, dim=1) - self.centre.to(kept)) / self.scale

    def encode(self, inputs: Any) -> EncodedImages:
        return EncodedImages(self, Embeddings(images_of(inputs), self.embedder))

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
        }

    @classmethod
    def from_tree(cls, tree: Tree, device: torch.device) -> Self:
        origin = Origin.from_tree(tree["origin"])
        embedder = ImageEmbedder(origin, device, tree["side"], tree["preparations"])
        return cls(embedder, tree["centre"], tree["scale"], TraitRanges.from_tree(tree["traits"]))
