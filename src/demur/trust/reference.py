"""What a model remembers of its training rows, to compare new ones with."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.special import ndtri
from sklearn.utils.extmath import randomized_svd
from torch import Generator, Tensor
from torch.nn.functional import normalize

from demur.neighbours import Index, nearest
from demur.randomness import normal
from demur.saved import Saved

FEATURE_DIMENSIONS = 32
INPUT_DIMENSIONS = 128
N_QUANTILES, N_RANKED_NEIGHBOURS = 500, 10
"""They define the signal "ranks", so other values would need another name."""

# Each is the share of the mean variance that is added to every direction's before dividing by it.
GAUSSIAN_RIDGE = 1e-3
INPUT_RIDGE = 0.05
FEATURE_RIDGE = 0.02


def _principal_axes(centred: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The leading axes [d, r] of rows [N, d], and the variances [r + 1] along each of them and,
    last, along each direction that they leave out."""
    n_rows, width = centred.shape
    if width <= 2 * count:
        variances, axes = torch.linalg.eigh(centred.T @ centred / n_rows)
        variances, axes = variances.flip(0)[:count].clamp_min(0), axes.flip(1)[:, :count]
    else:
        found = randomized_svd(centred.numpy(), count, n_oversamples=count, random_state=0)
        variances, axes = torch.tensor(found[1] ** 2 / n_rows), torch.tensor(found[2].T)
    rest = (centred.square().sum() / n_rows - variances.sum()).clamp_min(0)
    rest = rest / max(width - len(variances), 1)
    return axes.contiguous(), torch.cat([variances, rest[None]])


def _scatter(rows: Tensor, strata: Tensor, count: int, ridge: float) -> tuple[Tensor, Tensor]:
    """`_principal_axes` of how rows differ from their stratum's mean, with a ridge."""
    sums = rows.new_zeros(int(strata.max()) + 1, rows.shape[1]).index_add_(0, strata, rows)
    centred = rows - sums[strata] / strata.bincount()[strata, None]
    axes, variances = _principal_axes(centred, count)
    # The second term covers strata whose rows are all the same.
    floor = ridge * centred.square().mean() + 1e-6 * rows.var(0, correction=0).mean() + 1e-12
    return axes, variances + floor


def _joined(features: Tensor | None, n_rows: int) -> Tensor:
    """The members' features side by side, each of unit length: [M, B, H] -> [B, M·H]."""
    if features is None:
        return torch.zeros(n_rows, 1)
    return normalize(features, dim=2).transpose(0, 1).flatten(1).float().nan_to_num()


def _without(points: Tensor, apart: Tensor | None) -> Tensor:
    return points if apart is None else points[:, apart == 0]


