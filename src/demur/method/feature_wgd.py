"""Feature space particle inference (Yashima et al. 2022).

M encoders share one linear head. With h_i the flattened [B, H] features of member i,

    loss = Σ_i [ NLL_i + (P(h_i) + R_i) / B ],   with u_i = sg(Ψ)ᵀ h_i in `repulsion`.

P is the feature prior. Ψ is an orthonormal basis of part of the span of the members' likelihood
gradients, so that members differ in what matters for the prediction. The head gets the mean of
the members' gradients, not their sum.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from demur.method.base import Batch, Method, Objective, Reduction, Setup
from demur.method.repulsion import BANDWIDTHS, repulsion
from demur.settings import check_choice, check_count, check_range


@dataclass(frozen=True)
class FeatureWGD(Method):
    """Wasserstein gradient descent in feature space.

    Args:
        prior: "half-cauchy" (Σ ln(1 + s h²)), "half-normal" (s Σ h² / 2) or "uniform".
        prior_precision: s, an inverse squared scale.
        rank: The dimension of the subspace in which members repel. None projects nothing.
        subspace: Keep the "largest" or the "smallest" directions of the gradients' span. They
            differ only with more members than `rank`.
        bandwidth: "squared-median" or "median".
    """

    name = "feature-wgd"
    shared_head = True
    prior: str = "half-cauchy"
    prior_precision: float = 5e-3
    rank: int | None = 5
    subspace: str = "largest"
    bandwidth: str = "squared-median"

    def __post_init__(self) -> None:
        check_choice("prior", self.prior, ("half-cauchy", "half-normal", "uniform"))
        check_range("prior_precision", self.prior_precision)
        check_count("rank", self.rank)
        check_choice("subspace", self.subspace, ("largest", "smallest"))
        check_choice("bandwidth", self.bandwidth, BANDWIDTHS)

    def _objective(self, setup: Setup) -> Objective:
        return _Loss(self, setup)


def gradient_basis(gradients: Tensor, rank: int, subspace: str, reduction: Reduction) -> Tensor:
    """Ψ [P, r] from the members' gradients [M, P], through their M×M Gram matrix."""
    rows = gradients.double()
    # A diverged step must reach the training loop as a loss, not as a failed decomposition.
    values, vectors = torch.linalg.eigh(reduction.total(rows @ rows.T).nan_to_num(0, 0, 0))
    usable = (values > 1e-10 * values[-1].clamp_min(0)).nonzero()[:, 0]
    kept = usable[-rank:] if subspace == "largest" else usable[:rank]
    return (rows.T @ (vectors[:, kept] / values[kept].sqrt())).to(gradients.dtype)


class _Loss(Objective):
    def __init__(self, settings: FeatureWGD, setup: Setup) -> None:
        super().__init__(setup)
        self.settings = settings

    def __call__(self, batch: Batch) -> Tensor:
        setup, head = self.setup, self.setup.ensemble.head
        features = setup.ensemble.features(batch.x)
        # The same values, with 1/M of the gradient.
        weight, bias = (p.detach().lerp(p, 1 / len(features)) for p in (head.weight, head.bias))
        outputs = features @ weight[0] + bias
        nll = setup.summed_nll(outputs, batch.y)
        (by_output,) = torch.autograd.grad(nll, outputs, retain_graph=True)
        push = self._repulsion(features.flatten(1), (by_output @ weight[0].detach().T).flatten(1))
        return nll + (self._prior(features) + push / setup.reduction.size) / len(batch.x)

    def _prior(self, features: Tensor) -> Tensor | float:
        if self.settings.prior == "uniform":
            return 0.0
        scaled = self.settings.prior_precision * features.square()
        return scaled.log1p().sum() if self.settings.prior == "half-cauchy" else scaled.sum() / 2

    def _repulsion(self, features: Tensor, gradients: Tensor) -> Tensor | float:
        settings, reduction = self.settings, self.setup.reduction
        if settings.rank is None:
            return repulsion(features, settings.bandwidth, reduction)
        basis = gradient_basis(gradients, settings.rank, settings.subspace, reduction)
        if not basis.shape[1]:
            return 0.0
        return repulsion(reduction.total(features @ basis), settings.bandwidth)
