"""What new inputs are compared with: the centres of clusters of training rows, or else rows."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self, cast

import torch
from torch import Tensor
from torch.nn.functional import normalize

from demur.encoding.gaussian import principal_axes, scatter_within
from demur.neighbours import Index
from demur.saved import Saved

FEATURE_DIMENSIONS = 32
FEATURE_RIDGE = 0.02


def joined_features(features: Tensor) -> Tensor:
    """The members' features side by side, each of unit length: [M, B, H] -> [B, M·H]."""
    return normalize(features, dim=2).transpose(0, 1).flatten(1).float().nan_to_num()


@dataclass(frozen=True)
class StoredFeatures(Saved):
    """The points' features along a few `axes`, in units of their spread within a class."""

    keys = "rows centre axes"
    rows: Tensor
    centre: Tensor
    axes: Tensor

    @classmethod
    def fit(cls, features: Tensor, classes: Tensor) -> Self:
        """With no rows yet."""
        centre = features.mean(0)
        centred = features - centre
        span = principal_axes(centred, FEATURE_DIMENSIONS)[0]
        turn, variances = scatter_within(centred @ span, classes, FEATURE_DIMENSIONS, FEATURE_RIDGE)
        axes = span @ turn / variances[:-1].sqrt()
        return cls(torch.empty(0, 0), centre, axes)

    def project(self, joined: Tensor) -> Tensor:
        return (joined - self.centre) @ self.axes

    @cached_property
    def _prepared(self) -> tuple[Tensor, Tensor]:
        axes = self.axes.double()
        return axes, self.centre.double() @ axes

    def of_members(self, features: Tensor) -> Tensor:
        """`project` of the `joined_features` [M, B, H], without making that large copy."""
        axes, centre = self._prepared
        features = features.double()
        lengths = torch.linalg.vector_norm(features, dim=2).clamp_min(1e-12)
        parts = axes.unflatten(0, (features.shape[0], -1)).mT @ features.mT
        return parts.div_(lengths[:, None]).sum(0).T.contiguous() - centre


@dataclass(frozen=True)
class Reference(Saved, ABC):
    rows_each: ClassVar[int]
    """The fewest training rows behind each point."""
    points: Tensor
    features: StoredFeatures | None
    thumbnails: Tensor | None
    """For images: uint8 [n, H, W, C]."""

    def index_of(self, rows: Tensor) -> Index:
        """For these points in any space. Saved models that hold rows rank them as they did."""
        return Index(rows, breaks_ties=self.rows_each > 1)

    @cached_property
    def index(self) -> Index:
        return self.index_of(self.points)

    @cached_property
    def feature_index(self) -> Index:
        return self.index_of(cast(StoredFeatures, self.features).rows)

    @cached_property
    def whitenings(self) -> list[Any]:
        """The whitened copies of these points that signals have made, and may share."""
        return []

    @abstractmethod
    def texts(self, coordinates: Tensor) -> Tensor:
        """What the text at the mask `coordinates` is compared with."""

    @abstractmethod
    def spreads(self, positions: Any, coordinate: int) -> Tensor:
        """The standard deviation of a number within the points at `positions`."""

    @property
    @abstractmethod
    def scatter(self) -> Tensor:
        """The variance of a new row about the point that stands for it: [d]."""
