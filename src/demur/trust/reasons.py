"""Why a row was flagged, in the user's columns and units."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from demur.encoding.scaling import unsquash
from demur.encoding.schema import MISSING
from demur.encoding.schema.text import quoted
from demur.encoding.table.encoder import EncodedTable
from demur.trust.neighbours import nearest

N_SIMILAR = 12
N_SUSPECTS = 4
NOTABLE = 2.0
"""A cell this many spreads away from the similar rows is worth naming."""

CATEGORY_DEVIATION = 3.0
"""What a category that no similar row shares is worth, in spreads."""


class TableReasons:
    """Compares each cell with the stored rows that are most like its row in the *other* columns."""

    def __init__(self, table: EncodedTable, bank: Tensor) -> None:
        self.table, self.encoder, self.bank = table, table.encoder, bank
        self.columns = table.encoder.space.columns
        self.n_numbers, self.n_columns = len(self.encoder.numbers), len(self.encoder.names)

    def _gaps(self, x: Tensor, similar: Tensor) -> Tensor:
        """Each column's squared distance from the mean of the rows `similar` [B, k]."""
        squares = (x - self.bank[similar].mean(1)).square()
        return x.new_zeros(len(x), self.n_columns).index_add_(1, self.columns, squares)

    @cached_property
    def _usual_gaps(self) -> Tensor:
        """How far an ordinary row is from its neighbours, in each column."""
        sample = self.bank[:256]
        similar = nearest(sample, self.bank, N_SIMILAR + 1)[1]
        gaps = self._gaps(sample, similar[:, min(1, similar.shape[1] - 1) :])
        return gaps.clamp_max(4).mean(0).sqrt().clamp_min(0.05)

    def compare(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For B rows: each column's deviation in spreads [B, C], the most suspect columns [B, S],
        and the stored rows that are similar apart from each of those [B, S, k]."""
        x, k = self.table[rows], min(N_SIMILAR, len(self.bank))
        gaps = self._gaps(x, nearest(x, self.bank, k)[1]).sqrt() / self._usual_gaps
        gaps[:, self.n_numbers :].clamp_(max=CATEGORY_DEVIATION)
        suspects = gaps.topk(min(N_SUSPECTS, self.n_columns)).indices
        deviations, similar = gaps / 2, torch.empty(*suspects.shape, k, dtype=torch.long)
        for column in suspects.unique().tolist():
            which, rank = (suspects == column).nonzero(as_tuple=True)
            own = self.columns == column
            if own.all():
                found = nearest(x[which], self.bank, k)[1]
            else:
                found = nearest(x[which][:, ~own], self.bank[:, ~own], k)[1]
            similar[which, rank] = found
            deviations[which, column] = self._deviation(column, x[which], self.bank[found])
        return deviations, suspects, similar

    def _deviation(self, column: int, x: Tensor, similar: Tensor) -> Tensor:
        own = self.columns == column
        if column >= self.n_numbers:
            shared = (similar[:, :, own] == x[:, None, own]).all(2).float().mean(1)
            return CATEGORY_DEVIATION * (1 - shared) ** 4
        # The squashed tensor would understate how far out a wild value is.
        own_values, values = (
            torch.from_numpy(unsquash(rows[..., column].double().numpy())).float()
            for rows in (x, similar)
        )
        local = similar[..., column].var(1, correction=0)
        spread = ((local + self._usual_gaps[column] ** 2) / 2).sqrt()
        return (own_values - values.quantile(0.5, dim=1)).abs() / spread

    def reasons(self, rows: Tensor) -> list[str]:
        if not len(self.bank):
            return [self._without_neighbours(row) for row in rows.tolist()]
        deviations, suspects, similar = self.compare(rows)
        # A surprising cell has its own phrase, and what stands in for it in the tensor is no clue.
        surprising = self.table.column_surprise(rows.numpy()) > 0
        deviations[torch.from_numpy(surprising)] = 0
        ranked = deviations.gather(1, suspects).sort(descending=True, stable=True)
        stored = self.encoder.cells_of(self.bank)
        reasons = []
        for i, (row, sizes, order) in enumerate(
            zip(rows.tolist(), ranked.values.tolist(), ranked.indices.tolist(), strict=True)
        ):
            phrases = self.table.oddities(row)[:3] if surprising[i].any() else []
            bar = max(3 * NOTABLE if phrases else NOTABLE, sizes[0] / 2)
            for size, rank in zip(sizes[:2], order, strict=False):
                if size >= bar:
                    phrases += self._phrase(row, int(suspects[i, rank]), similar[i, rank], stored)
            names = [self.encoder.names[suspects[i, rank]] for rank in order[:3]]
            reasons.append("; ".join(phrases) or _combination(names))
        return reasons

    def _phrase(
        self, row: int, column: int, similar: Tensor, stored: tuple[np.ndarray, np.ndarray]
    ) -> list[str]:
        """The cell beside its like in the similar rows, unless it lies among them."""
        name, cells = self.encoder.names[column], self.table.cells
        if column < self.n_numbers:
            value, values = cells.numbers[row, column], stored[0][similar.numpy(), column]
            values = values[~np.isnan(values)]
            if not len(values):
                return []
            show = self.encoder.schema.numeric[column].show
            low, high = show(values.min()), show(values.max())
            if np.isnan(value):
                shown = "is missing"
            elif values.min() <= value <= values.max() or show(value) in (low, high):
                return []
            else:
                shown = f"= {show(value)}"
            usual = low if low == high else f"{low} to {high}"
            return [f"{name} {shown} (similar training rows: {usual})"]
        position = column - self.n_numbers
        code, codes = cells.codes[row, position], stored[1][similar.numpy(), position]
        codes = codes[(codes >= 0) & (codes < self.encoder.categories[position].own_slots)]
        if code in codes or not len(codes):
            return []
        categories = self.encoder.schema.categorical[position].categories
        text = categories[code] if code >= 0 else cells.unseen.get((row, position))
        shown = "is missing" if code == MISSING else f"= {quoted(text)}"
        usual = quoted(categories[np.bincount(codes).argmax()])
        return [f"{name} {shown} (similar training rows: mostly {usual})"]

    def _without_neighbours(self, row: int) -> str:
        phrases, values = self.table.oddities(row)[:3], self.table.cells.numbers[row]
        x = self.table[torch.tensor([row])][0, : self.n_numbers]
        excess = torch.maximum(self.encoder.space.low - x, x - self.encoder.space.high)
        for column in excess.argsort(descending=True, stable=True)[:2].tolist():
            coding, show = self.encoder.numbers[column], self.encoder.schema.numeric[column].show
            if excess[column] > 0 and not coding.constant:
                usual = f"training rows: {show(coding.low)} to {show(coding.high)}"
                phrases.append(f"{self.encoder.names[column]} = {show(values[column])} ({usual})")
        return "; ".join(phrases) or "every value is in range, but their combination is unusual"


def _combination(names: list[str]) -> str:
    if len(names) == 1:
        return f"few training rows have a similar {names[0]}"
    listed = f"{', '.join(names[:-1])} and {names[-1]}"
    return f"no single value stands out, but the combination of {listed} is unusual"
