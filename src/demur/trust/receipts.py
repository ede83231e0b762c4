"""Telling which rows `update` has been given before, from their hashes.

Equal rows need not be the same row: a table of a few categories repeats itself all the time. So a
match counts only where such repeats do not explain it.
"""

import hashlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.special import gammaln
from scipy.stats import binom
from torch import Tensor

from demur.saved import Saved

MAX_HASHES = 20_000
MAX_BATCHES = 1000
RARELY = 0.1
"""If fewer rows than this share repeat by nature, every match is a row that was sent again."""
SIGNIFICANCE = 1e-6
SAME_BY_CHANCE = 1e-3
RECENT_TIMES = 200
MIN_TIMES = 20
"""Fewer outcomes do not say what the present is: their date may be a slip."""
MANTISSA = 2.0**40
"""A number's last digits may change on its way through a file."""
_MIXER = np.uint64(0x9E3779B97F4A7C15)

Hashes = NDArray[np.int64]


def hashed(columns: list[Any]) -> Hashes:
    """One hash for each row of some columns of equal length."""
    result = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        result = pd.util.hash_array(result * _MIXER + _of_cells(pd.Series(column)))
    return result.view(np.int64)


def _of_cells(cells: pd.Series) -> NDArray[np.uint64]:
    if cells.dtype.kind == "O":
        cells = cells.astype(object).infer_objects()
    if cells.dtype.kind in "biuf":
        numbers = cells.to_numpy(np.float64, na_value=np.nan)
        fractions, exponents = np.frexp(numbers)
        rounded = np.ldexp((fractions * MANTISSA).round() / MANTISSA, exponents)
        # A long ID differs from the next in its last digits alone. Adding zero makes -0 into 0.
        numbers = np.where(numbers == numbers.round(), numbers, rounded) + 0.0
        hashes = pd.util.hash_array(numbers)
    else:
        hashes = pd.util.hash_array(np.array([str(cell) for cell in cells.tolist()], object))
    return np.where(cells.isna().to_numpy(), np.uint64(0), hashes)


def digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()


def _none() -> Tensor:
    return torch.empty(0, dtype=torch.long)


@dataclass(frozen=True)
class Ledger(Saved):
    keys = "rows batches"
    rows: Tensor = field(default_factory=_none)
    """The hashes of the latest rows that counted."""
    batches: Tensor = field(default_factory=_none)
    """The sum of each batch's hashes, which is the same in any order."""

    def repeats(self, hashes: Hashes, by_nature: float, has_times: bool) -> NDArray[np.bool_]:
        """Which rows were given before. In training, the share `by_nature` equalled another."""
        if not len(hashes) or not len(self.rows):
            return np.zeros(len(hashes), bool)
        known, counts = np.unique(self.rows.numpy(), return_counts=True)
        n_repeated = int(counts[counts > 1].sum())
        if has_times:
            # Training compared rows without their times, which may tell them all apart.
            by_nature = min(by_nature, (n_repeated + 3) / len(self.rows))
        chance = max(by_nature, n_repeated / len(self.rows))
        is_same_batch = hashes.sum() in self.batches.numpy()
        if is_same_batch and (chance < RARELY or _chance_of(hashes) < SAME_BY_CHANCE):
            return np.ones(len(hashes), bool)
        places = np.searchsorted(known, hashes).clip(max=len(known) - 1)
        n_known = np.where(known[places] == hashes, counts[places], 0)
        is_match = pd.Series(hashes).groupby(hashes).cumcount().to_numpy() < n_known
        is_rare = chance < RARELY and (not n_repeated or not by_nature)
        if is_rare or binom.sf(is_match.sum() - 1, len(hashes), chance) < SIGNIFICANCE:
            return is_match
        return np.zeros(len(hashes), bool)

    def after(self, hashes: Hashes, is_repeat: NDArray[np.bool_]) -> "Ledger":
        if is_repeat.all():
            return self
        # Of a vast batch the end is kept, which the next is likeliest to overlap.
        new = np.sort(hashes[~is_repeat][-MAX_HASHES:])
        rows = torch.cat([self.rows, torch.from_numpy(new)])
        batches = torch.cat([self.batches, torch.tensor([int(hashes.sum())])])
        return Ledger(rows[-MAX_HASHES:], batches[-MAX_BATCHES:])


def _chance_of(hashes: Hashes) -> float:
    """At most how likely independent rows are to make just this batch, in any order."""
    counts = np.unique(hashes, return_counts=True)[1]
    orders = gammaln(len(hashes) + 1) - gammaln(counts + 1).sum()
    return float(np.exp(orders + counts @ np.log(counts / len(hashes))))


@dataclass(frozen=True)
class Receipts(Saved):
    """Two ledgers, since a row may come first for the alarm, and later with its target."""

    keys = "inputs outcomes times"
    inputs: Ledger = field(default_factory=Ledger)
    outcomes: Ledger = field(default_factory=Ledger)
    times: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.float64))
    """For each of the latest outcomes, the middle of its batch."""

    def are_late(self, times: NDArray[np.float64]) -> bool:
        """Whether outcomes are all older than the recent ones."""
        if len(self.times) < MIN_TIMES or not len(times):
            return False
        return bool(times.max() < float(self.times.min()))

    def times_after(self, times: NDArray[np.float64]) -> Tensor:
        if not len(times):
            return self.times
        middles = self.times.new_full((len(times),), float(np.median(times)))
        return torch.cat([self.times, middles])[-RECENT_TIMES:]
