"""What is strange about a row, in the user's columns and units."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from demur.encoding.aspects import Features
from demur.encoding.scaling import Floats
from demur.encoding.schema import Cells
from demur.encoding.table.block import Positions
from demur.encoding.table.categories import CategoryBlock
from demur.encoding.table.layout import Layout
from demur.neighbours import Index, PartialIndex, nearest

N_SIMILAR = 12
N_SUSPECTS = 4
NOTABLE = 2.0
"""A cell this many spreads away from the similar rows is worth naming."""

SPREADS_PER_NAT = 2.0


class Reasons:
    """Compares each cell with the stored rows that are most like its row in the *other* columns.
    A text is compared with the stored texts that are most like it."""

    def __init__(self, layout: Layout, index: Index) -> None:
        self.layout, self.index, self.bank = layout, index, index.rows
        self.columns, self.n_columns = layout.space.columns, len(layout.names)
        self.partial_index = PartialIndex(index, self.columns)
        self.largest_gaps = torch.tensor([block.largest_gap for block, *_ in layout.homes])
        self.is_text = np.array([block.is_embedded for block, *_ in layout.homes])

    def _gaps(self, points: Tensor, similar: Tensor) -> Tensor:
        """Each column's squared distance from the mean of the rows `similar` [B, k]."""
        means = torch.embedding(self.bank, similar).mean(1)
        squares = ((points - means) / self.layout.weights).square()
        return points.new_zeros(len(points), self.n_columns).index_add_(1, self.columns, squares)

    @cached_property
    def _usual_gaps(self) -> Tensor:
        """How far an ordinary row is from its neighbours, in each column."""
        sample = self.bank[:256]
        similar = self.index.nearest(sample, N_SIMILAR + 1)[1]
        gaps = self._gaps(sample, similar[:, min(1, similar.shape[1] - 1) :])
        return gaps.clamp_max(4).mean(0).sqrt().clamp_min(0.05)

    def _compare(self, cells: Cells, rows: Tensor) -> tuple[Floats, Positions, Positions]:
        """For B rows: each column's deviation in spreads [B, C], the most suspect columns [B, S],
        and the stored rows that are similar apart from each of those [B, S, k]."""
        x, usual = self.layout.encode(cells, rows), self._usual_gaps
        points = x * self.layout.weights
        closest = self.index.nearest(points, N_SIMILAR)[1]
        gaps = (self._gaps(points, closest).sqrt() / usual).minimum(self.largest_gaps)
        # A text's gap says little, so every text gets a closer look.
        n_suspects = min(N_SUSPECTS + int(self.is_text.sum()), self.n_columns)
        ranked = gaps.masked_fill(torch.from_numpy(self.is_text), torch.inf)
        suspects, found = ranked.topk(n_suspects).indices, closest[:, None]
        if self.n_columns > 1:
            found = self.partial_index.nearest(points, suspects, N_SIMILAR)
        deviations, similar, columns = gaps.numpy() / 2, found.numpy(), suspects.numpy()
        for column in set(columns.ravel().tolist()):
            which, rank = np.nonzero(columns == column)
            if self.is_text[column] and self.n_columns > 1:
                own = self.columns == column
                texts, stored = points[which][:, own], self.bank[:, own]
                similar[which, rank] = nearest(texts, stored, N_SIMILAR)[1]
            block, part, position = self.layout.homes[column]
            like = self._like(column, similar[which, rank])
            deviations[which, column] = block.deviation(
                position, x.numpy()[which, part], like, usual.numpy()[column]
            )
        return deviations, columns, similar

    def _like(self, column: int, similar: Positions) -> Features:
        """The stored rows at `similar`, as the block of this column encodes them."""
        block, part, _ = self.layout.homes[column]
        return self.bank.numpy()[similar, part] / np.float32(block.weight)

    def of(self, cells: Cells, rows: Tensor) -> list[str]:
        surprise = self.layout.surprise(cells, rows.numpy())
        phrases: list[list[str]] = [[] for _ in surprise]
        for i in np.flatnonzero(is_odd := surprise.any(1)):
            phrases[i] = self._oddities(cells, int(rows[i]), surprise[i])
        if not len(self.bank):
            return [self._alone(cells, *pair) for pair in zip(rows.tolist(), phrases, strict=True)]
        deviations, suspects, similar = self._compare(cells, rows)
        # A surprising cell has its own phrase, and what stands in for it in the tensor is no clue.
        deviations[surprise > 0] = 0
        each = np.arange(len(rows))[:, None]
        order = np.argsort(-deviations[each, suspects], kind="stable")
        suspects, similar = suspects[each, order], similar[each, order]
        sizes = deviations[each, suspects[:, :2]]
        is_named = sizes >= np.maximum(np.where(is_odd, 3, 1) * NOTABLE, sizes[:, 0] / 2)[:, None]
        # The nearest text tells more than the word that nothing stands out.
        is_named[:, 0] |= self.is_text[suspects[:, 0]] & ~is_odd
        for rank, wanted in enumerate(is_named.T):
            for column in set(suspects[wanted, rank].tolist()):
                which = np.flatnonzero(wanted & (suspects[:, rank] == column))
                (block, _, position), found = self.layout.homes[column], similar[which, rank]
                said = block.phrases(
                    cells, rows.numpy()[which], position, self._like(column, found)
                )
                for i, phrase, stored in zip(which, said, found.tolist(), strict=True):
                    phrases[i].append(phrase and phrase + block.quote(position, stored))
        return [
            "; ".join(filter(None, own)) or _combination([self.layout.names[c] for c in columns])
            for own, columns in zip(phrases, suspects[:, :3].tolist(), strict=True)
        ]

    def _oddities(self, cells: Cells, row: int, surprise: Floats) -> list[str]:
        columns = sorted(np.flatnonzero(surprise), key=lambda column: -surprise[column])[:3]
        homes = (self.layout.homes[column] for column in columns)
        return [block.oddity(cells, row, position) for block, _, position in homes]

    def _alone(self, cells: Cells, row: int, phrases: list[str]) -> str:
        space = self.layout.space
        x = self.layout.encode(cells, torch.tensor([row]))[0, space.numbers]
        excess = torch.maximum(space.low - x, x - space.high)
        for number in excess.argsort(descending=True, stable=True)[:2].tolist():
            if excess[number] > 0:
                block, _, position = self.layout.homes[self.columns[space.numbers[number]]]
                phrases.append(block.phrase_alone(cells, row, position))
        unusual = "every value is in range, but their combination is unusual"
        if texts := [name for b in self.layout.blocks if b.is_embedded for name in b.names]:
            others = "" if len(texts) == self.n_columns else ", or the combination of values,"
            unusual = f"{' or '.join(texts)}{others} is unlike the training rows"
        return "; ".join(filter(None, phrases)) or unusual

    def shares(self, cells: Cells) -> Floats:
        """Each column's share of each row's strangeness: [N, n_columns]. Each row sums to 1.

        A cell counts by the square of its deviation from the similar stored rows, or without stored
        rows, from the column's centre. A surprising cell counts for more than any known category,
        and a cell that cannot be read leaves nothing to the readable ones.
        """
        weights = np.zeros((len(cells.numbers), self.n_columns))
        numbers = self.layout.space.numbers
        for rows in torch.arange(len(weights)).split(4096):
            if len(self.bank):
                deviations = self._compare(cells, rows)[0]
            else:
                x = self.layout.encode(cells, rows)
                deviations = np.zeros((len(rows), self.n_columns))
                deviations[:, self.columns[numbers].numpy()] = x[:, numbers].numpy()
            surprise = self.layout.surprise(cells, rows.numpy())
            surprising = CategoryBlock.largest_gap + SPREADS_PER_NAT * surprise
            weights[rows.numpy()] = np.where(surprise > 0, surprising, deviations) ** 2
        for row, faults in cells.unreadable.items():
            weights[row] = np.isin(self.layout.names, [name for name, _ in faults])
        weights[weights.sum(1) == 0] = 1
        return weights / weights.sum(1, keepdims=True)


def _combination(names: list[str]) -> str:
    if len(names) == 1:
        return f"few training rows have a similar {names[0]}"
    listed = f"{', '.join(names[:-1])} and {names[-1]}"
    return f"no single value stands out, but the combination of {listed} is unusual"
