"""Encoded table rows, and ways to break their structure."""

import torch
from torch import Generator, Tensor

from demur.encoding.space import InputSpace
from demur.randomness import integers, normal, uniform

BOX_MARGIN = 3.0


class TableSpace(InputSpace):
    """Vectors of roughly unit scale: numbers, and marks such as one-hot categories.

    `low` and `high` bound the numbers seen in training, which stand at `numbers`, or else first.
    `columns` [D] names the column that each coordinate belongs to, so that a column's coordinates
    are always replaced together.
    """

    kind = "table"

    def __init__(
        self,
        low: Tensor,
        high: Tensor,
        columns: Tensor | None = None,
        numbers: Tensor | None = None,
    ) -> None:
        self.low, self.high, self.n_numbers = low, high, len(low)
        self.numbers = torch.arange(len(low)) if numbers is None else numbers
        self.columns = self.numbers if columns is None else columns
        self.n_columns, self.shape = int(self.columns.max()) + 1, (len(self.columns),)
        zeros = low.new_zeros(self.shape)
        if len(zeros) > len(low):
            # Noise on a one-hot column would make negatives trivial to spot.
            self.movable = zeros.index_fill(0, self.numbers, 1)
        self._floor = zeros.index_copy(0, self.numbers, low - BOX_MARGIN)
        self._ceiling = (zeros + 1).index_copy(0, self.numbers, high + BOX_MARGIN)

    @classmethod
    def around(cls, x: Tensor) -> "TableSpace":
        """The space of standardised numeric rows like `x` [N, D]."""
        return cls(x.amin(0).cpu(), x.amax(0).cpu())

    def clamp(self, x: Tensor) -> Tensor:
        return x.clamp(self._floor.to(x), self._ceiling.to(x))

    def corrupt(self, x: Tensor, generator: Generator) -> Tensor:
        swapped = self._swap_columns(x, generator)
        if not self.n_numbers:
            return swapped
        floor, ceiling = self._floor.to(x), self._ceiling.to(x)
        noise = normal(generator, *x.shape) * (0.2 + 0.8 * uniform(generator, len(x), 1))
        anywhere = floor + (ceiling - floor) * uniform(generator, *x.shape)
        choice = uniform(generator, len(x), 1)
        move = torch.where(choice < 0.7, self._jolt(x, generator), noise)
        move = torch.where(choice < 0.95, move, anywhere - x)
        return self.clamp(torch.where(choice < 0.4, swapped, x + self.restrict(move)))

    def _swap_columns(self, x: Tensor, generator: Generator) -> Tensor:
        """Take some of each row's columns, at least one, from other rows."""
        draws = uniform(generator, len(x), self.n_columns)
        share = 0.2 + 0.6 * uniform(generator, len(x), 1)
        chosen = draws <= torch.maximum(share, draws.amin(1, keepdim=True))
        own = torch.arange(len(x), device=x.device)[:, None]
        donors = torch.where(chosen, integers(generator, len(x), *draws.shape), own)
        return x.gather(0, donors[:, self.columns.to(x.device)])

    def _jolt(self, x: Tensor, generator: Generator) -> Tensor:
        """A move of one number in each row, by one to five standard deviations."""
        size = 2 * uniform(generator, len(x), 1) - 1
        column = self.numbers.to(x.device)[integers(generator, self.n_numbers, len(x), 1)]
        return torch.zeros_like(x).scatter_(1, column, (size.sign() + 4 * size).to(x))
