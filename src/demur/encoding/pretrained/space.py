"""Embeddings as inputs: the noise that trains on them, and how to break them."""

from typing import Self

import torch
from torch import Generator, Tensor
from torch.nn.functional import normalize

from demur.encoding.space import InputSpace
from demur.randomness import normal, uniform

BOX = 10.0
NOISE_SIZES = (0.5, 1.5)
SWAPPED_SHARES = (0.1, 0.5)


class EmbeddingSpace(InputSpace):
    """Centred vectors whose coordinates have a root mean square of `unit`.

    `jitter` is the size of the noise in training, for all coordinates or for each.
    """

    kind = "embedding"

    def __init__(
        self, jitter: float | Tensor, deviations: Tensor, blends: bool = True, unit: float = 1.0
    ) -> None:
        self.shape = (deviations.shape[1],)
        self.jitter = jitter
        self.deviations = deviations
        self.blends = blends
        self.unit = unit

    @classmethod
    def noiseless(cls, width: int, unit: float = 1.0, blends: bool = True) -> Self:
        return cls(0.0, torch.zeros(1, width), blends, unit)

    def clamp(self, x: Tensor) -> Tensor:
        return x.clamp(-BOX * self.unit, BOX * self.unit)

    def augment(self, x: Tensor, generator: Generator) -> Tensor:
        within_class = normal(generator, len(x), len(self.deviations)).to(x) @ self.deviations.to(x)
        size = self.jitter.to(x) if isinstance(self.jitter, Tensor) else self.jitter
        return x + within_class + size * self.unit * normal(generator, *x.shape).to(x)

    def corrupt(self, x: Tensor, generator: Generator) -> Tensor:
        """Random blends of a few embeddings, as the embedding of a new kind of thing often is."""
        if not self.blends:
            size = self.unit * (0.5 + uniform(generator, len(x), 1))
            return x + normal(generator, *x.shape).to(x) * size
        blended = normal(generator, len(x), len(x)).to(x) @ x
        own = uniform(generator, len(x), 1).to(x) / 2
        mixed = own * normalize(x, dim=1) + (1 - own) * normalize(blended, dim=1)
        return normalize(mixed, dim=1) * x.norm(dim=1, keepdim=True)


class PatchSpace(InputSpace):
    """The embeddings of patches, centred, and with a root mean square of 1."""

    kind = "patch"

    def __init__(self, width: int) -> None:
        self.shape = (width,)

    def clamp(self, x: Tensor) -> Tensor:
        return x.clamp(-BOX, BOX)

    def corrupt(self, x: Tensor, generator: Generator) -> Tensor:
        """Half get noise, and half take some of their coordinates from another patch."""
        strength = uniform(generator, len(x), 1).to(x)
        least, most = NOISE_SIZES
        noisy = x + least * (most / least) ** strength * normal(generator, *x.shape).to(x)
        low, high = SWAPPED_SHARES
        is_swapped = uniform(generator, *x.shape).to(x) < low + (high - low) * strength
        swapped = x.roll(1, 0).where(is_swapped, x)
        return noisy.where(uniform(generator, len(x), 1).to(x) < 0.5, swapped)
