"""Embeddings as inputs: the noise that trains on them, and how to break them."""

from typing import Self

import torch
from torch import Generator, Tensor
from torch.nn.functional import normalize

from demur.encoding.space import InputSpace
from demur.randomness import normal, uniform

BOX = 10.0
JITTER, CLASS_JITTER, QUANTITY_JITTER = 1.0, 1.5, 0.5
NOISY_UP_TO = 2000
"""With more training rows than this, the noise in training fades."""

N_DEVIATIONS = 1024


class EmbeddingSpace(InputSpace):
    """Centred vectors whose coordinates have a root mean square of `unit`."""

    kind = "embedding"

    def __init__(
        self, jitter: float, deviations: Tensor, blends: bool = True, unit: float = 1.0
    ) -> None:
        self.shape, self.jitter, self.deviations = (deviations.shape[1],), jitter, deviations
        self.blends, self.unit = blends, unit

    @classmethod
    def fit(cls, x: Tensor, strata: Tensor | None, has_targets: bool, unit: float = 1.0) -> Self:
        """With an `augment` that suits the training embeddings `x` [N, D] and their classes.

        Noise like the variation within a class teaches the members to ignore that variation, which
        few rows cannot do alone.
        """
        if not has_targets:
            # Blends of good examples of one kind are good examples too, so noise breaks them.
            return cls(0.0, torch.zeros(1, x.shape[1]), blends=False, unit=unit)
        strength = min(1.0, (NOISY_UP_TO / len(x)) ** 0.5)
        if strata is None:
            jitter = QUANTITY_JITTER if unit == 1 else JITTER
            return cls(strength * jitter, torch.zeros(1, x.shape[1]), unit=unit)
        sums = x.new_zeros(int(strata.max()) + 1, x.shape[1]).index_add_(0, strata, x)
        counts, x, strata = strata.bincount(), x[:N_DEVIATIONS], strata[:N_DEVIATIONS]
        deviations = x - sums[strata] / counts[strata, None]
        return cls(
            strength * JITTER, strength * CLASS_JITTER * deviations / len(x) ** 0.5, unit=unit
        )

    def clamp(self, x: Tensor) -> Tensor:
        return x.clamp(-BOX * self.unit, BOX * self.unit)

    def augment(self, x: Tensor, generator: Generator) -> Tensor:
        within_class = normal(generator, len(x), len(self.deviations)).to(x) @ self.deviations.to(x)
        return x + within_class + self.jitter * self.unit * normal(generator, *x.shape).to(x)

    def corrupt(self, x: Tensor, generator: Generator) -> Tensor:
        """Random blends of a few embeddings, as the embedding of a new kind of thing often is."""
        if not self.blends:
            size = self.unit * (0.5 + uniform(generator, len(x), 1))
            return x + normal(generator, *x.shape).to(x) * size
        blended = normal(generator, len(x), len(x)).to(x) @ x
        own = uniform(generator, len(x), 1).to(x) / 2
        mixed = own * normalize(x, dim=1) + (1 - own) * normalize(blended, dim=1)
        return normalize(mixed, dim=1) * x.norm(dim=1, keepdim=True)