@dataclass(frozen=True)
class Reference(Saved):
    """Stored rows, and the metrics to compare with. The banks are empty if none may be stored."""

    keys = """bank whitening_axes whitening_variances feature_bank feature_centre feature_axes
        centre axes variances apart n_closest n_neighbours radius_floors"""
    bank: Tensor
    whitening_axes: Tensor
    whitening_variances: Tensor
    feature_bank: Tensor
    feature_centre: Tensor
    feature_axes: Tensor
    centre: Tensor
    axes: Tensor
    variances: Tensor
    apart: Tensor | None
    """As the encoder has it. Neither the whitening nor the Gaussian takes those texts in."""
    n_closest: int = 3
    n_neighbours: int = 5
    radius_floors: tuple[float, float] = (0.1, 1e-3)

    @classmethod
    def fit(
        cls,
        chunks: Iterable[tuple[Tensor, Tensor | None]],
        strata: Tensor | None,
        max_rows: int,
        apart: Tensor | None = None,
    ) -> "Reference":
        """`chunks` are the rows' points [B, d] and any features [M, B, H]. `strata` [N] are
        their classes, if any: distances count in units of the spread within one."""
        parts = [(points, _joined(features, len(points))) for points, features in chunks]
        points, features = (torch.cat(part) for part in zip(*parts, strict=True))
        strata = torch.zeros(len(points)).long() if strata is None else strata

        feature_centre = features.mean(0)
        features = features - feature_centre
        span = _principal_axes(features, FEATURE_DIMENSIONS)[0]
        turn, spreads = _scatter(features @ span, strata, FEATURE_DIMENSIONS, FEATURE_RIDGE)
        feature_axes = span @ turn / spreads[:-1].sqrt()

        # One absurd row would otherwise make its whole direction look ordinary.
        rows = _without(points, apart)
        lengths = (rows - rows.median(0).values).square().sum(1)
        typical = lengths <= 4 * lengths.quantile(0.99, interpolation="lower")
        rows, strata = rows[typical].double(), strata[typical]
        count = min(INPUT_DIMENSIONS, len(rows) // 2 + 1)
        return cls(
            points[:max_rows].float(),
            *_scatter(rows, strata, count, INPUT_RIDGE),
            features[:max_rows] @ feature_axes,
            feature_centre,
            feature_axes,
            rows.mean(0),
            *_scatter(rows, torch.zeros_like(strata), count, GAUSSIAN_RIDGE),
            apart,
        )

    @cached_property
    def index(self) -> Index:
        return Index(self.bank)

    def distance(self, points: Tensor) -> Tensor:
        """The mean Euclidean distance to the nearest stored rows: [B]."""
        return self.index.nearest(points, self.n_neighbours)[0].mean(1)

    def distance_apart(self, points: Tensor, number: int) -> Tensor:
        """`distance` in the coordinates of one text alone."""
        own = self.apart == number
        return nearest(points[:, own], self.bank[:, own], self.n_closest)[0].mean(1)

    def whiten(self, points: Tensor) -> Tensor:
        """`points` [B, d] stretched so that rows of one stratum vary alike in every direction."""
        axes, points = self.whitening_axes, _without(points, self.apart).double()
        if axes.shape[0] == axes.shape[1]:
            return points @ self._stretched_axes
        gains = self.whitening_variances.rsqrt()
        return points * gains[-1] + (points @ axes * (gains[:-1] - gains[-1])) @ axes.T

    @cached_property
    def _stretched_axes(self) -> Tensor:
        return self.whitening_axes * self.whitening_variances[:-1].rsqrt()

    @cached_property
    def whitened_index(self) -> Index:
        return Index(self.whiten(self.bank).float())

    @cached_property
    def radii(self) -> Tensor:
        """How far each stored row is from its own neighbours, with a floor: [n]."""
        index = self.whitened_index
        radii = index.nearest(index.rows, self.n_closest + 1)[0].sum(1) / self.n_closest
        return radii + self.radius_floors[0] * radii.mean() + self.radius_floors[1]

    @cached_property
    def _quantiles(self) -> Tensor:
        """Of each coordinate of the stored rows: [d, Q]."""
        ordered = _without(self.bank, self.apart).sort(0).values
        places = torch.linspace(0, len(ordered) - 1, min(len(ordered), N_QUANTILES))
        return ordered[places.round().long()].T.contiguous()

    def _normal_scores(self, points: Tensor) -> Tensor:
        """Each coordinate as the normal quantile of its rank among the stored rows."""
        edges, values = self._quantiles, _without(points, self.apart).float().T.contiguous()
        if torch.compiler.is_exporting():
            # ONNX has no binary search.
            edges, values = edges[:, None], values[..., None]
            ranks = (edges < values).sum(2) + (edges <= values).sum(2)
        else:
            below, up_to = (torch.searchsorted(edges, values, right=side) for side in (False, True))
            ranks = below + up_to
        count = 2 * edges.shape[-1] + 2
        return torch.from_numpy(ndtri(np.arange(1, count) / count))[ranks.T]

    @cached_property
    def _ranked_index(self) -> Index:
        return Index(self._normal_scores(self.bank).float())

    def distance_by_ranks(self, points: Tensor) -> Tensor:
        """How far each row is from the centre of its neighbours, in normal scores. Where a column
        is skewed or piles up on one value, this sees gaps that its long tail would hide."""
        scores, index = self._normal_scores(points), self._ranked_index
        centres = index.rows[index.nearest(scores, N_RANKED_NEIGHBOURS)[1]].double().mean(1)
        return (scores - centres).square().sum(1).sqrt()

    @cached_property
    def _feature_space(self) -> tuple[Tensor, Tensor, Index]:
        axes = self.feature_axes.double()
        return axes, self.feature_centre.double() @ axes, Index(self.feature_bank)

    def nearest_by_features(
        self, features: Tensor, count: int, to_name: bool = False
    ) -> tuple[Tensor, Tensor]:
        """`Index.nearest` for features [M, B, H]."""
        # The same as projecting `_joined(features)`, without making that large copy.
        (axes, centre, index), features = self._feature_space, features.double()
        lengths = torch.linalg.vector_norm(features, dim=2).clamp_min(1e-12)
        parts = axes.unflatten(0, (features.shape[0], -1)).mT @ features.mT
        projected = parts.div_(lengths[:, None]).sum(0).T.contiguous() - centre
        return index.nearest(projected, count, to_name)

    def mahalanobis(self, points: Tensor) -> Tensor:
        centred = _without(points, self.apart).double() - self.centre
        along = centred @ self.axes
        beside = (centred - along @ self.axes.T).square().sum(1, keepdim=True)
        return (torch.cat([along.square(), beside], 1) / self.variances).sum(1).sqrt()

    def draw(self, count: int, generator: Generator) -> Tensor:
        spreads = self.variances[:-1].sqrt()
        return self.centre + (normal(generator, count, len(spreads)) * spreads) @ self.axes.T
