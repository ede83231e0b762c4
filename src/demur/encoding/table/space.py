"""Encoded table rows, and ways to break their structure."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from demur.encoding.space import InputSpace
from demur.randomness import integers, normal, uniform

BOX_MARGIN = 3.0
OWN_SHARE = 0.4
"""Of corrupted rows, so many have one of their `spaces` broken, and nothing else."""


class TableSpace(InputSpace):
    """Vectors of roughly unit scale: numbers, and marks such as one-hot categories.

    `low` and `high` bound the numbers seen in training, which stand at `numbers`, or else first.
    `columns` [D] names the column that each coordinate belongs to, so that a column's coordinates
    are always replaced together. `spaces` are runs of coordinates, by their starts, that break and
    vary in their own way, as embeddings do.

    Examples:
        >>> import torch
        >>> from demur import nn
        >>> x = torch.randn(32, 4)
        >>> nn.TableSpace.around(x).corrupt(x, torch.Generator()).shape
        torch.Size([32, 4])
    """

    kind = "table"

    def __init__(
        self,
        low: Tensor,
        high: Tensor,
        columns: Tensor | None = None,
        numbers: Tensor | None = None,
        spaces: Sequence[tuple[int, InputSpace]] = (),
    ) -> None:
        self.low = low
        self.high = high
        self.n_numbers = len(low)
        self.numbers = torch.arange(len(low)) if numbers is None else numbers
        self.columns = self.numbers if columns is None else columns
        self.n_columns, self.shape = int(self.columns.max()) + 1, (len(self.columns),)
        zeros = low.new_zeros(self.shape)
        if len(zeros) > len(low):
            # Noise on a one-hot column would make negatives trivial to spot.
            self.movable = zeros.index_fill(0, self.numbers, 1)
        self._floor = zeros.index_copy(0, self.numbers, low - BOX_MARGIN)
        self._ceiling = (zeros + 1).index_copy(0, self.numbers, high + BOX_MARGIN)
        self._spaces = [(slice(start, start + space.shape[0]), space) for start, space in spaces]
        for part, space in self._spaces:
            ends = space.clamp(torch.tensor([[-torch.inf], [torch.inf]]).expand(2, *space.shape))
            self._floor[part], self._ceiling[part] = ends
            if self.movable is not None:
                self.movable[part] = 1
        if len(spaces) == self.n_columns:
            self.kind = spaces[0][1].kind

    @classmethod
    def around(cls, x: Tensor) -> "TableSpace":
        """The space of standardised numeric rows like `x` [N, D]."""
        return cls(x.amin(0).cpu(), x.amax(0).cpu())

    def clamp(self, x: Tensor) -> Tensor:
        return x.clamp(self._floor.to(x), self._ceiling.to(x))

    def augment(self, x: Tensor, generator: Generator) -> Tensor:
        varied = x.clone() if self._spaces else x
        for part, space in self._spaces:
            varied[:, part] = space.augment(x[:, part], generator)
        return varied

    def corrupt(self, x: Tensor, generator: Generator) -> Tensor:
        broken = self._corrupt_columns(x, generator)
        if not self._spaces:
            return broken
        # Swapping a table's only column would break nothing.
        share = (OWN_SHARE if self.n_columns > 1 else 1) / len(self._spaces)
        chosen = (uniform(generator, len(x), 1) / share).long()
        for number, (part, space) in enumerate(self._spaces):
            own = x.clone()
            own[:, part] = space.corrupt(x[:, part], generator)
            broken = torch.where(chosen == number, own, broken)
        return broken

    def _corrupt_columns(self, x: Tensor, generator: Generator) -> Tensor:
        swapped = self._swap_columns(x, generator)
        if not self.n_numbers:
            return swapped
        floor = self._floor.to(x)
        ceiling = self._ceiling.to(x)
        noise = normal(generator, *x.shape) * (0.2 + 0.8 * uniform(generator, len(x), 1))
        anywhere = floor + (ceiling - floor) * uniform(generator, *x.shape)
        choice = uniform(generator, len(x), 1)
        move = torch.where(choice < 0.7, self._jolt(x, generator), noise)
        move = torch.where(choice < 0.95, move, anywhere - x)
        for part, _ in self._spaces:
            move[:, part] = 0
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
