"""What the drift test needs of old rows, without the rows.

The test only adds up features over sets of rows. So it is enough to know, for blocks of five rows
or more, which values each column has in each block, and not which of them stood in one row. Each
value is also rounded to one of a few levels. New rows are rounded alike, and whole blocks change
sides in the test, so its level still holds.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.data.structure import Dependence
from demur.encoding.drift_features import Axes, Features
from demur.encoding.encoder import Encoder
from demur.limits import MAX_DRIFT_CELLS, MAX_DRIFT_ROWS
from demur.microaggregation import MIN_ROWS, coarse_levels, ends, joined_units
from demur.saved import Saved

N_LEVELS = 64
BESIDE = 1e-3
BEYOND = np.array([0.01, 0.25, 1, 4])
"""More levels, this far outside the training values, so that what lies there still shows."""


def most_rows(width: int) -> int:
    """How many old rows the drift test takes, and how many new ones."""
    return min(MAX_DRIFT_ROWS, max(500, MAX_DRIFT_CELLS // max(width, 1)))


def blocks_of(dependence: Dependence, n_rows: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """Each row's block: whole groups, or rows close in time, or else any."""
    if dependence.groups is not None:
        names, codes = np.unique(dependence.groups.numpy(), return_inverse=True)
        return joined_units(rng.permutation(len(names))[codes])
    if dependence.times is not None:
        return joined_units(dependence.times.argsort(stable=True).argsort().numpy())
    return joined_units(rng.permutation(n_rows))


@dataclass(frozen=True)
class Blocks(Saved):
    keys = "codes blocks"
    codes: Tensor
    """uint8 [n, m]: positions among the levels. Within a block, each column is sorted."""
    blocks: Tensor
    """[n]. With times, blocks are numbered from the oldest."""


@dataclass(frozen=True)
class Tallies(Saved):
    keys = "axes levels share training calibration"
    axes: Axes
    levels: Tensor
    """[m, L], rising, for each coordinate of the encoder's `drift_view`."""
    share: float
    """Of the rows that are tallied, where training rows are among them."""
    training: Blocks | None = None
    """Only with groups or times."""
    calibration: Blocks | None = None
    """Of the first rows of `Calibration.alarms`."""

    @classmethod
    def fit(
        cls, encoder: Encoder, points: Tensor, dependence: Dependence, n_rows: int, n_later: int
    ) -> Self:
        """`points` are the first of `n_rows` training rows, and `n_later` more will calibrate."""
        some = points[:MAX_DRIFT_ROWS].numpy()
        axes = encoder.drift_axes(some)
        view = encoder.drift_view(some, axes)
        levels = np.array([_levels(column) for column in view.T], np.float32)
        tallies = cls(axes, torch.from_numpy(levels), 1.0)
        if dependence.codes is None:
            return tallies
        share = min((most_rows(len(levels)) - 2) / (n_rows + n_later), 1.0)
        first = slice(math.ceil(share * n_rows))
        training = tallies._blocks(encoder, points[first], dependence.take(first))
        return replace(tallies, share=share, training=training)

    @classmethod
    def of_halves(cls, encoder: Encoder, points: Tensor, dependence: Dependence) -> Self | None:
        """For rows that both train and calibrate, if there are enough. The second half chooses the
        axes, because rows spread further along their own axes than new rows do."""
        is_first = torch.arange(len(points)) < len(points) // 2
        if dependence.groups is not None:
            is_first = dependence.groups.unique(return_inverse=True)[1] % 2 == 0
        n_first = int(is_first.sum())
        n_second = len(points) - n_first
        if min(n_first, n_second) < MIN_ROWS:
            return None
        tallies = cls.fit(encoder, points[~is_first], dependence.take(~is_first), n_second, n_first)
        return tallies.calibrated(encoder, points[is_first], dependence.take(is_first))

    def n_wanted(self, n_calibration: int) -> int:
        return min(math.ceil(self.share * n_calibration), most_rows(len(self.levels)))

    def calibrated(self, encoder: Encoder, points: Tensor, dependence: Dependence) -> Self:
        return replace(self, calibration=self._blocks(encoder, points, dependence))

    def _blocks(self, encoder: Encoder, points: Tensor, dependence: Dependence) -> Blocks | None:
        if len(points) < MIN_ROWS or not len(self.levels):
            return None
        blocks = blocks_of(dependence, len(points), np.random.default_rng(0))
        codes = self._codes(encoder, points)
        return Blocks(torch.from_numpy(_sorted_within(codes, blocks, codes)), torch.tensor(blocks))

    def _codes(self, encoder: Encoder, points: Tensor) -> NDArray[np.uint8]:
        view = torch.from_numpy(encoder.drift_view(points.numpy(), self.axes))
        borders = (self.levels[:, 1:] + self.levels[:, :-1]) / 2
        return torch.searchsorted(borders, view.T.contiguous()).T.to(torch.uint8).numpy()

    def _values(self, codes: NDArray[np.uint8]) -> Features:
        return self.levels.numpy()[np.arange(codes.shape[1]), codes]

    def rounded(self, encoder: Encoder, points: Tensor) -> Features:
        """The view of new rows."""
        return self._values(self._codes(encoder, points))

    def stand_ins(self, part: Blocks, rng: np.random.Generator) -> Features:
        """A view of made-up rows, whose sums over each block are those of the real ones."""
        codes = part.codes.numpy()
        return self._values(_sorted_within(codes, part.blocks.numpy(), rng.random(codes.shape)))


def _levels(values: Features) -> NDArray[np.float64]:
    low, high = ends(values, MIN_ROWS)
    # Zero and one are the values of a mark, however rare.
    more = [0, 1, low, high, *(low - BEYOND), *(high + BEYOND)]
    levels = coarse_levels(values, N_LEVELS)
    # A value near a common one, such as 30 days where 28 are usual, must not be rounded onto it.
    gaps = BESIDE * np.isin(levels, values)
    return np.sort(np.concatenate([levels - gaps, levels, levels + gaps, more]))


def _sorted_within(
    codes: NDArray[np.uint8], blocks: NDArray[np.int64], keys: NDArray[Any]
) -> NDArray[np.uint8]:
    """Each column of `codes`, in the order of its `keys` within each block."""
    order = (256.0 * blocks[:, None] + keys).argsort(0)
    result = np.empty_like(codes)
    result[blocks.argsort(kind="stable")] = np.take_along_axis(codes, order, 0)
    return result
