"""The separate measures of strangeness that the default score fuses."""

from torch import Tensor, stack

from demur.encoding.encoder import Chunk
from demur.likelihood import Categorical, Likelihood
from demur.tasks import Prediction
from demur.trust.reference import Reference

NEEDS: dict[str, set[str]] = {
    **{name: {"members"} for name in ("epds", "evs", "entropy")},
    **{name: {"rows"} for name in ("distance", "whitened", "isolation", "ranks")},
    "features": {"rows", "features"},
    "text": {"rows"},
}
"""What a signal takes: stored "rows", and what a predictor `offers`. "mahalanobis" takes none.
"text" stands for "text 1" and so on: one for each text beside other columns."""


def measure(
    names: list[str],
    chunk: Chunk,
    prediction: Prediction,
    likelihood: Likelihood,
    reference: Reference,
) -> Tensor:
    """The signals called `names`, which are never negative: float64 [B, len(names)]."""
    k = reference.n_closest
    if "whitened" in names or "isolation" in names:
        gaps, closest = reference.whitened_index.nearest(reference.whiten(chunk.points), k)

    def signal(name: str) -> Tensor:
        match name:
            case "evs" if isinstance(likelihood, Categorical) and prediction.members is not None:
                # The mutual information is the members' mean divergence, and EVS their sum.
                return prediction.members.shape[0] * prediction.epistemic
            case "epds" | "evs" | "entropy":
                return getattr(likelihood, name)(prediction.members).clamp_min(0)
            case "distance":
                return reference.distance(chunk.points)
            case "ranks":
                return reference.distance_by_ranks(chunk.points)
            case _ if name.startswith("text "):
                return reference.distance_apart(chunk.points, int(name.removeprefix("text ")))
            case "whitened":
                return gaps.mean(1)
            case "isolation":
                # Near a tight cluster, a small distance is already strange.
                return gaps.mean(1) / reference.radii[closest].mean(1)
            case "features" if prediction.features is not None:
                return reference.nearest_by_features(prediction.features, k)[0].mean(1)
            case "mahalanobis":
                return reference.mahalanobis(chunk.points)
        raise KeyError(name)

    return stack([signal(name) for name in names], 1)
