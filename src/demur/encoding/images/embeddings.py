"""Images as the embeddings of a frozen encoder."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor
from torch.nn.functional import normalize

from demur.encoding.encoder import TrainingRows
from demur.encoding.images.backbone import Backbone, load_backbone
from demur.encoding.images.collection import Images
from demur.encoding.images.encoder import EncodedImages, Gallery, ImageEncoder
from demur.encoding.images.listing import images_of
from demur.encoding.images.resized import Resized, as_tensor
from demur.encoding.pretrained.cache import EmbeddingCache
from demur.encoding.pretrained.hub import IF_MOVED
from demur.encoding.pretrained.space import EmbeddingSpace
from demur.encoding.space import index_chunks
from demur.errors import InputError, warn
from demur.neighbours import nearest
from demur.precision import without_autocast
from demur.progress import progress_bar
from demur.saved import Saved, Tree

BATCH_PIXELS = {"cpu": 2**18, "cuda": 2**23}


@dataclass(frozen=True)
class Origin(Saved):
    """Which encoder made a model's embeddings, and from squares of which `side`."""

    keys = "source revision fingerprint side cache"
    source: str
    revision: str | None
    fingerprint: str
    side: int
    cache: bool


@dataclass
class Embedder:
    origin: Origin
    device: torch.device

    @cached_property
    def backbone(self) -> Backbone:
        """Loaded on first use, so that opening a model file fetches nothing."""
        origin = self.origin
        try:
            backbone = load_backbone(
                origin.source, origin.revision, self.device, origin.fingerprint
            )
        except InputError as error:
            raise InputError(f"{error} {IF_MOVED}") from error
        if backbone.fingerprint != origin.fingerprint:
            raise InputError(f"{origin.source} has other weights than in training. {IF_MOVED}")
        return backbone


class Embeddings(Resized):
    """The images pass through in small batches, and only `embeddings` [N, D] stay."""

    def __init__(self, images: Images, embedder: Embedder, verbose: bool = False) -> None:
        origin = embedder.origin
        super().__init__(images, (3, origin.side, origin.side))
        self.embedder, self.embeddings = embedder, torch.empty(0, 0)
        self._keys: list[bytes] = []
        cache = EmbeddingCache(origin.cache)
        batch_size = min(max(BATCH_PIXELS[embedder.device.type] // origin.side**2, 1), 256)
        with progress_bar("Embedding images", len(images), verbose) as report:
            for index in index_chunks(len(images), batch_size) if len(images) else ():
                batch = self._embed([self._read(row) for row in index.tolist()], cache)
                if not len(self.embeddings):
                    self.embeddings = batch.new_empty(len(images), batch.shape[1])
                self.embeddings[index] = batch
                report(int(index[-1]) + 1)

    def _embed(self, batch: list[NDArray[np.uint16]], cache: EmbeddingCache) -> Tensor:
        embedder, salt = self.embedder, self.embedder.origin.fingerprint.encode()
        keys = [hashlib.sha256(salt + levels.tobytes()).digest() for levels in batch]
        self._keys += keys
        known = cache.find(keys)
        if new := {k: levels for k, levels in zip(keys, batch, strict=True) if k not in known}:
            x = as_tensor(np.stack(list(new.values()))).to(embedder.device)
            with without_autocast():
                computed = dict(zip(new, embedder.backbone.embed(x).cpu().numpy(), strict=True))
            cache.add(computed)
            known |= computed
        return torch.from_numpy(np.stack([known[key] for key in keys]))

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
    embedder: Embedder
    centre: Tensor
    scale: float
    gallery: Gallery
    space: EmbeddingSpace

    @classmethod
    def fit(
        cls,
        embedder: Embedder,
        x: Tensor,
        strata: Tensor | None,
        has_targets: bool,
        gallery: Gallery,
    ) -> Self:
        centre = (unit := normalize(x, dim=1)).mean(0)
        scale = float((unit - centre).square().mean().sqrt()) or 1.0
        space = EmbeddingSpace.fit((unit - centre) / scale, strata, has_targets)
        return cls(embedder, centre, scale, gallery, space)

    def standardise(self, kept: Tensor) -> Tensor:
        return (normalize(kept, dim=1) - self.centre.to(kept)) / self.scale

    def encode(self, inputs: Any) -> EncodedImages:
        return EncodedImages(self, Embeddings(images_of(inputs), self.embedder))

    def decode(self, x: Tensor, training: TrainingRows) -> NDArray[np.uint8]:
        no_way_back = "A pretrained encoder has no way back from embeddings to pixels"
        if not len(training.bank):
            raise InputError(f"{no_way_back}, and this model stores no training images to show.")
        warn(f"{no_way_back}, so these are the training images nearest to the samples.")
        return self.gallery.thumbnails[nearest(x, training.bank, 1)[1][:, 0]].numpy()

    def chain_starts(self, count: int, generator: Generator, training: TrainingRows) -> Tensor:
        return self.space.clamp(training.draw(count, generator).float())

    def to_tree(self) -> Tree:
        parts = {"origin": self.embedder.origin.to_tree(), "gallery": self.gallery.to_tree()}
        return parts | {"centre": self.centre, "scale": self.scale}

    @classmethod
    def from_tree(cls, tree: Tree, device: torch.device) -> Self:
        embedder, centre = Embedder(Origin.from_tree(tree["origin"]), device), tree["centre"]
        noiseless = EmbeddingSpace(0.0, torch.zeros(1, len(centre)))
        return cls(embedder, centre, tree["scale"], Gallery.from_tree(tree["gallery"]), noiseless)
