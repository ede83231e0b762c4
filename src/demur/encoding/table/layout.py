"""Where each block's columns and coordinates lie in a row. Nothing else counts positions."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from demur.encoding.scaling import Floats
from demur.encoding.schema import Cells
from demur.encoding.space import InputSpace
from demur.encoding.table.block import Block, Positions
from demur.encoding.table.space import TableSpace


class Layout:
    """Iterates over (block, its slice). Columns are numbered block by block, as in `names`."""

    def __init__(self, blocks: list[Block]) -> None:
        self.blocks, self.slices = blocks, list[slice]()
        self.names: list[str] = []
        self.homes: list[tuple[Block, slice, int]] = []
        """For each column: its block, the block's slice, and its position in the block."""
        owners: list[int] = []
        movable: list[int] = []
        spaces: list[tuple[int, InputSpace]] = []
        for block in blocks:
            self.slices.append(part := slice(len(owners), len(owners) + len(block.owners)))
            movable.extend(range(part.start, part.start + block.ranges.shape[1]))
            spaces.extend((part.start + start, space) for start, space in block.spaces())
            owners.extend(len(self.names) + block.owners)
            self.homes.extend((block, part, i) for i in range(len(block.names)))
            self.names.extend(block.names)
        low, high = torch.from_numpy(np.hstack([block.ranges for block in blocks])).float()
        self.space = TableSpace(
            low, high, torch.tensor(owners), torch.tensor(movable).long(), spaces
        )
        self.is_embedded = torch.cat([torch.full(b.owners.shape, b.is_embedded) for b in blocks])
        self.weights = torch.cat([torch.full(b.owners.shape, b.weight) for b in blocks])

    def __iter__(self) -> Iterator[tuple[Block, slice]]:
        return zip(self.blocks, self.slices, strict=True)

    def encode(self, cells: Cells, rows: Tensor) -> Tensor:
        parts = [block.encode(cells, rows.numpy()) for block in self.blocks]
        return torch.from_numpy(np.hstack(parts, dtype=np.float32)).contiguous()

    def surprise(self, cells: Cells, rows: Positions) -> Floats:
        """The surprise of each cell: [B, n_columns]."""
        return np.hstack([block.surprise(cells, rows) for block in self.blocks])
