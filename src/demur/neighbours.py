"""Nearest stored rows."""

import torch
from torch import Tensor
from torch.nn.functional import pad

_SPARE = 3
_BLOCK = 256
_GROUP = 8
_CACHED = 2**19
"""So many products stay in the processor's cache until the largest are picked from them."""


def _largest(values: Tensor, count: int) -> Tensor:
    """Where the `count` largest of each row [B, N] are.

    `topk` is slow per element and `amax` fast, and the largest lie in the groups with the largest
    maxima, or among the few left over.
    """
    n_groups, n_values = values.shape[1] // _GROUP, values.shape[1]
    if n_groups < 4 * count:
        return values.topk(count, sorted=False).indices
    maxima = values[:, : _GROUP * n_groups].unflatten(1, (_GROUP, n_groups)).amax(1)
    groups = _largest(maxima, count)
    members = (groups[:, :, None] + n_groups * torch.arange(_GROUP)).flatten(1)
    left_over = torch.arange(_GROUP * n_groups, n_values).expand(values.shape[0], -1)
    places = torch.cat([members, left_over], 1)
    return places.gather(1, values.gather(1, places).topk(count, sorted=False).indices)


class Index:
    """Float32 `rows` [N, d], ready to be searched many times.

    A float32 product picks a few more candidates than are needed, and their distances are then
    taken exactly, so that a row's result does not depend on the rounding in its batch.
    """

    def __init__(self, rows: Tensor) -> None:
        self.rows = rows
        # With a 1 after each query q, one product gives q·r − |r|²/2, which ranks the rows r.
        self._terms = torch.cat([rows.T, -rows.square().sum(1)[None] / 2])
        self._block = min(max(_CACHED // max(len(rows), 1), 64), _BLOCK)

    def nearest(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """The distances (float64) and positions [B, k] of the rows nearest to each query."""
        # An exported graph takes any number of rows, so it cannot hold a loop over them.
        if torch.compiler.is_exporting() or len(queries) <= self._block:
            return self._best(self._closeness(queries), queries, k)
        # Page faults on new memory for each block would cost as much as its product.
        scratch = self._terms.new_empty(self._block, len(self.rows))
        parts = [
            self._best(self._closeness(block, scratch[: len(block)]), block, k)
            for block in queries.split(self._block)
        ]
        return torch.cat([part[0] for part in parts]), torch.cat([part[1] for part in parts])

    def nearest_without(self, queries: Tensor, groups: Tensor, ignored: Tensor, k: int) -> Tensor:
        """The positions [B, S, k] of the nearest rows when one group of coordinates does not count.

        `groups` [d] has each coordinate's group, and `ignored` [B, S] those to leave out in turn.
        """
        found, size = [], max(self._block // ignored.shape[1], 1)
        for block, left_out in zip(queries.split(size), ignored.split(size), strict=True):
            is_ignored = groups == left_out[..., None]
            # The ignored coordinates' part is taken off the whole, in place of a new search.
            some = is_ignored.flatten(0, 1).any(0).nonzero()[:, 0]
            values, marks = self._terms.index_select(0, some), is_ignored[..., some].float()
            factors = torch.cat([-marks * block[:, None, some], marks / 2], 2)
            closeness = factors @ torch.cat([values, values.square()])
            closeness += self._closeness(block)[:, None]
            repeated = block.repeat_interleave(left_out.shape[1], 0)
            found.append(self._best(closeness.flatten(0, 1), repeated, k, is_ignored.flatten(0, 1)))
        return torch.cat([positions for _, positions in found]).unflatten(0, ignored.shape)

    def _closeness(self, queries: Tensor, out: Tensor | None = None) -> Tensor:
        padded = pad(queries.float(), (0, 1), value=1.0)
        return padded @ self._terms if out is None else torch.mm(padded, self._terms, out=out)

    def _best(
        self, closeness: Tensor, queries: Tensor, k: int, is_ignored: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        candidates = _largest(closeness, min(k + _SPARE, len(self.rows)))
        rows = self.rows.index_select(0, candidates.flatten()).unflatten(0, candidates.shape)
        gaps = rows.double() - queries.double()[:, None]
        if is_ignored is not None:
            gaps.masked_fill_(is_ignored[:, None], 0)
        best = gaps.square().sum(2).sqrt().topk(min(k, len(self.rows)), largest=False)
        return best.values, candidates.gather(1, best.indices)


def nearest(queries: Tensor, bank: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`Index.nearest`, for rows that are searched once."""
    return Index(bank).nearest(queries, k)
