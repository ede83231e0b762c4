"""Telling whether rows that should be new were trained on.

Each training row sets one bit of a small table, as in a Bloom filter. A fifth of all other rows
hit a set bit too, so the table speaks of a batch, and says little of any one row.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import beta, binom
from torch import Tensor

from demur.encoding.encoder import Encoded
from demur.errors import InputError
from demur.randomness import normal, seeded
from demur.saved import Saved

N_PROBED = 2000
SIGNIFICANCE = 1e-4
BITS_PER_ROW = 4
STEP = 1e-3
"""Per coordinate. It is wide beside an embedding's last digits, which depend on its batch."""
_MIXERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0xD6E8FEB86659FD93], np.uint64)


def _hashes(points: Tensor, directions: Tensor) -> NDArray[np.uint64]:
    steps = (points @ directions).nan_to_num(0, 0, 0).round().long().numpy()
    mixed = (steps.astype(np.uint64) * _MIXERS).sum(1)
    return ((mixed ^ (mixed >> np.uint64(32))) * _MIXERS[0]) >> np.uint64(16)


@dataclass(frozen=True)
class BloomFilter(Saved):
    keys = "directions bits chance"
    directions: Tensor
    bits: Tensor
    """uint8, eight in each."""
    chance: float
    """At most so many new rows hit a set bit: by luck, or because the data repeats itself."""

    @classmethod
    def of(cls, points: Tensor, copied_share: float = 0.0) -> Self:
        """`copied_share` of the rows had copies, which are not among `points`."""
        n_rows, width = points.shape
        directions = normal(seeded(0), width, len(_MIXERS)).float() / (STEP * width**0.5)
        hashes = _hashes(points, directions)
        bits = np.zeros(8 * (BITS_PER_ROW * n_rows // 8 + 1), bool)
        bits[hashes % len(bits)] = True
        n_alone = int((np.unique(hashes, return_counts=True)[1] == 1).sum())
        novel_share = beta.ppf(0.05, n_alone, n_rows + 1 - n_alone) if n_alone else 0.0
        chance = 1 - float(novel_share * (1 - copied_share) * (1 - bits.mean()))
        return cls(directions, torch.from_numpy(np.packbits(bits)), chance)

    @property
    def repeated_share(self) -> float:
        """At most so many new rows equal a training row, because the data repeats itself."""
        by_luck = float(np.unpackbits(self.bits.numpy()).mean())
        return max(self.chance - by_luck, 0.0) / max(1 - by_luck, 1e-9)

    def share_known(self, points: Tensor) -> float:
        """About how many of `points` are training rows, or 0 if chance explains the hits."""
        bits = np.unpackbits(self.bits.numpy())
        is_hit = bits[np.unique(_hashes(points, self.directions)) % len(bits)]
        if binom.sf(int(is_hit.sum()) - 1, len(is_hit), self.chance) > SIGNIFICANCE:
            return 0.0
        return float(is_hit.mean() - self.chance) / (1 - self.chance)


def training_rows_among(seen: BloomFilter | None, encoded: Encoded, rows: Tensor) -> str:
    """A sentence on how many of `rows` were `seen` in training, if more than new ones would be."""
    if encoded.is_the_training_set():
        return f"These {encoded.encoder.noun} have the very targets that the model was fitted on."
    if seen is None or not len(rows):
        return ""
    some = rows[torch.randperm(len(rows), generator=seeded(0))[:N_PROBED]]
    [points] = encoded.collect(lambda chunk: (chunk.points.float(),), some)
    if not (share := seen.share_known(points)):
        return ""
    noun = encoded.encoder.noun
    return f"About {share:.0%} of these {noun} are training {noun} of this model."


def refuse_training_rows(seen: BloomFilter | None, encoded: Encoded, rows: Tensor) -> None:
    if found := training_rows_among(seen, encoded, rows):
        raise InputError(
            f"{found} It fits those better than new ones, so calibrated on them, it would cover "
            "too little and flag too much. Give only rows that took no part in its training."
        )
