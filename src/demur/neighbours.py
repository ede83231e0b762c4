"""Nearest neighbours among stored points."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from demur.torch_settings import in_standard_torch

_SPARE = 3
_FEW_QUERIES = 4
_BLOCKS = (256, 128, 64)
_CACHED = 640_000
"""So many products stay in one core's cache until the largest are picked from them."""

_MAX_THREADS = 4
"""Blocks grow with the threads that share their product, up to so many: one thread picks."""

_HANDICAP = 1e-4
"""Of a row's squared length: some hundred times the rounding of its product with a query."""
_GOLDEN = 0.6180339887498949
_MEASURED_OUTRIGHT = 2**17
"""Among so few values, one query is measured against every row sooner than they are ranked."""

_PLACE_BITS = 2**29 - 1
"""The bits of a float64 that a float32 leaves at zero."""


def _largest(values: NDArray[np.float32], count: int) -> NDArray[np.int64]:
    """Where the `count` largest of each column are: [N, B], without gaps in memory -> [B, count].

    Ranking is slow per element and a maximum fast, and the largest lie in the groups with the
    largest maxima, or among the few left over.
    """
    n_values, n_columns = values.shape
    if n_columns <= _FEW_QUERIES:
        return np.argpartition(values.T, -count)[:, -count:].copy()
    # Smaller groups need more rounds, whose fixed cost only many columns repay.
    size = 8 if n_columns > 8 else 32
    n_groups = n_values // size
    places = np.arange(n_values)[:, None]
    if n_groups >= 4 * count:
        n_grouped = size * n_groups
        groups = _largest(values[:n_grouped].reshape(size, n_groups, n_columns).max(0), count)
        members = (groups.T + places[:n_grouped:n_groups, None]).reshape(size * count, n_columns)
        places = np.concatenate([members, places[n_grouped:].repeat(n_columns, 1)])
        down, across = (stride // values.itemsize for stride in values.strides)
        values = values.ravel("K").take(places * down + np.arange(n_columns) * across)
    # Values that carry their places in their last bits sort several times faster than `argsort`.
    keys = np.bitwise_or(values.astype(np.float64).view(np.int64), places).T.copy()
    keys.view(np.float64).sort(1)
    # What is not finite may lose its bits, and then any place will do.
    return np.minimum(keys[:, -count:] & _PLACE_BITS, n_values - 1)


def _largest_by_topk(values: Tensor, count: int) -> Tensor:
    """`_largest` for [B, N], in one round. It is slower, but a graph can hold it."""
    n_groups = values.shape[1] // 8
    n_values = values.shape[1]
    if n_groups < 4 * count:
        return values.topk(count, sorted=False).indices
    maxima = values[:, : 8 * n_groups].unflatten(1, (8, n_groups)).amax(1)
    groups = maxima.topk(count, sorted=False).indices
    members = (groups[:, :, None] + n_groups * torch.arange(8)).flatten(1)
    left_over = torch.arange(8 * n_groups, n_values).expand(values.shape[0], -1)
    places = torch.cat([members, left_over], 1)
    return places.gather(1, values.gather(1, places).topk(count, sorted=False).indices)


class Index:
    """Float32 `rows` [N, d], ready to be searched many times.

    A float32 product picks a few more candidates than are needed, and their distances are then
    taken exactly, so that a row's result does not depend on the rounding in its batch.

    That fails where many rows are equally near. With `breaks_ties`, each row has a small handicap
    of its own, which is added to its squared distance when they are ranked.
    """

    def __init__(self, rows: Tensor, breaks_ties: bool = False) -> None:
        self.rows = rows
        squares = rows.square().sum(1)
        shares = torch.arange(len(rows), dtype=torch.float64) * _GOLDEN % 1
        self.handicaps = shares * squares * (_HANDICAP if breaks_ties else 0)
        # With a 1 after each query q, one product gives q·r − |r|²/2, which ranks the rows r.
        self._terms = torch.cat([rows, -(squares + self.handicaps.float())[:, None] / 2], 1)
        self._in_float64 = rows.double() if rows.numel() <= _MEASURED_OUTRIGHT else None

    @property
    def block(self) -> int:
        """How many queries are searched at a time."""
        each = next((n for n in _BLOCKS if n * len(self.rows) <= _CACHED), _BLOCKS[-1])
        return each * min(torch.get_num_threads(), _MAX_THREADS)

    @in_standard_torch
    def nearest(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """The distances (float64) and positions [B, k] of the rows nearest to each query."""
        # An exported graph can hold neither NumPy nor a loop over any number of rows.
        if torch.compiler.is_exporting():
            closeness = torch.addmm(self._terms[:, -1], queries.float(), self.rows.T)
            return self._exact(_largest_by_topk(closeness, self._count(k)), queries, k)
        if len(queries) == 1 and self._in_float64 is not None:
            distances = torch.linalg.vector_norm(self._in_float64 - queries, dim=1)[None]
            best = _least(distances, self.handicaps, k)
            return distances.gather(1, best), best
        padded = _padded(queries)
        size = self.block
        if len(queries) <= size:
            return self.best(self._terms @ padded.T, queries, k)
        # Page faults on new memory for each block would cost as much as its product.
        scratch = self._terms.new_empty(len(self.rows) * size)
        parts = []
        for block, exact in zip(padded.split(size), queries.split(size), strict=True):
            out = scratch[: len(self.rows) * len(block)].view(len(self.rows), len(block))
            parts.append(self.best(torch.mm(self._terms, block.T, out=out), exact, k))
        return torch.cat([part[0] for part in parts]), torch.cat([part[1] for part in parts])

    def nearest_without(self, queries: Tensor, is_ignored: Tensor, k: int) -> Tensor:
        """`PartialIndex.nearest` for a graph, with the coordinates [B, d] to leave out."""
        counts = (~is_ignored).float()
        closeness = (queries * counts) @ self.rows.T - counts @ (self.rows.square() / 2).T
        closeness = closeness - self.handicaps.float() / 2
        return self._exact(_largest_by_topk(closeness, self._count(k)), queries, k, is_ignored)[1]

    def best(
        self, closeness: Tensor, queries: Tensor, k: int, is_ignored: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """`nearest`, given a rough ranking [N, B], and any coordinates [B, d] to leave out."""
        candidates = torch.from_numpy(_largest(closeness.numpy(), self._count(k)))
        return self._exact(candidates, queries, k, is_ignored)

    def _count(self, k: int) -> int:
        return min(k + _SPARE, self.rows.shape[0])

    def _exact(
        self, candidates: Tensor, queries: Tensor, k: int, is_ignored: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        gaps = torch.embedding(self.rows, candidates).double().sub_(queries[:, None])
        if is_ignored is not None:
            gaps.masked_fill_(is_ignored[:, None], 0)
        distances = torch.linalg.vector_norm(gaps, dim=2)
        best = _least(distances, self.handicaps[candidates], k)
        return distances.gather(1, best), candidates.gather(1, best)


def _least(distances: Tensor, handicaps: Tensor, k: int) -> Tensor:
    ranked = torch.addcmul(handicaps, distances, distances)
    return ranked.topk(min(k, distances.shape[1]), largest=False).indices


class PartialIndex:
    """Searches of `index` in which one group of coordinates does not count.

    `groups` [d] has each coordinate's group.
    """

    def __init__(self, index: Index, groups: Tensor) -> None:
        self.index = index
        self.groups = groups
        halves = index.rows.T.square() / 2
        offsets = halves.sum(0, keepdim=True) + index.handicaps.float() / 2
        self._terms = torch.cat([index.rows.T, -offsets]).contiguous()
        self._halves = halves.new_zeros(int(groups.max()) + 1, len(index.rows))
        self._halves.index_add_(0, groups, halves)

    @in_standard_torch
    def nearest(self, queries: Tensor, ignored: Tensor, k: int) -> Tensor:
        """The positions [B, S, k] of the nearest rows, without each of the groups `ignored` [B, S]
        in turn."""
        size = max(self.index.block // ignored.shape[1], 1)
        blocks = zip(queries.split(size), ignored.split(size), strict=True)
        return torch.cat([self._nearest(*block, k) for block in blocks]).unflatten(0, ignored.shape)

    def _nearest(self, queries: Tensor, ignored: Tensor, k: int) -> Tensor:
        repeated = queries.repeat_interleave(ignored.shape[1], 0)
        is_ignored = self.groups == ignored.reshape(-1, 1)
        # A group's part is taken off the whole, in place of a new search. Few of a query's
        # coordinates in it are other than zero, so their terms are summed one by one.
        counts = is_ignored & (repeated != 0)
        sizes = counts.sum(1)
        closeness = embedding_bag(
            counts.nonzero()[:, 1],
            self._terms,
            sizes.cumsum(0) - sizes,
            mode="sum",
            per_sample_weights=-repeated[counts],
        )
        closeness += self._halves.index_select(0, ignored.flatten())
        closeness.unflatten(0, ignored.shape).add_((_padded(queries) @ self._terms)[:, None])
        return self.index.best(closeness.T, repeated, k, is_ignored)[1]


def _padded(queries: Tensor) -> Tensor:
    return pad(queries.float(), (0, 1), value=1.0)


def nearest(queries: Tensor, bank: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`Index.nearest`, for rows that are searched once."""
    return Index(bank).nearest(queries, k)
