"""The separate measures of strangeness that the default score fuses."""

from typing import NamedTuple

import torch
from torch import Tensor

from demur.likelihood import Likelihood
from demur.trust.neighbours import nearest
from demur.trust.reference import N_CLOSEST, Reference

NEEDS_ROWS = ("distance", "whitened", "isolation", "features")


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


def measure(
    names: tuple[str, ...], view: View, likelihood: Likelihood, reference: Reference
) -> Tensor:
    """The signals called `names`, which are never negative: float64 [B, len(names)]."""
    if "whitened" in names or "isolation" in names:
        gaps, closest = nearest(reference.whiten(view.points), reference.whitened_bank, N_CLOSEST)

    def signal(name: str) -> Tensor:
        match name:
            case "epds" | "evs" | "entropy":
                return getattr(likelihood, name)(view.outputs).clamp_min(0)
            case "distance":
                return reference.distance(view.points)
            case "whitened":
                return gaps.mean(1)
            case "isolation":
                # Near a tight cluster, a small distance is already strange.
                return gaps.mean(1) / reference.radii[closest].mean(1)
            case "features":
                projected = reference.project(view.features)
                return nearest(projected, reference.feature_bank, N_CLOSEST)[0].mean(1)
            case "mahalanobis":
                return reference.mahalanobis(view.points)
        raise KeyError(name)

    return torch.stack([signal(name) for name in names], 1)
