"""The column that a flagged row's reason would name first, and its usual range, for a graph.

These are the steps of `encoding/table/reasons.py`, for all columns at once.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from demur.encoding.table import numbers as number_block
from demur.encoding.table.categories import CategoryBlock
from demur.encoding.table.numbers import NumberBlock
from demur.encoding.table.reasons import N_SIMILAR, N_SUSPECTS, Reasons
from demur.microaggregation import MIN_ROWS

NO_SUSPECT = -1


class Suspects(nn.Module):
    def __init__(self, reasons: Reasons) -> None:
        super().__init__()
        layout = reasons.layout
        self.reasons = reasons
        self.usual = reasons.usual_gaps.double()
        self.bank = reasons.bank
        self.weights = layout.weights
        self.is_judged = layout.is_judged
        self.in_column = (reasons.columns == torch.arange(reasons.n_columns)[:, None]).double()
        kinds = [type(block) for block, *_ in layout.locations]
        self.is_number = torch.tensor([kind is NumberBlock for kind in kinds])
        self.is_category = torch.tensor([kind is CategoryBlock for kind in kinds])
        # Numbers come first, so their columns and their coordinates have the same places.
        block = layout.blocks[0]
        self.numbers = _Numbers(block, reasons) if isinstance(block, NumberBlock) else None

    def forward(self, x: Tensor, surprise: Tensor, is_flagged: Tensor) -> dict[str, Tensor]:
        """`surprise` [B, C] is largest for a cell that cannot be read."""
        # The search is costly, so it is for flagged rows. The first keeps it from being empty.
        is_searched = is_flagged | (torch.arange(x.shape[0]) == 0)
        rows = is_searched.nonzero()[:, 0]
        torch._check(rows.shape[0] > 0)
        found = self._of(x.index_select(0, rows) * self.is_judged, surprise.index_select(0, rows))
        column, low, high = (
            part.index_select(0, is_searched.long().cumsum(0) - 1) for part in found
        )
        return {
            "suspect": column.masked_fill(~is_flagged, NO_SUSPECT),
            "suspect_low": low.masked_fill(~is_flagged, math.nan),
            "suspect_high": high.masked_fill(~is_flagged, math.nan),
        }

    def _of(self, x: Tensor, surprise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        points = x * self.weights
        closest = self.reasons.index.nearest(points, N_SIMILAR)[1]
        squares = ((points - self.bank[closest].mean(1)) / self.weights).double().square()
        gaps = (squares @ self.in_column.T).sqrt() / self.usual
        gaps = gaps.minimum(self.reasons.largest_gaps.double())
        suspects = gaps.topk(min(N_SUSPECTS, self.reasons.n_columns)).indices
        count = suspects.shape[1]
        rows, closest = (part[:, None].expand(-1, count, -1).flatten(0, 1) for part in (x, closest))
        judged = self._judge(rows, closest, suspects.flatten())
        deviations, low, high = (part.reshape(x.shape[0], count) for part in judged)
        best = deviations.argmax(1, keepdim=True)
        column, low, high = (part.gather(1, best)[:, 0] for part in (suspects, low, high))
        is_surprising = surprise.amax(1) > 0
        low, high = (end.masked_fill(is_surprising, math.nan) for end in (low, high))
        return torch.where(is_surprising, surprise.argmax(1), column), low, high

    def _judge(self, x: Tensor, closest: Tensor, column: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's deviation in one `column` [B], and that column's range if it is a number."""
        mask = self.in_column[column]
        similar = closest
        if self.reasons.n_columns > 1:
            similar = self.reasons.index.nearest_without(x * self.weights, mask > 0, N_SIMILAR)
        centres = (self.bank[similar] / self.weights).double()
        own = x.double() * mask
        shares = centres.mean(1) * mask
        same = torch.where(own.sum(1) > 0, (own * shares).sum(1), 1 - shares.sum(1))
        of_category = CategoryBlock.largest_gap * (1 - same).square().square()
        of_others = (own - shares).square().sum(1).sqrt() / self.usual[column]
        deviation = torch.where(self.is_category[column], of_category, of_others)
        if self.numbers is None:
            blank = torch.full_like(deviation, math.nan)
            return deviation, blank, blank
        is_number = self.is_number[column]
        of_number, low, high = self.numbers(
            x, centres, similar, column * is_number, self.usual[column]
        )
        low, high = (end.masked_fill(~is_number, math.nan) for end in (low, high))
        return torch.where(is_number, of_number, deviation), low, high


class _Numbers(nn.Module):
    """`NumberBlock.deviation`, and the range of its `phrases`."""

    def __init__(self, block: NumberBlock, reasons: Reasons) -> None:
        super().__init__()
        stored = reasons.stored
        places = range(len(block.names))
        every = np.arange(len(stored.points))
        self.spreads = torch.stack([stored.spreads(every, place) for place in places], 1).double()
        self.count = min(reasons.n_for_range, len(every))
        self.rows_each = stored.rows_each
        self.bend = block.squash.linear_up_to
        self.is_mark = torch.zeros(len(places), stored.points.shape[1], dtype=torch.float64)
        self.is_mark[block.marked, len(places) + np.arange(len(block.marked))] = 1
        facts = [
            (
                c.centre,
                c.scale,
                c.low,
                c.high,
                *block.shown_range(place),
                block.columns[place].whole,
            )
            for place, c in enumerate(block.codings)
        ]
        self.facts = torch.tensor(facts, dtype=torch.float64)

    def forward(
        self, x: Tensor, centres: Tensor, similar: Tensor, column: Tensor, usual: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        centres = centres[:, : self.count]
        values = centres.gather(2, column[:, None, None].expand(-1, self.count, 1))[..., 0]
        variances = self.spreads[similar[:, : self.count], column[:, None]].square().mean(1)
        scatter = (values - values.mean(1, keepdim=True)).square().mean(1) + variances
        ordered = self._undone(values.topk(self.count).values)
        median = (ordered[:, (self.count - 1) // 2] + ordered[:, self.count // 2]) / 2
        own = self._undone(x.double().gather(1, column[:, None])[:, 0])
        deviation = (own - median).abs() / ((scatter + usual.square()) / 2).sqrt()

        present = 1 - (centres.mean(1) * self.is_mark[column]).sum(1)
        least = max(number_block.MIN_PRESENT, (MIN_ROWS - 0.1) / (self.count * self.rows_each))
        is_unknown = present < least
        present = present.masked_fill(is_unknown, 1)
        mean = values.mean(1) / present
        squares = (values.square().mean(1) + variances) / present
        reach = number_block.REACH * (squares - mean.square()).clamp_min(0).sqrt()
        ends = self._in_units(torch.stack([mean - reach, mean + reach]), column)
        low, high = ends.masked_fill(is_unknown, math.nan).unbind(0)
        return deviation, low, high

    def _undone(self, x: Tensor) -> Tensor:
        size = x.abs()
        return x.sign() * (size.clamp_max(self.bend) + (size - self.bend).clamp_min(0).exp() - 1)

    def _in_units(self, ends: Tensor, column: Tensor) -> Tensor:
        centre, scale, low, high, lowest, highest, is_whole = self.facts[column].unbind(1)
        offsets = self._undone(ends) * scale
        limits = (offsets + centre).maximum(low).minimum(high)
        noise = (2e-3 * offsets.abs()).maximum((limits[1] - limits[0]) / 100).maximum(1e-6 * scale)
        steps = (-(-noise.log() / math.log(10)).floor() * math.log(10)).exp().maximum(is_whole)
        return ((limits / steps + 0.5).floor() * steps).maximum(lowest).minimum(highest)
