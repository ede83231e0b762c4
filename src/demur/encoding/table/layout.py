"""Where each block's columns and coordinates lie in a row. Nothing else counts positions."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from demur.columns.schema import Cells
from demur.encoding.scaling import Floats
from demur.encoding.space import InputSpace
from demur.encoding.table.block import FAINT, Block, Positions
from demur.encoding.table.space import TableSpace


class Layout:
    """Iterates over (block, its slice). Columns are numbered block by block, as in `names`."""

    def __init__(self, blocks: list[Block]) -> None:
        self.blocks = blocks
        self.slices: list[slice] = []
        self.names: list[str] = []
        self.locations: list[tuple[Block, slice, int]] = []
        """For each column: its block, the block's slice, and its position in the block."""
        self.embeddings: list[tuple[int, InputSpace]] = []
        """Where each run of an embedding's coordinates starts, and its space."""
        column_ids: list[int] = []
        movable: list[int] = []
        for block in blocks:
            part = slice(len(column_ids), len(column_ids) + len(block.column_ids))
            self.slices.append(part)
            movable.extend(range(part.start, part.start + block.ranges.shape[1]))
            self.embeddings.extend((part.start + start, space) for start, space in block.spaces())
            column_ids.extend(len(self.names) + block.column_ids)
            self.locations.extend((block, part, i) for i in range(len(block.names)))
            self.names.extend(block.names)
        low, high = torch.from_numpy(np.hstack([block.ranges for block in blocks])).float()
        numbers = torch.tensor(movable).long()
        self.space = TableSpace(low, high, torch.tensor(column_ids), numbers, self.embeddings)
        self.is_embedded = torch.cat(
            [torch.full(b.column_ids.shape, b.is_embedded) for b in blocks]
        )
        self.weights = torch.cat([torch.full(b.column_ids.shape, b.weight) for b in blocks])
        unjudged = [name for block in blocks for name in block.unjudged]
        self.is_judged = torch.from_numpy(~np.isin(self.names, unjudged)[column_ids])
        self.to_points = self.weights * self.is_judged
        for block, part in self:
            faint = slice(part.stop - block.n_faint, part.stop)
            self.is_judged[faint] = False
            self.to_points[faint] *= FAINT

    def __iter__(self) -> Iterator[tuple[Block, slice]]:
        return zip(self.blocks, self.slices, strict=True)

    def encode(self, cells: Cells, rows: Tensor) -> Tensor:
        parts = [block.encode(cells, rows.numpy()) for block in self.blocks]
        return torch.from_numpy(np.hstack(parts, dtype=np.float32)).contiguous()

    def surprise(self, cells: Cells, rows: Positions) -> Floats:
        """The surprise of each cell: [B, n_columns]."""
        return np.hstack([block.surprise(cells, rows) for block in self.blocks])
