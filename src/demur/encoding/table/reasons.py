"""What is strange about a row, in the user's columns and units."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from demur.encoding.scaling import Floats
from demur.encoding.schema import Cells
from demur.encoding.table.categories import CategoryBlock
from demur.encoding.table.layout import Layout
from demur.neighbours import nearest

N_SIMILAR = 12
N_SUSPECTS = 4
NOTABLE = 2.0
"""A cell this many spreads away from the similar rows is worth naming."""

SPREADS_PER_NAT = 2.0
MANY_COLUMNS = 200
"""Beyond this, a suspect's part is taken off the whole distances, in place of a new search."""


class Reasons:
    """Compares each cell with the stored rows that are most like its row in the *other* columns.
    A text is compared with the stored texts that are most like it."""

    def __init__(self, layout: Layout, cells: Cells, bank: Tensor) -> None:
        self.layout, self.cells, self.bank = layout, cells, bank
        self.columns, self.n_columns = layout.space.columns, len(layout.names)

    def _gaps(self, points: Tensor, similar: Tensor) -> Tensor:
        """Each column's squared distance from the mean of the rows `similar` [B, k]."""
        squares = ((points - self.bank[similar].mean(1)) / self.layout.weights).square()
        return points.new_zeros(len(points), self.n_columns).index_add_(1, self.columns, squares)

    @cached_property
    def _usual_gaps(self) -> Tensor:
        """How far an ordinary row is from its neighbours, in each column."""
        sample = self.bank[:256]
        similar = nearest(sample, self.bank, N_SIMILAR + 1)[1]
        gaps = self._gaps(sample, similar[:, min(1, similar.shape[1] - 1) :])
        return gaps.clamp_max(4).mean(0).sqrt().clamp_min(0.05)

    def _compare(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For B rows: each column's deviation in spreads [B, C], the most suspect columns [B, S],
        and the stored rows that are similar apart from each of those [B, S, k]."""
        x, k = self.layout.encode(self.cells, rows), min(N_SIMILAR, len(self.bank))
        points = x * self.layout.weights
        gaps = self._gaps(points, nearest(points, self.bank, k)[1]).sqrt() / self._usual_gaps
        gaps = gaps.minimum(torch.tensor([block.largest_gap for block, *_ in self.layout.homes]))
        # A text's gap says little, so every text gets a closer look.
        embedded = torch.tensor([block.is_embedded for block, *_ in self.layout.homes])
        n_suspects = min(N_SUSPECTS + int(embedded.sum()), self.n_columns)
        suspects = gaps.masked_fill(embedded, torch.inf).topk(n_suspects).indices
        deviations, similar = gaps / 2, torch.empty(*suspects.shape, k, dtype=torch.long)
        is_wide = self.n_columns > MANY_COLUMNS
        squares = torch.cdist(points.double(), self.bank.double()).square_() if is_wide else None
        for column in suspects.unique().tolist():
            which, rank = (suspects == column).nonzero(as_tuple=True)
            if embedded[column]:
                own = self.columns == column
                found = nearest(points[which][:, own], self.bank[:, own], k)[1]
            elif squares is None:
                others = self.columns != column if self.n_columns > 1 else slice(None)
                found = nearest(points[which][:, others], self.bank[:, others], k)[1]
            else:
                own = (self.columns == column).nonzero()[:, 0]
                its = torch.cdist(points[which][:, own].double(), self.bank[:, own].double())
                found = (squares[which] - its.square()).topk(k, largest=False).indices
            block, part, position = self.layout.homes[column]
            like, usual = self.bank[found, part] / block.weight, self._usual_gaps[column]
            similar[which, rank] = found
            deviations[which, column] = block.deviation(position, x[which, part], like, usual)
        return deviations, suspects, similar

    def of(self, rows: Tensor) -> list[str]:
        surprise = self.layout.surprise(self.cells, rows.numpy())
        oddities = [self._oddities(*pair) for pair in zip(rows.tolist(), surprise, strict=True)]
        if not len(self.bank):
            return [self._alone(*pair) for pair in zip(rows.tolist(), oddities, strict=True)]
        deviations, suspects, similar = self._compare(rows)
        # A surprising cell has its own phrase, and what stands in for it in the tensor is no clue.
        deviations[torch.from_numpy(surprise > 0)] = 0
        ranked = deviations.gather(1, suspects).sort(descending=True, stable=True)
        reasons = []
        for i, (row, phrases) in enumerate(zip(rows.tolist(), oddities, strict=True)):
            sizes, order = ranked.values[i].tolist(), ranked.indices[i].tolist()
            bar = max(3 * NOTABLE if phrases else NOTABLE, sizes[0] / 2)
            for size, rank in zip(sizes[:2], order, strict=False):
                block, part, position = self.layout.homes[suspects[i, rank]]
                # The nearest text tells more than the word that nothing stands out.
                if size >= bar or (block.is_embedded and rank == order[0] and not phrases):
                    like = self.bank[similar[i, rank], part] / block.weight
                    if phrase := block.phrase(self.cells, row, position, like):
                        phrases.append(phrase + block.quote(position, similar[i, rank].tolist()))
            names = [self.layout.names[suspects[i, rank]] for rank in order[:3]]
            reasons.append("; ".join(filter(None, phrases)) or _combination(names))
        return reasons

    def _oddities(self, row: int, surprise: Floats) -> list[str]:
        columns = sorted(np.flatnonzero(surprise), key=lambda column: -surprise[column])[:3]
        homes = (self.layout.homes[column] for column in columns)
        return [block.oddity(self.cells, row, position) for block, _, position in homes]

    def _alone(self, row: int, phrases: list[str]) -> str:
        space = self.layout.space
        x = self.layout.encode(self.cells, torch.tensor([row]))[0, space.numbers]
        excess = torch.maximum(space.low - x, x - space.high)
        for number in excess.argsort(descending=True, stable=True)[:2].tolist():
            if excess[number] > 0:
                block, _, position = self.layout.homes[self.columns[space.numbers[number]]]
                phrases.append(block.phrase_alone(self.cells, row, position))
        unusual = "every value is in range, but their combination is unusual"
        if texts := [name for b in self.layout.blocks if b.is_embedded for name in b.names]:
            others = "" if len(texts) == self.n_columns else ", or the combination of values,"
            unusual = f"{' or '.join(texts)}{others} is unlike the training rows"
        return "; ".join(filter(None, phrases)) or unusual

    def shares(self) -> Floats:
        """Each column's share of each row's strangeness: [N, n_columns]. Each row sums to 1.

        A cell counts by the square of its deviation from the similar stored rows, or without stored
        rows, from the column's centre. A surprising cell counts for more than any known category,
        and a cell that cannot be read leaves nothing to the readable ones.
        """
        weights = np.zeros((len(self.cells.numbers), self.n_columns))
        numbers = self.layout.space.numbers
        for rows in torch.arange(len(weights)).split(4096):
            if len(self.bank):
                deviations = self._compare(rows)[0]
            else:
                x = self.layout.encode(self.cells, rows)
                deviations = torch.zeros(len(rows), self.n_columns)
                deviations[:, self.columns[numbers]] = x[:, numbers]
            surprise = self.layout.surprise(self.cells, rows.numpy())
            surprising = CategoryBlock.largest_gap + SPREADS_PER_NAT * surprise
            weights[rows.numpy()] = np.where(surprise > 0, surprising, deviations.double()) ** 2
        for row, cells in self.cells.unreadable.items():
            weights[row] = np.isin(self.layout.names, [name for name, _ in cells])
        weights[weights.sum(1) == 0] = 1
        return weights / weights.sum(1, keepdims=True)


def _combination(names: list[str]) -> str:
    if len(names) == 1:
        return f"few training rows have a similar {names[0]}"
    listed = f"{', '.join(names[:-1])} and {names[-1]}"
    return f"no single value stands out, but the combination of {listed} is unusual"
