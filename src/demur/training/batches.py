"""Batches as a function of the step, so that resuming needs no state for them."""

from typing import NamedTuple

import torch
from torch import Tensor

from demur.encoding.space import Rows
from demur.randomness import derive_seed, draw_by_weight, seeded, uniform


class Dataset(NamedTuple):
    """Encoded inputs [N, ...] and their targets [N].

    Examples:
        >>> import torch
        >>> from demur import nn
        >>> len(nn.Dataset(torch.randn(32, 4), torch.zeros(32)).y)
        32
    """

    x: Rows
    y: Tensor


class BatchOrder:
    """`n_streams` independent passes over the rows, reshuffled at every epoch.

    The rows left over at the end of an epoch are skipped, so every batch is full. With `weights`,
    each pass draws the rows in proportion to them.
    """

    def __init__(
        self, n_rows: int, batch_size: int, n_streams: int, seed: int, weights: Tensor | None = None
    ) -> None:
        self.weights = weights
        self.n_rows = n_rows
        self.n_streams = n_streams
        self.seed = seed
        self.batch_size = min(batch_size, n_rows)
        self._epoch = -1
        self._orders = torch.empty(0)

    def at(self, step: int) -> Tensor:
        """The rows of each stream's batch: [n_streams, batch_size]."""
        epoch, position = divmod(step, self.n_rows // self.batch_size)
        if epoch != self._epoch:
            generator = seeded(derive_seed(self.seed, epoch))
            orders = [
                torch.randperm(self.n_rows, generator=generator) for _ in range(self.n_streams)
            ]
            if self.weights is not None:
                offsets = uniform(generator, self.n_streams).tolist()
                pairs = zip(offsets, orders, strict=True)
                orders = [draw_by_weight(self.weights, offset)[order] for offset, order in pairs]
            self._epoch = epoch
            self._orders = torch.stack(orders)
        return self._orders[:, position * self.batch_size : (position + 1) * self.batch_size]
