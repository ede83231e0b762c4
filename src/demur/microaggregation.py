"""Clusters of at least five similar rows, whose means a model may keep in place of the rows."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from torch import Tensor

MIN_ROWS = 5
"""Nothing that fewer rows share is kept of them."""
MAX_LEAF_ROWS = 640
N_REFINEMENTS = 2
ISOLATED_SHARE = 0.1
"""Where clusters are larger than the least, so many of the rows still get the smallest."""


def cluster_rows(points: Tensor, classes: Tensor, size: int = MIN_ROWS) -> Tensor:
    """Each row's cluster [N]. Each has about `size` rows, of one class if there are enough."""
    clusters = torch.zeros(len(points), dtype=torch.long)
    n_clusters = 0
    for rows in _by_class(classes):
        for leaf in _leaves(points, rows):
            own = _cluster_leaf(points[leaf], size)
            clusters[leaf] = n_clusters + torch.from_numpy(own)
            n_clusters += int(own.max()) + 1
    return clusters


def cluster_means(values: Tensor, clusters: Tensor) -> Tensor:
    """Summed in float64, so that the mean of equal values is that very value."""
    sums = torch.zeros(int(clusters.max()) + 1, values.shape[1], dtype=torch.float64)
    for part, own in zip(values.split(2**14), clusters.split(2**14), strict=True):
        sums.index_add_(0, own, part.double())
    return (sums / clusters.bincount()[:, None]).to(values.dtype)


def _by_class(classes: Tensor) -> list[Tensor]:
    """Classes that are too small share a part, or else join the largest."""
    counts = classes.bincount()
    is_rare = counts[classes] < MIN_ROWS
    shared = len(counts) if is_rare.sum() >= MIN_ROWS else int(counts.argmax())
    parts = classes.masked_fill(is_rare, shared)
    order = parts.argsort(stable=True)
    return list(order.split(parts.unique(return_counts=True)[1].tolist()))


def _leaves(points: Tensor, rows: Tensor) -> Iterator[Tensor]:
    """`rows`, cut in two along their principal axis until the parts are small."""
    if len(rows) <= MAX_LEAF_ROWS:
        yield rows
        return
    some = points[rows[:: -(-len(rows) // MAX_LEAF_ROWS)]]
    some = some - some.mean(0)
    axis = some[some.square().sum(1).argmax()]
    for _ in range(8):
        axis = torch.nn.functional.normalize(some @ axis @ some, dim=0)
    positions, order = torch.cat([points[part] @ axis for part in rows.split(2**14)]).sort()
    # The cut that leaves the least variance on its two sides parts few clusters.
    left = torch.arange(1, len(rows))
    between = (positions.double() - positions.mean()).cumsum(0)[:-1].square() / (
        left * left.flip(0)
    )
    margin = len(rows) // 8
    cut = margin + int(between[margin:-margin].argmax()) + 1
    yield from _leaves(points, rows[order[:cut]])
    yield from _leaves(points, rows[order[cut:]])


def _cluster_leaf(points: Tensor, size: int) -> NDArray[np.int64]:
    points = points - points.mean(0)
    if len(points) < 2 * MIN_ROWS:
        return np.zeros(len(points), np.int64)
    clusters = _greedy_clusters(torch.cdist(points, points).numpy(), size)
    # Large clusters gain little by it, and it would be most of the time that a large table takes.
    for _ in range(N_REFINEMENTS if size <= 2 * MIN_ROWS else 0):
        # Each cluster keeps its number of places, and the rows fill them at the least cost.
        costs = torch.cdist(points, cluster_means(points, torch.from_numpy(clusters))).square()
        clusters = clusters[linear_sum_assignment(costs.numpy()[:, clusters])[1]]
    return clusters


def _greedy_clusters(distances: NDArray[np.float32], size: int) -> NDArray[np.int64]:
    """From the most isolated row on, each free row takes its nearest free rows."""
    clusters = np.full(len(distances), -1)
    isolation = np.partition(distances, MIN_ROWS - 1, axis=1)[:, MIN_ROWS - 1]
    n_clusters = 0
    for row in np.argsort(-isolation, kind="stable"):
        if clusters[row] >= 0:
            continue
        free = np.flatnonzero(clusters < 0)
        if len(free) < MIN_ROWS:
            taken = np.flatnonzero(clusters >= 0)
            clusters[free] = clusters[taken[distances[free][:, taken].argmin(1)]]
            break
        is_isolated = len(free) > (1 - ISOLATED_SHARE) * len(clusters)
        count = MIN_ROWS if is_isolated else size
        clusters[free[np.argsort(distances[row, free], kind="stable")[:count]]] = n_clusters
        n_clusters += 1
    return clusters


def coarse_levels(values: NDArray[np.floating], count: int) -> NDArray[np.float64]:
    """Up to `count` rising values that stand for a column's: each is a mean of five or more."""
    ordered = np.sort(values).astype(np.float64)
    parts = np.array_split(ordered, max(min(count, len(ordered) // MIN_ROWS), 1))
    return np.array(list(map(_mean, parts)))


def blurred(values: NDArray[np.floating]) -> NDArray[np.floating]:
    """A column in which each value that fewer than five rows share is a mean of five such."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    rare = np.flatnonzero(counts[codes] < MIN_ROWS)
    result = values.copy()
    if len(rare) >= MIN_ROWS:
        rare = rare[values[rare].argsort(kind="stable")]
        runs = np.arange(len(rare)) * (len(rare) // MIN_ROWS) // len(rare)
        result[rare] = (np.bincount(runs, values[rare]) / np.bincount(runs))[runs]
    elif len(rare) and not np.isin(values, (0, 1)).all():
        # Too few to hide among themselves, they join the values nearest to them.
        gaps = np.abs(values - values[rare].mean())
        gaps[rare] = -1
        result[rare] = values[gaps.argsort(kind="stable")[:MIN_ROWS]].mean()
    return result


def blurred_columns(x: Tensor) -> Tensor:
    """`blurred` for each column of `x` [N, D]."""
    columns = [blurred(column) for column in x.cpu().numpy().T]
    return torch.from_numpy(np.stack(columns, 1))


def ends(values: NDArray[np.floating], min_rows: int) -> tuple[float, float]:
    """The mean of the `min_rows` lowest values, and that of the highest."""
    ordered = np.sort(values)
    return _mean(ordered[:min_rows]), _mean(ordered[-min_rows:])


def _mean(ordered: NDArray[np.floating]) -> float:
    """Exact if all are the same, and safe from overflow."""
    return float(ordered[0] if ordered[0] == ordered[-1] else (ordered / len(ordered)).sum())


def joined_units(units: NDArray[np.int64], size: int = MIN_ROWS) -> NDArray[np.int64]:
    """Each row's block: the rows of consecutive `units`, as few as make `size` rows."""
    _, codes, counts = np.unique(units, return_inverse=True, return_counts=True)
    blocks = np.zeros(len(counts), np.int64)
    n_blocks = 0
    n_waiting = 0
    for unit, count in enumerate(counts.tolist()):
        blocks[unit] = n_blocks
        n_waiting += count
        if n_waiting >= size:
            n_blocks += 1
            n_waiting = 0
    return blocks.clip(max=max(n_blocks - 1, 0))[codes]
