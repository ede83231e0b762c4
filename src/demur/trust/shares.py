"""Each column's share of a row's strangeness."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.encoding.table.encoder import EncodedTable
from demur.trust.reasons import CATEGORY_DEVIATION, TableReasons

SPREADS_PER_NAT = 2.0


def column_shares(table: EncodedTable, bank: Tensor) -> NDArray[np.float64]:
    """[N, n_columns], in the encoder's order. Each row sums to 1.

    A cell counts by the square of its deviation from the similar stored rows, or without stored
    rows, from the column's centre. A surprising cell counts for more than any known category, and
    a cell that cannot be read leaves nothing to the readable ones.
    """
    encoder, explainer = table.encoder, TableReasons(table, bank)
    n_numbers, weights = len(encoder.numbers), np.zeros((len(table), len(encoder.names)))
    for rows in torch.arange(len(table)).split(4096):
        if len(bank):
            deviations = explainer.compare(rows)[0].double().numpy()
        else:
            deviations = np.zeros((len(rows), len(encoder.names)))
            deviations[:, :n_numbers] = table[rows][:, :n_numbers].numpy()
        surprise = table.column_surprise(rows.numpy())
        surprising = CATEGORY_DEVIATION + SPREADS_PER_NAT * surprise
        weights[rows.numpy()] = np.where(surprise > 0, surprising, deviations) ** 2
    for row, cells in table.cells.unreadable.items():
        weights[row] = np.isin(encoder.names, [name for name, _ in cells])
    weights[weights.sum(1) == 0] = 1
    return weights / weights.sum(1, keepdims=True)
