"""What demur chooses for a table: the network and the recipe."""

from dataclasses import replace

import numpy as np
import torch

from demur.encoding.space import Rows
from demur.encoding.table.space import TableSpace
from demur.ensemble import MLP, Factory, Network
from demur.method import Plan, Recipe

SMALL = 2000
LARGE = 20_000
MANY_COLUMNS = 60
MANY_DIRECTIONS = 40
MAX_BINS = 24
BIN_BUDGET = 192
"""The bins share a budget, so that wide tables neither overfit nor slow down."""

MAX_FOLD = 1000
N_PROBED = 2000


def _n_directions(x: Rows) -> int:
    """How many principal directions hold 99% of the variance. Near copies of a column add none."""
    rows = x[torch.arange(min(len(x), 500))].double()
    centred = rows - rows.mean(0)
    variances = torch.linalg.eigvalsh(centred @ centred.T).flip(0)
    return int((variances.cumsum(0) < 0.99 * variances.sum()).sum()) + 1


def _bins(n_numbers: int, budget: int, most: int) -> int:
    bins = min(budget // max(n_numbers, 1), most)
    return bins if bins >= 3 else 0


def plain_network(n_rows: int, n_numbers: int) -> MLP:
    """Without gains, for columns beside text."""
    hidden = (128 if n_rows < LARGE else 192,) * (2 if n_rows < SMALL else 3)
    return MLP(hidden, bins=_bins(n_numbers, 256, 32))


def plain_plan(network: Network | Factory, space: TableSpace, x: Rows) -> Plan:
    """A recipe that asks nothing of the network."""
    n_rows = len(x)
    is_wide = space.n_columns >= MANY_COLUMNS and _n_directions(x) >= MANY_DIRECTIONS
    rate = 5e-3 if n_rows < SMALL or n_rows >= LARGE else 1e-2
    recipe = Recipe(
        max_steps=int(np.clip(50 * round(0.3 * n_rows**0.5), 400, 10_000)),
        batch_size=128 if n_rows < LARGE else 256,
        learning_rate=rate if isinstance(network, MLP) else 2e-3,
        betas=(0.9, 0.99),
        weight_decay=0.3 * min(1, 5000 / n_rows),
        schedule="cosine",
        warmup=0.03,
        clip=10.0,
        average=0.05,
        keep="error",
        sparsity=0.3 * min(1, SMALL / n_rows) ** 0.5 if is_wide else 0.0,
    )
    return Plan(network, 5, recipe)


def table_plan(space: TableSpace, x: Rows) -> Plan:
    """For predicting a target from numbers and categories."""
    n_rows = len(x)
    numbers = x[torch.arange(min(n_rows, N_PROBED))][:, space.numbers]
    n_binned = int(((numbers > numbers.amin(0)) & (numbers < numbers.amax(0))).any(0).sum())
    network = MLP(
        (80, 80) if n_rows < LARGE else (128, 128),
        bins=_bins(n_binned, BIN_BUDGET, MAX_BINS),
        contrasts=True,
        gains=True,
        columns=tuple(space.columns.tolist()),
    )
    plain = plain_plan(network, space, x).recipe
    # The more rows, the less there is to guard against.
    caution = min(1, 5000 / n_rows)
    recipe = replace(
        plain,
        max_steps=int(np.clip(20 * round(0.3 * n_rows**0.5), 320, 10_000)),
        batch_size=128 if n_rows < SMALL else 256 if n_rows < LARGE else 512,
        learning_rate=1e-2 if n_rows < SMALL else 2e-2,
        n_checks=16,
        sparsity=max(plain.sparsity, 0.1 * caution),
        warmup=0.2,
        masking=0.3 * caution,
        folds=max(8, n_rows // MAX_FOLD),
        contrast_every=3,
        patience=0.4,
    )
    return Plan(network, 8, recipe)
