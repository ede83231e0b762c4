"""What is strange about a row, in the user's columns and units."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from demur.columns.schema import Cells
from demur.encoding.encoder import StoredInputs
from demur.encoding.scaling import Floats
from demur.encoding.table.block import Positions, Similar
from demur.encoding.table.categories import CategoryBlock
from demur.encoding.table.layout import Layout
from demur.neighbours import PartialIndex, nearest

N_SIMILAR = 12
"""A cluster's rows are alike in every column, so it tells hardly more than one row does."""
FEWEST_FOR_A_RANGE = 4
CLUSTERS_FOR_EACH = 50
"""Among few clusters, a number's range comes from fewer of them, or it would reach too far."""
N_SUSPECTS = 4
NOTABLE = 2.0
"""A cell this many spreads away from the similar rows is worth naming."""

SPREADS_PER_NAT = 2.0
NO_CELL_NAMED = ("no single value", "few training rows", "every value is in range")
"""How a reason starts if it found nothing to name."""


class Reasons:
    """Compares each cell with the points of the reference that are most like its row in the *other*
    columns. A text is compared with those that are most like it."""

    def __init__(self, layout: Layout, stored: StoredInputs) -> None:
        self.layout = layout
        self.stored = stored
        self.index = stored.index
        self.bank = stored.points
        self.n_for_range = N_SIMILAR
        if stored.rows_each > 1:
            affordable = len(self.bank) // CLUSTERS_FOR_EACH
            self.n_for_range = int(np.clip(affordable, FEWEST_FOR_A_RANGE, N_SIMILAR))
        self.columns = layout.space.columns
        self.n_columns = len(layout.names)
        self.partial_index = PartialIndex(stored.index, self.columns)
        self.largest_gaps = torch.tensor([block.largest_gap for block, *_ in layout.locations])
        self.is_text = np.array([block.is_embedded for block, *_ in layout.locations])

    def _gaps(self, points: Tensor, similar: Tensor) -> Tensor:
        """Each column's squared distance from the mean of the rows `similar` [B, k]."""
        means = torch.embedding(self.bank, similar).mean(1)
        squares = ((points - means) / self.layout.weights).square()
        return points.new_zeros(len(points), self.n_columns).index_add_(1, self.columns, squares)

    @cached_property
    def usual_gaps(self) -> Tensor:
        """How far an ordinary row is from its neighbours, in each column."""
        sample = self.bank[:256]
        similar = self.index.nearest(sample, N_SIMILAR + 1)[1]
        gaps = self._gaps(sample, similar[:, min(1, similar.shape[1] - 1) :])
        scatter = self.stored.scatter / self.layout.weights.square()
        variances = gaps.clamp_max(4).mean(0).index_add_(0, self.columns, scatter)
        return variances.sqrt().clamp_min(0.05)

    def _compare(self, cells: Cells, rows: Tensor) -> tuple[Floats, Positions, Positions]:
        """For B rows: each column's deviation in spreads [B, C], the most suspect columns [B, S],
        and the points that are similar apart from each of those [B, S, k]."""
        x = self.layout.encode(cells, rows) * self.layout.is_judged
        usual = self.usual_gaps
        points = x * self.layout.weights
        closest = self.index.nearest(points, N_SIMILAR)[1]
        gaps = (self._gaps(points, closest).sqrt() / usual).minimum(self.largest_gaps)
        # A text's gap says little, so every text gets a closer look.
        n_suspects = min(N_SUSPECTS + int(self.is_text.sum()), self.n_columns)
        ranked = gaps.masked_fill(torch.from_numpy(self.is_text), torch.inf)
        suspects = ranked.topk(n_suspects).indices
        found = closest[:, None]
        if self.n_columns > 1:
            found = self.partial_index.nearest(points, suspects, N_SIMILAR)
        deviations = gaps.numpy() / 2
        similar = found.numpy()
        columns = suspects.numpy()
        for column in set(columns.ravel().tolist()):
            which, rank = np.nonzero(columns == column)
            block, part, position = self.layout.locations[column]
            if self.is_text[column]:
                like = self._nearest_text(column, points[which])
            else:
                like = self._like(column, similar[which, rank])
            deviations[which, column] = block.deviation(
                position, x.numpy()[which, part], like, usual.numpy()[column]
            )
        return deviations, columns, similar

    def _like(self, column: int, similar: Positions) -> Similar:
        """The points at `similar`, as the block of this column encodes them."""
        block, part, position = self.layout.locations[column]
        spreads = np.zeros(similar.shape, np.float32)
        if position < block.ranges.shape[1]:
            similar = similar[:, : self.n_for_range]
            spreads = self.stored.spreads(similar, part.start + position).numpy()
        centres = self.bank.numpy()[similar, part] / np.float32(block.weight)
        return Similar(centres, spreads, self.stored.rows_each)

    def _nearest_text(self, column: int, points: Tensor) -> Similar:
        block, part, _ = self.layout.locations[column]
        own = self.columns == column
        texts = self.stored.texts(own)
        like = torch.zeros_like(points)
        like[:, own] = texts[nearest(points[:, own], texts, 1)[1][:, 0]]
        centres = like.numpy()[:, None, part] / np.float32(block.weight)
        return Similar(centres, np.zeros((len(points), 1), np.float32), self.stored.rows_each)

    def of(self, cells: Cells, rows: Tensor) -> list[str]:
        surprise = self.layout.surprise(cells, rows.numpy())
        phrases = _surprise_phrases(self.layout, cells, rows, surprise)
        is_surprising = surprise.any(1)
        deviations, suspects, similar = self._compare(cells, rows)
        # A surprising cell has its own phrase, and what stands in for it in the tensor is no clue.
        deviations[surprise > 0] = 0
        each = np.arange(len(rows))[:, None]
        order = np.argsort(-deviations[each, suspects], kind="stable")
        suspects = suspects[each, order]
        similar = similar[each, order]
        sizes = deviations[each, suspects[:, :2]]
        is_named = (
            sizes >= np.maximum(np.where(is_surprising, 3, 1) * NOTABLE, sizes[:, 0] / 2)[:, None]
        )
        # Naming a text tells more than the word that nothing stands out.
        is_named[:, 0] |= self.is_text[suspects[:, 0]] & ~is_surprising
        for rank, wanted in enumerate(is_named.T):
            for column in set(suspects[wanted, rank].tolist()):
                which = np.flatnonzero(wanted & (suspects[:, rank] == column))
                (block, _, position) = self.layout.locations[column]
                found = similar[which, rank]
                said = block.phrases(
                    cells, rows.numpy()[which], position, self._like(column, found)
                )
                for i, phrase in zip(which, said, strict=True):
                    phrases[i].append(phrase)
        return [
            "; ".join(filter(None, own)) or _combination([self.layout.names[c] for c in columns])
            for own, columns in zip(phrases, suspects[:, :3].tolist(), strict=True)
        ]

    def deviations(self, cells: Cells, rows: Tensor) -> Floats:
        return self._compare(cells, rows)[0]


