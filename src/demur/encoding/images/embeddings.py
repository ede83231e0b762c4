"""Images as the embeddings of a frozen encoder."""

import hashlib
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor
from torch.nn.functional import normalize

from demur.encoding.images.backbone import Backbone, load_backbone
from demur.encoding.images.collection import Images, as_images
from demur.encoding.images.embedding_cache import EmbeddingCache
from demur.encoding.images.encoder import EncodedImages, Gallery, ImageEncoder, as_tensor
from demur.encoding.space import InputSpace, index_chunks
from demur.errors import InputError
from demur.progress import progress_bar
from demur.randomness import normal, uniform

BATCH_PIXELS = 2**18
BOX = 10.0
JITTER, CLASS_JITTER, QUANTITY_JITTER = 1.0, 1.5, 0.5
NOISY_UP_TO = 2000
"""With more training images than this, the noise in training fades."""

N_DEVIATIONS = 1024


class EmbeddingSpace(InputSpace):
    """Centred vectors whose coordinates have a root mean square of 1."""

    kind = "embedding"

    def __init__(self, width: int) -> None:
        self.shape, self.jitter, self.deviations = (width,), 0.0, torch.zeros(1, width)

    def shape_noise(self, x: Tensor, y: Tensor) -> None:
        """Fit `augment` to the training embeddings `x` [N, D] and their targets.

        Noise like the variation within a class teaches the members to ignore that variation, which
        few images cannot do alone.
        """
        strength = min(1.0, (NOISY_UP_TO / len(x)) ** 0.5)
        if y.is_floating_point():
            self.jitter = strength * QUANTITY_JITTER
            return
        sums = x.new_zeros(int(y.max()) + 1, x.shape[1]).index_add_(0, y, x)
        counts, x, y = y.bincount(), x[:N_DEVIATIONS], y[:N_DEVIATIONS]
        deviations = x - sums[y] / counts[y, None]
        self.jitter = strength * JITTER
        self.deviations = strength * CLASS_JITTER * deviations / len(x) ** 0.5

    def clamp(self, x: Tensor) -> Tensor:
        return x.clamp(-BOX, BOX)

    def augment(self, x: Tensor, generator: Generator) -> Tensor:
        within_class = normal(generator, len(x), len(self.deviations)).to(x) @ self.deviations.to(x)
        return x + within_class + self.jitter * normal(generator, *x.shape).to(x)

    def corrupt(self, x: Tensor, generator: Generator) -> Tensor:
        """Random blends of a few embeddings, as the embedding of a new kind of thing often is."""
        blended = normal(generator, len(x), len(x)).to(x) @ x
        own = uniform(generator, len(x), 1).to(x) / 2
        mixed = own * normalize(x, dim=1) + (1 - own) * normalize(blended, dim=1)
        return normalize(mixed, dim=1) * x.norm(dim=1, keepdim=True)


@dataclass(frozen=True)
class Origin:
    """Which encoder made a model's embeddings, and from squares of which `side`."""

    source: str
    revision: str | None
    fingerprint: str
    side: int
    cache: bool


class EmbeddingEncoder(ImageEncoder):
    """Embeddings of unit length, less their training mean, over one scale.

    One scale for all coordinates keeps the encoder's own notion of distance.
    """

    name = "embeddings"
    space: EmbeddingSpace

    def __init__(self, origin: Origin, device: torch.device) -> None:
        self.origin, self.device, self.gallery = origin, device, Gallery()
        self.picture_shape = (3, origin.side, origin.side)

    def standardise_by(self, embeddings: Tensor) -> None:
        unit = normalize(embeddings, dim=1)
        self._set_scaling(unit.mean(0), float((unit - unit.mean(0)).square().mean().sqrt()) or 1.0)

    def _set_scaling(self, centre: Tensor, scale: float) -> None:
        self.centre, self.scale, self.space = centre, scale, EmbeddingSpace(len(centre))

    def standardise(self, embeddings: Tensor) -> Tensor:
        return (normalize(embeddings, dim=1) - self.centre.to(embeddings)) / self.scale

    @cached_property
    def backbone(self) -> Backbone:
        """Loaded on first use, so that opening a model file fetches nothing."""
        origin = self.origin
        advice = (
            "If the encoder that this model was trained with has moved, open the model with "
            "demur.load(path, network=demur.Pretrained(new_place)) and save it again."
        )
        try:
            backbone = load_backbone(origin.source, origin.revision, self.device)
        except InputError as error:
            raise InputError(f"{error} {advice}") from error
        if backbone.fingerprint != origin.fingerprint:
            raise InputError(f"{origin.source} has other weights than in training. {advice}")
        return backbone

    def encode(self, inputs: Any, verbose: bool = False) -> "EmbeddedImages":
        return EmbeddedImages(self, as_images(inputs), verbose)

    def decode(self, x: Tensor) -> NDArray[np.float32]:
        """Embeddings of unit length. The encoder has no way back to pixels."""
        return (x * self.scale + self.centre).numpy()

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "origin": asdict(self.origin),
            "centre": self.centre,
            "scale": self.scale,
            "gallery": vars(self.gallery),
        }

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> "EmbeddingEncoder":
        encoder = cls(Origin(**state["origin"]), torch.device("cpu"))
        encoder._set_scaling(state["centre"], state["scale"])
        encoder.gallery = Gallery(**state["gallery"])
        return encoder

    def move_to(self, device: torch.device) -> None:
        self.device = device


class EmbeddedImages(EncodedImages):
    """The images pass through in small batches, and only `embeddings` [N, D] stay."""

    encoder: EmbeddingEncoder

    def __init__(self, encoder: EmbeddingEncoder, images: Images, verbose: bool) -> None:
        super().__init__(encoder, images)
        self.embeddings, cache = torch.empty(0, 0), EmbeddingCache(encoder.origin.cache)
        batch_size = min(max(BATCH_PIXELS // encoder.origin.side**2, 1), 256)
        with progress_bar("Embedding images", len(images), verbose) as report:
            for index in index_chunks(len(images), batch_size) if len(images) else ():
                batch = self._embed([self._read(row) for row in index.tolist()], cache)
                if not len(self.embeddings):
                    self.embeddings = batch.new_empty(len(images), batch.shape[1])
                self.embeddings[index] = batch
                report(int(index[-1]) + 1)

    def _embed(self, batch: list[NDArray[np.uint16]], cache: EmbeddingCache) -> Tensor:
        encoder, salt = self.encoder, self.encoder.origin.fingerprint.encode()
        keys = [hashlib.sha256(salt + levels.tobytes()).digest() for levels in batch]
        known = cache.find(keys)
        if new := {
            key: levels for key, levels in zip(keys, batch, strict=True) if key not in known
        }:
            x = as_tensor(np.stack(list(new.values()))).to(encoder.device)
            computed = dict(zip(new, encoder.backbone.embed(x).cpu().numpy(), strict=True))
            cache.add(computed)
            known |= computed
        return torch.from_numpy(np.stack([known[key] for key in keys]))

    def __getitem__(self, index: Tensor, /) -> Tensor:
        return self.encoder.standardise(self.embeddings[index])
