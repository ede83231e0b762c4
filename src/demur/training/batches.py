"""Batches as a function of the step, so that resuming needs no state for them."""

from typing import NamedTuple

import torch
from torch import Tensor

from demur.encoding.space import Rows
from demur.randomness import derive_seed, seeded


class Dataset(NamedTuple):
    """Encoded inputs [N, ...] and their targets [N]."""

    x: Rows
    y: Tensor


class BatchOrder:
    """`n_streams` independent passes over the rows, reshuffled at every epoch.

    The rows left over at the end of an epoch are skipped, so every batch is full.
    """

    def __init__(self, n_rows: int, batch_size: int, n_streams: int, seed: int) -> None:
        self.n_rows, self.n_streams, self.seed = n_rows, n_streams, seed
        self.batch_size = min(batch_size, n_rows)
        self._epoch, self._orders = -1, torch.empty(0)

    def at(self, step: int) -> Tensor:
        """The rows of each stream's batch: [n_streams, batch_size]."""
        epoch, position = divmod(step, self.n_rows // self.batch_size)
        if epoch != self._epoch:
            generator = seeded(derive_seed(self.seed, epoch))
            orders = [
                torch.randperm(self.n_rows, generator=generator) for _ in range(self.n_streams)
            ]
            self._epoch, self._orders = epoch, torch.stack(orders)
        return self._orders[:, position * self.batch_size : (position + 1) * self.batch_size]
