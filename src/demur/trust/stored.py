"""All of the user's rows that a model holds. A model without this part holds none."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from demur.data.structure import Dependence
from demur.encoding.gaussian import principal_axes, scatter_within
from demur.neighbours import Index
from demur.saved import Saved, Tree

FEATURE_DIMENSIONS = 32
FEATURE_RIDGE = 0.02


def joined_features(features: Tensor) -> Tensor:
    """The members' features side by side, each of unit length: [M, B, H] -> [B, M·H]."""
    return normalize(features, dim=2).transpose(0, 1).flatten(1).float().nan_to_num()


@dataclass(frozen=True)
class StoredFeatures(Saved):
    """The rows' features along a few `axes`, in units of their spread within a class."""

    keys = "rows centre axes"
    rows: Tensor
    centre: Tensor
    axes: Tensor

    @classmethod
    def fit(cls, features: Tensor, classes: Tensor, max_rows: int) -> Self:
        centre = features.mean(0)
        centred = features - centre
        span = principal_axes(centred, FEATURE_DIMENSIONS)[0]
        turn, variances = scatter_within(centred @ span, classes, FEATURE_DIMENSIONS, FEATURE_RIDGE)
        axes = span @ turn / variances[:-1].sqrt()
        return cls(centred[:max_rows] @ axes, centre, axes)

    @cached_property
    def _prepared(self) -> tuple[Tensor, Tensor, Index]:
        axes = self.axes.double()
        return axes, self.centre.double() @ axes, Index(self.rows)

    def nearest(self, features: Tensor, count: int, to_name: bool = False) -> tuple[Tensor, Tensor]:
        """`Index.nearest` for features [M, B, H]."""
        axes, centre, index = self._prepared
        features = features.double()
        # The same as projecting `joined_features`, without making that large copy.
        lengths = torch.linalg.vector_norm(features, dim=2).clamp_min(1e-12)
        parts = axes.unflatten(0, (features.shape[0], -1)).mT @ features.mT
        projected = parts.div_(lengths[:, None]).sum(0).T.contiguous() - centre
        return index.nearest(projected, count, to_name)


@dataclass(frozen=True)
class TrainingRows(Saved):
    """A random sample of them."""

    keys = "points dependence features originals"
    points: Tensor
    dependence: Dependence
    features: StoredFeatures | None
    originals: Tree
    """What reasons show of them: the starts of texts, or thumbnails and the names of files."""

    @cached_property
    def index(self) -> Index:
        return Index(self.points)

    @cached_property
    def whitenings(self) -> list[Any]:
        """The whitened copies of these rows that signals have made, and may share."""
        return []


@dataclass(frozen=True)
class StoredRows(Saved):
    keys = "training calibration repeated probes"
    training: TrainingRows
    calibration: Tensor
    """The points of the first rows of `Calibration.alarms`, for the drift test."""
    repeated: dict[str, Tensor]
    """The encoder's `repeated_inputs`."""
    probes: Tree | None
    """What `Predictor.verify` takes."""
