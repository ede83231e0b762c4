"""A table's blocks in operations that a graph can hold.

Each takes its cells [B, C] as float64, and gives its coordinates and each cell's surprise.
"""

import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from demur.columns.categories import UNSEEN
from demur.columns.fill_values import TOLERANCE
from demur.encoding.table.calendar import FAR_SURPRISE, CalendarBlock
from demur.encoding.table.categories import CategoryBlock
from demur.encoding.table.layout import Layout
from demur.encoding.table.numbers import CONSTANT_TOLERANCE, NumberBlock
from demur.encoding.table.series import SeriesBlock
from demur.errors import InputError
from demur.wording import quoted


class _Numbers(nn.Module):
    def __init__(self, block: NumberBlock) -> None:
        super().__init__()
        self.squash = block.squash
        self.marked = torch.tensor(block.marked)
        self.centre = torch.tensor(block.centre)
        self.scale = torch.tensor(block.scale)
        self.blank_surprise = torch.tensor(block.blank_surprise)
        self.change_surprise = torch.tensor(block.change_surprise)
        fills = [column.fill for column in block.columns]
        self.fills = torch.tensor(np.array(fills, np.float64))

    def forward(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        is_fill = (cells - self.fills).abs() <= TOLERANCE * self.fills.abs()
        blank = cells.isnan() | _infinite(cells) | is_fill
        bend = self.squash.linear_up_to
        z = (torch.where(blank, self.centre, cells) - self.centre) / self.scale
        shrunk = z.abs().clamp_max(bend) + (z.abs() - bend).clamp_min(0).log1p()
        x = z.sign() * shrunk.clamp_max(self.squash.largest)
        if len(self.marked):
            x = torch.cat([x, blank.double().index_select(1, self.marked)], 1)
        changed = z.abs() > CONSTANT_TOLERANCE
        return x, blank * self.blank_surprise + changed * self.change_surprise


class _Categories(nn.Module):
    def __init__(self, block: CategoryBlock) -> None:
        super().__init__()
        self.offsets = torch.tensor(block.offsets)
        self.slots = torch.tensor(block.slots)
        self.surprises = torch.tensor(block.surprises, dtype=torch.float64)
        column_ids = block.column_ids[: block.n_slots]
        self.column_ids = torch.tensor(column_ids)
        self.own_slot = torch.tensor(np.arange(block.n_slots) - block.starts[column_ids])
        # The first rows are for the negative codes.
        self.means = {
            i: pad(torch.tensor(own), (0, 0, -UNSEEN, 0)) for i, own in block.means.items()
        }

    def forward(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        entries = cells.long() + self.offsets
        lit = self.slots[entries].index_select(1, self.column_ids) == self.own_slot
        means = [table[cells[:, column].long() - UNSEEN] for column, table in self.means.items()]
        return torch.cat([lit.double(), *means], 1), self.surprises[entries]


class _Calendar(nn.Module):
    def __init__(self, block: CalendarBlock) -> None:
        super().__init__()
        self.usual_days = torch.tensor(block.usual_days)
        self.fills = torch.tensor(np.array([column.fill for column in block.columns], np.float64))
        self.waves = [torch.tensor(coding.waves) for coding in block.codings]
        self.blank_surprise = torch.tensor(
            [c.blank_surprise for c in block.codings], dtype=torch.float64
        )

    def forward(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        is_fill = (cells - self.fills).abs() < 1
        blank = cells.isnan() | _infinite(cells) | is_fill
        parts = []
        for i, (frequency, phase, amplitude, is_whole) in enumerate(self.waves):
            days = cells.masked_fill(blank, 0)[:, i : i + 1]
            is_blank = blank[:, i : i + 1]
            if len(frequency):
                angles = frequency * torch.where(is_whole > 0, days.floor(), days) + phase
                parts.append((amplitude * angles.sin()).masked_fill(is_blank, 0))
            parts.append(is_blank.double())
        is_far = ~is_fill & ((cells < self.usual_days[0]) | (cells > self.usual_days[1]))
        return torch.cat(parts, 1), blank * self.blank_surprise + is_far.double() * FAR_SURPRISE


GRAPHS: dict[str, Any] = {
    NumberBlock.kind: _Numbers,
    CategoryBlock.kind: _Categories,
    CalendarBlock.kind: _Calendar,
}


class Encoding(nn.Module):
    """Cells [B, C] -> the inputs [B, D], and each cell's surprise and if it is unreadable."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        for block in layout.blocks:
            if isinstance(block, SeriesBlock):
                raise InputError(
                    "A model of series cannot be exported: each forecast needs the latest "
                    "outcomes, and a graph has no way to take them in."
                )
            if block.kind not in GRAPHS:
                raise InputError(
                    f"The {block.kind} column {quoted(block.names[0])} cannot be exported."
                )
        self.blocks = nn.ModuleList(GRAPHS[block.kind](block) for block in layout.blocks)
        self.n_columns = [len(block.names) for block in layout.blocks]

    def forward(self, cells: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        pairs = zip(self.blocks, cells.split(self.n_columns, 1), strict=True)
        x, surprises = zip(*(block(own) for block, own in pairs), strict=True)
        return torch.cat(x, 1).float(), torch.cat(surprises, 1), _infinite(cells)


def _infinite(cells: Tensor) -> Tensor:
    # The exporter's isinf goes through float32, where 1e300 is infinite too.
    return cells.abs() > sys.float_info.max
