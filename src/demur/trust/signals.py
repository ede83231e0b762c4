"""The separate measures of strangeness that the default score fuses."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from demur.likelihood import Likelihood
from demur.randomness import normal, seeded
from demur.trust.neighbours import nearest

FEATURE_DIMENSIONS = 32
GAUSSIAN_DIMENSIONS = 128
RIDGE = 1e-3


class View(NamedTuple):
    """What an ensemble made of some inputs. All is on the CPU."""

    index: Tensor  # type: ignore[assignment]
    """The rows' positions: [B]."""
    x: Tensor
    """The encoded inputs: [B, ...]."""
    points: Tensor
    """The inputs as vectors whose distances mean something: [B, d]."""
    features: Tensor
    """[M, B, H]."""
    outputs: Tensor
    """float64 [M, B, O]."""
    surprise: Tensor
    """The encoder's own evidence, in nats: [B]."""


def _principal_axes(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The leading variances [r] and axes [d, r] of centred `rows` [N, d]."""
    if rows.shape[1] <= 2 * count:
        variances, axes = torch.linalg.eigh(rows.T @ rows / len(rows))
    else:
        span = normal(seeded(0), rows.shape[1], 2 * count).to(rows)
        for _ in range(3):
            span = torch.linalg.qr(rows.T @ (rows @ span)).Q
        variances, within = torch.linalg.eigh((rows @ span).T @ (rows @ span) / len(rows))
        axes = span @ within
    return variances.flip(0)[:count].clamp_min(0), axes.flip(1)[:, :count]


def _joined(features: Tensor) -> Tensor:
    """The members' features side by side, each of unit length: [M, B, H] -> [B, M·H]."""
    return torch.nn.functional.normalize(features, dim=2).transpose(0, 1).flatten(1)


@dataclass(frozen=True)
class Reference:
    """What is remembered of the training rows. The banks are empty if none may be stored."""

    bank: Tensor
    feature_bank: Tensor
    feature_centre: Tensor
    feature_axes: Tensor
    centre: Tensor
    axes: Tensor
    variances: Tensor
    """Along each of `axes`, and last, along each direction that they leave out."""

    @classmethod
    def fit(cls, views: Iterable[View], max_rows: int) -> "Reference":
        parts = [(view.points, _joined(view.features).float()) for view in views]
        points, features = (torch.cat(part) for part in zip(*parts, strict=True))
        feature_centre = features.mean(0)
        _, feature_axes = _principal_axes(features - feature_centre, FEATURE_DIMENSIONS)

        # One absurd row would otherwise make its whole direction look ordinary.
        lengths = (points - points.median(0).values).square().sum(1)
        typical = points[lengths <= 4 * lengths.quantile(0.99, interpolation="lower")].double()
        centred = typical - typical.mean(0)
        variances, axes = _principal_axes(centred, min(GAUSSIAN_DIMENSIONS, len(typical) // 2 + 1))
        total = centred.square().sum(1).mean()
        rest = (total - variances.sum()).clamp_min(0) / max(points.shape[1] - len(variances), 1)
        ridge = RIDGE * total / points.shape[1] + 1e-12
        return cls(
            bank=points[:max_rows].float(),
            feature_bank=(features[:max_rows] - feature_centre) @ feature_axes,
            feature_centre=feature_centre,
            feature_axes=feature_axes.contiguous(),
            centre=typical.mean(0),
            axes=axes.contiguous(),
            variances=torch.cat([variances, rest[None]]) + ridge,
        )

    def distance(self, points: Tensor) -> Tensor:
        """The mean distance to the nearest stored rows: [B]."""
        return nearest(points, self.bank)[0].mean(1)

    def project(self, features: Tensor) -> Tensor:
        """Features [M, B, H] in the coordinates of `feature_bank`."""
        return (_joined(features).double() - self.feature_centre) @ self.feature_axes.double()

    def mahalanobis(self, points: Tensor) -> Tensor:
        centred = points.double() - self.centre
        along = centred @ self.axes
        beside = (centred - along @ self.axes.T).square().sum(1, keepdim=True)
        return (torch.cat([along.square(), beside], 1) / self.variances).sum(1).sqrt()


NEEDS_ROWS = ("distance", "features")


def measure(name: str, view: View, likelihood: Likelihood, reference: Reference) -> Tensor:
    """One signal, which is never negative: float64 [B]."""
    match name:
        case "epds":
            return likelihood.epds(view.outputs).clamp_min(0)
        case "entropy":
            return likelihood.entropy(view.outputs).clamp_min(0)
        case "distance":
            return reference.distance(view.points)
        case "features":
            return nearest(reference.project(view.features), reference.feature_bank)[0].mean(1)
        case "mahalanobis":
            return reference.mahalanobis(view.points)
    raise KeyError(name)
