"""A frozen encoder of images or of text, loaded when it is first needed, with a cache."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.encoding.pretrained.cache import EmbeddingCache
from demur.encoding.pretrained.hub import IF_MOVED
from demur.encoding.pretrained.weights import Fingerprints
from demur.errors import InputError
from demur.saved import Saved
from demur.torch_settings import standard_torch


@dataclass(frozen=True)
class Origin(Saved):
    """Which encoder made a model's embeddings."""

    keys = "source revision fingerprint cache stored_fingerprint"
    source: str
    revision: str | None
    fingerprint: str
    cache: bool
    stored_fingerprint: str | None = None

    @classmethod
    def of(cls, source: str, revision: str | None, found: Fingerprints, cache: bool) -> Self:
        return cls(source, revision, found.loaded, cache, found.stored)

    def is_among(self, found: Fingerprints) -> bool:
        return self.fingerprint in found or self.stored_fingerprint in found

    def __str__(self) -> str:
        return self.source + (f" (revision {self.revision[:7]})" if self.revision else "")


@dataclass
class Embedder(ABC):
    origin: Origin
    device: torch.device

    @abstractmethod
    def _candidates(self) -> Iterator[Any]:
        """The encoder, with each of the settings that the model may have had."""

    @abstractmethod
    def _compute(self, items: list[Any]) -> Tensor:
        """[B, D], on the CPU."""

    @cached_property
    def encoder(self) -> Any:
        """Opening a model file fetches nothing."""
        try:
            for encoder in self._candidates():
                if self.origin.is_among(encoder.fingerprints):
                    return encoder
        except InputError as error:
            raise InputError(f"{error} {IF_MOVED}") from error
        raise InputError(f"{self.origin.source} has other weights than in training. {IF_MOVED}")

    def __getstate__(self) -> dict[str, Any]:
        """A pickle, like a model file, goes without the encoder's weights."""
        return {name: value for name, value in vars(self).items() if name != "encoder"}

    def key(self, content: bytes) -> bytes:
        return hashlib.sha256(self.origin.fingerprint.encode() + content).digest()

    def embed_batch(
        self, keys: list[bytes], items: list[Any], cache: EmbeddingCache
    ) -> NDArray[np.float32]:
        known = cache.find(keys)
        if new := {key: item for key, item in zip(keys, items, strict=True) if key not in known}:
            with standard_torch():
                vectors = self._compute(list(new.values())).numpy()
            computed = dict(zip(new, vectors, strict=True))
            cache.add(computed)
            known |= computed
        return np.stack([known[key] for key in keys])