class ReasonsByRange:
    """Without a reference, each cell is compared with its column's range in training."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout

    def of(self, cells: Cells, rows: Tensor) -> list[str]:
        space = self.layout.space
        x = self.layout.encode(cells, rows)[:, space.numbers]
        excess = torch.maximum(space.low - x, x - space.high)
        surprise = self.layout.surprise(cells, rows.numpy())
        phrases = _surprise_phrases(self.layout, cells, rows, surprise)
        for row, beyond, own in zip(rows.tolist(), excess, phrases, strict=True):
            for number in beyond.argsort(descending=True, stable=True)[:2].tolist():
                if beyond[number] > 0:
                    block, _, position = self.layout.locations[space.columns[space.numbers[number]]]
                    own.append(block.phrase_alone(cells, row, position))
        return ["; ".join(filter(None, own)) or self._nothing_stands_out() for own in phrases]

    def _nothing_stands_out(self) -> str:
        texts = [name for block in self.layout.blocks if block.is_embedded for name in block.names]
        if not texts:
            return "every value is in range, but their combination is unusual"
        others = "" if len(texts) == len(self.layout.names) else ", or the combination of values,"
        return f"{' or '.join(texts)}{others} is unlike the training rows"

    def deviations(self, cells: Cells, rows: Tensor) -> Floats:
        """Each number's standard score."""
        space = self.layout.space
        deviations = np.zeros((len(rows), len(self.layout.names)))
        x = self.layout.encode(cells, rows)
        deviations[:, space.columns[space.numbers].numpy()] = x[:, space.numbers].numpy()
        return deviations


def shares(reasons: Reasons | ReasonsByRange, cells: Cells) -> Floats:
    """Each column's share of each row's strangeness: [N, n_columns]. Each row sums to 1.

    A cell counts by the square of its deviation. A surprising cell counts for more than any known
    category, and a cell that cannot be read leaves nothing to the readable ones.
    """
    layout = reasons.layout
    weights = np.zeros((len(cells.numbers), len(layout.names)))
    for rows in torch.arange(len(weights)).split(4096):
        surprise = layout.surprise(cells, rows.numpy())
        of_surprise = CategoryBlock.largest_gap + SPREADS_PER_NAT * surprise
        weights[rows.numpy()] = (
            np.where(surprise > 0, of_surprise, reasons.deviations(cells, rows)) ** 2
        )
    for row, faults in cells.unreadable.items():
        weights[row] = np.isin(layout.names, [name for name, _ in faults])
    weights[weights.sum(1) == 0] = 1
    return weights / weights.sum(1, keepdims=True)


def _surprise_phrases(
    layout: Layout, cells: Cells, rows: Tensor, surprise: Floats
) -> list[list[str]]:
    """For each row, the causes of its three most surprising cells."""
    phrases: list[list[str]] = [[] for _ in surprise]
    for i in np.flatnonzero(surprise.any(1)):
        for column in np.argsort(-surprise[i], kind="stable")[
            : min(3, np.count_nonzero(surprise[i]))
        ]:
            block, _, position = layout.locations[column]
            phrases[i].append(block.surprise_phrase(cells, int(rows[i]), position))
    return phrases


def _combination(names: list[str]) -> str:
    if len(names) == 1:
        return f"few training rows have a similar {names[0]}"
    listed = f"{', '.join(names[:-1])} and {names[-1]}"
    return f"no single value stands out, but the combination of {listed} is unusual"


def or_else(reason: str, other: str) -> str:
    """`reason`, unless it names no cell and there is an `other`."""
    return other if other and reason.startswith(NO_CELL_NAMED) else reason


def with_remark(reason: str, remark: str) -> str:
    if remark and not reason.startswith(NO_CELL_NAMED):
        return f"{reason}; {remark}"
    return or_else(reason, remark)
