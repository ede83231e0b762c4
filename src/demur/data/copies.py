"""Rows that are copies of one another, as oversampling, a join or a burst of photographs makes.

On both sides of a split, they would make new rows seem easier and more familiar than they are.
Rows that are equal by chance are no copies: new rows will repeat them just as often.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import NearestNeighbors

from demur.columns.text import distinct
from demur.data.dataset import Dataset
from demur.data.inputs import ImageInputs, TableInputs

Codes = NDArray[np.int64]

MIN_ORIGINALS = 40
MAX_COPIES_OF_FEW = 10
"""Fewer different rows that come more often, or at random, are a list of cases. New rows will be
these again."""
MIN_SEARCHED = 12
BY_CHANCE = 0.05
"""A row that chance would give so many equals is taken to repeat by chance."""
MIN_SINGLE_SHARE = 0.3
MIN_EVEN_SHARE = 0.7

MAX_NEAR_COPIES = 64
IMAGE_GAP = 5.0
TABLE_GAP = 10.0
"""Near copies are so many times closer to one another than to any other row."""
MIN_MEASUREMENTS = 3
N_PROBED = 500
MIN_NEAR_SHARE = 0.05


def equal_rows(data: Dataset, only_used: bool = False) -> Codes | None:
    """The same code for rows with the same inputs, target, group and time."""
    if (hashes := data.inputs.hashes(only_used)) is None:
        return None
    facts = (hashes[data.rows], *data.each_target.values(), data.groups, data.times)
    frame = pd.DataFrame(dict(enumerate(values for values in facts if values is not None)))
    return frame.groupby(list(frame), sort=False).ngroup().to_numpy()


def find_copies(data: Dataset) -> Codes | None:
    """The same code for a row and its copies, if any row has one."""
    if (equal := equal_rows(data)) is None:
        return None
    first = np.unique(equal, return_index=True)[1]
    if len(first) < min(MIN_ORIGINALS, len(data)) and (
        len(data) > MAX_COPIES_OF_FEW * len(first) or _recur_at_random(equal)
    ):
        return None
    originals = data.take(first)
    # Near copies in other groups, or at other times, are what new rows will be like.
    near = None if data.structure.kind else _near_copies(originals)
    codes = equal if near is None else near[equal]
    if isinstance(data.inputs, TableInputs) and len(first) < len(data):
        by_chance = _repeat_by_chance(data.inputs, originals, equal)
        codes = np.where(by_chance[equal], len(first) + np.arange(len(data)), codes)
    return codes if len(np.unique(codes)) < len(codes) else None


def _repeat_by_chance(inputs: TableInputs, originals: Dataset, codes: Codes) -> NDArray[np.bool_]:
    """For each of the `originals`. `codes` say which of them each row of the table is."""
    counts = np.bincount(codes)
    table = inputs.table
    columns: list[tuple[Any, bool]] = []
    for name, kind in table.used_kinds().items():
        own = table.frame[name].iloc[originals.rows]
        is_fine = kind == "text" or (kind == "number" and _has_fractions(table.columns[name]))
        columns.append((distinct(own)[0] + 1, is_fine))
    for y in originals.each_target.values():
        columns.append((pd.factorize(y)[0], y.dtype.kind == "f" and bool((y % 1).any())))

    if _recur_at_random(codes, is_sorted=originals.times is not None) and not any(
        is_fine for _, is_fine in columns
    ):
        return np.ones(len(counts), bool)
    n_expected = np.full(len(counts), float(counts.sum()))
    for cells, is_fine in columns:
        # A measurement or a text that no other row has could hardly come up twice.
        n_expected *= (np.bincount(cells)[cells] - is_fine) / len(cells)
    return (n_expected > BY_CHANCE) & (counts > 1) & (counts <= 10 + 100 * n_expected)


def _recur_at_random(codes: Codes, is_sorted: bool = False) -> bool:
    """Whether rows look drawn from a list of cases, so that new rows will be these again. Copies
    are of some rows only, or of all rows equally often, or they follow their original."""
    counts = np.bincount(codes)
    is_of_some = np.mean(counts == 1) > MIN_SINGLE_SHARE
    is_even = np.bincount(counts).max() > MIN_EVEN_SHARE * len(counts)
    are_in_runs = np.count_nonzero(np.diff(codes) == 0) > (len(codes) - len(counts)) / 2
    # Rows with times have been sorted, which puts equal ones side by side.
    return not (is_of_some or is_even or (are_in_runs and not is_sorted))


def _has_fractions(column: Any) -> bool:
    return bool((np.nan_to_num(column.read()[0]) % 1).any())


def _near_copies(data: Dataset) -> Codes | None:
    if isinstance(data.inputs, ImageInputs):
        codes = _close_sets(
            _standardised(data.inputs.images.survey.sketches[data.rows], 1), IMAGE_GAP
        )
    elif isinstance(data.inputs, TableInputs):
        codes = _close_sets(_measurements(data), TABLE_GAP)
    else:
        return None
    if codes is None:
        return None
    if data.targets is not None and data.targets.dtype.kind != "f":
        # A whole class of like inputs is no set of copies.
        n_sets = pd.Series(codes).groupby(data.targets).transform("nunique").to_numpy()
        codes = np.where(n_sets == 1, len(codes) + np.arange(len(codes)), codes)
    codes = pd.factorize(codes)[0]
    # A few large sets are kinds of thing, and no bursts.
    are_kinds = codes.max() + 1 < min(MIN_ORIGINALS, len(codes) ** 0.5)
    return None if are_kinds or _recur_at_random(codes) else codes


def _measurements(data: Dataset) -> NDArray[np.float32]:
    """The columns of numbers that seldom repeat, if there are enough to tell by."""
    assert isinstance(data.inputs, TableInputs)
    table = data.inputs.table
    names = [name for name, kind in table.used_kinds().items() if kind == "number"]
    columns = (table.columns[name].read()[0][data.rows] for name in names)
    varied = [values for values in columns if 2 * len(pd.unique(values)) > len(values)]
    if len(varied) < MIN_MEASUREMENTS:
        return np.empty((len(data), 0), np.float32)
    # Ranks, or one absurd value would make all others look alike.
    ranks = pd.DataFrame(np.stack(varied, 1)).rank(na_option="top")
    return _standardised(ranks.to_numpy(), 0)


def _standardised(values: NDArray[Any], axis: int) -> NDArray[np.float32]:
    centred = values - values.mean(axis, keepdims=True)
    return (centred / centred.std(axis, keepdims=True).clip(1)).astype(np.float32)


def _close_sets(points: NDArray[np.float32], gap: float) -> Codes | None:
    """Links each point with its nearest ones, if a `gap` sets them apart from all others."""
    if not points.shape[1] or len(points) < MIN_SEARCHED:
        return None
    search = NearestNeighbors(n_neighbors=min(MAX_NEAR_COPIES, len(points) // 4)).fit(points)

    def links(queries: NDArray[np.float32]) -> tuple[NDArray[np.bool_], Codes]:
        distances, nearest = search.kneighbors(queries)
        # The nearest point is the query itself.
        is_gap = distances[:, 2:] > gap * distances[:, 1:-1]
        is_before_a_gap = np.logical_or.accumulate(is_gap[:, ::-1], 1)[:, ::-1]
        return is_before_a_gap, nearest[:, 1:-1]

    if links(points[:: -(-len(points) // N_PROBED)])[0].any(1).mean() < MIN_NEAR_SHARE:
        return None
    is_linked, nearest = links(points)
    ends = (is_linked.nonzero()[0], nearest[is_linked])
    graph = coo_array((np.ones(len(ends[0])), ends), shape=(len(points), len(points)))
    return connected_components(graph, directed=False)[1].astype(np.int64)
