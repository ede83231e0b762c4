"""`EncodedTable` in operations that a graph can hold."""

import sys

import numpy as np
import torch
from torch import Tensor, nn

from demur.encoding.scaling import LARGEST, LINEAR_UP_TO
from demur.encoding.schema import MISSING, UNSEEN
from demur.encoding.table.encoder import TableEncoder

CONSTANT_TOLERANCE = 1e-6


class Encoding(nn.Module):
    """Cells [B, C] -> the network's inputs [B, D], their surprise [B], and who is unreadable [B].

    The cells are float64: first the numbers, with NaN for a blank, then the categories' codes.
    """

    def __init__(self, encoder: TableEncoder) -> None:
        super().__init__()
        self.n_numbers = n_numbers = len(encoder.numbers)
        self.centre, self.scale = torch.tensor(encoder.centre), torch.tensor(encoder.scale)
        self.marked = torch.tensor(encoder.marked)
        self.blank_surprise = torch.tensor(encoder.blank_surprise[:n_numbers])
        self.change_surprise = torch.tensor(encoder.constant * encoder.change_surprise)

        # One table for all columns: each possible code's coordinate, and its surprise.
        coordinates: list[int] = []
        surprises: list[float] = []
        zeros = []
        for i, column in enumerate(encoder.schema.categorical):
            codes = np.arange(min(UNSEEN, MISSING), len(column.categories))
            slots = encoder.categories[i].slots(codes)
            zeros.append(len(coordinates) - codes[0])
            coordinates.extend(np.where(slots < 0, -1, slots + encoder.offsets[i]))
            surprises.extend(
                (codes == UNSEEN) * encoder.unseen_surprise[i]
                + (codes == MISSING) * encoder.blank_surprise[n_numbers + i]
            )
        self.zeros, self.coordinates = torch.tensor(zeros), torch.tensor(coordinates)
        self.surprises = torch.tensor(surprises, dtype=torch.float64)
        self.one_hot = torch.arange(n_numbers + len(encoder.marked), encoder.space.shape[0])
        self.owners = encoder.space.columns[self.one_hot] - n_numbers

    def forward(self, cells: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        # The exporter's isinf goes through float32, where 1e300 is infinite too.
        unreadable = cells.abs() > sys.float_info.max
        parts, surprises = [], []
        if self.n_numbers:
            numbers = cells[:, : self.n_numbers]
            blank = numbers.isnan() | unreadable[:, : self.n_numbers]
            z = (torch.where(blank, self.centre, numbers) - self.centre) / self.scale
            size = z.abs()
            shrunk = size.clamp_max(LINEAR_UP_TO) + (size - LINEAR_UP_TO).clamp_min(0).log1p()
            parts.append(z.sign() * shrunk.clamp_max(LARGEST))
            if len(self.marked):
                parts.append(blank.double().index_select(1, self.marked))
            changed = size > CONSTANT_TOLERANCE
            surprises.append(blank * self.blank_surprise + changed * self.change_surprise)
        if len(self.zeros):
            entries = cells[:, self.n_numbers :].long() + self.zeros
            lit = self.coordinates[entries].index_select(1, self.owners) == self.one_hot
            parts.append(lit.double())
            surprises.append(self.surprises[entries])
        return torch.cat(parts, 1).float(), torch.cat(surprises, 1).sum(1), unreadable.any(1)
