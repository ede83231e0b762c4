"""Feature space particle inference (Yashima et al. 2022).

M encoders share one linear head. With h_i the flattened [B, H] features of member i,

    loss = Σ_i [ NLL_i + (P(h_i) + λ R_i) / B ],   with u_i = sg(Ψ)ᵀ h_i in `repulsion`.

P is the feature prior. Ψ is an orthonormal basis of part of the span of the members' likelihood
gradients, so that members differ in what matters for the prediction. The head gets the mean of
the members' gradients, not their sum.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from demur.method.base import Batch, Method, Objective, Reduction, Setup, SummedObjective, for_kind
from demur.method.repulsion import BANDWIDTHS, repulsion
from demur.settings import check_choice, check_count, check_range

PRIOR_PRECISION = 5e-3
RELATIVE_REPULSION = {"image": 0.4, "table": 0.1}
"""Members that fit a table make nearly the same errors, so there is little to gain by parting."""


@dataclass(frozen=True)
class FeatureWGD(Method):
    """Wasserstein gradient descent in feature space.

    The defaults are demur's. `FeatureWGD.published()` has the paper's, under which the repulsion
    is too small to matter on small networks, and the prior harms one without BatchNorm.

    Args:
        prior: "half-cauchy" (Σ ln(1 + s h²)), "half-normal" (s Σ h² / 2) or "uniform". "auto" is
            half-Cauchy if a precision is given, and otherwise uniform.
        prior_precision: s, an inverse squared scale. None means 0.005.
        rank: The largest dimension of the subspace in which members repel. None projects nothing.
        subspace: Keep the "largest" or the "smallest" directions of the gradients' span, which
            differ only with more members than `rank`. "centred" keeps the largest after taking
            out the members' mean gradient, along which they would only part into good and bad.
        bandwidth: "median" or "squared-median".
        repulsion: λ. None means 1, or if `relative`, 0.4 for pixels and 0.1 for other inputs.
        relative: At each step, scale the repulsion so that its gradient at the features is λ times
            as long as the likelihood's. From λ = 1 on, it keeps the members from learning.
        standardise: Repel features that are centred, and of unit size. None means `relative`.

    Examples:
        >>> import demur
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> model = demur.EnsembleRegressor(demur.FeatureWGD.published(), max_steps=20)
        >>> model.fit(X, y).predict(X).shape
        (442,)
    """

    name = "feature-wgd"
    takes_masks = True
    shared_head = True
    prior: str = "auto"
    prior_precision: float | None = None
    rank: int | None = 10
    subspace: str = "centred"
    bandwidth: str = "median"
    repulsion: float | None = None
    relative: bool = True
    standardise: bool | None = None

    @classmethod
    def published(cls) -> Self:
        """The paper's settings for CIFAR-100."""
        return cls(
            prior="half-cauchy",
            prior_precision=PRIOR_PRECISION,
            rank=5,
            subspace="largest",
            bandwidth="squared-median",
            repulsion=1.0,
            relative=False,
        )

    def __post_init__(self) -> None:
        check_choice("prior", self.prior, ("auto", "half-cauchy", "half-normal", "uniform"))
        check_range("prior_precision", self.prior_precision)
        check_count("rank", self.rank)
        check_choice("subspace", self.subspace, ("centred", "largest", "smallest"))
        check_choice("bandwidth", self.bandwidth, BANDWIDTHS)
        check_range("repulsion", self.repulsion)

    def _objective(self, setup: Setup) -> Objective:
        prior = self.prior
        precision = self.prior_precision
        weight = self.repulsion
        if prior == "auto":
            prior = "uniform" if precision is None else "half-cauchy"
        if precision is None:
            precision = PRIOR_PRECISION
        if weight is None:
            weight = for_kind(RELATIVE_REPULSION, setup.space) if self.relative else 1.0
        standardise = self.relative if self.standardise is None else self.standardise
        settled = replace(
            self, prior=prior, prior_precision=precision, repulsion=weight, standardise=standardise
        )
        return _Loss(settled, setup)


def gradient_basis(gradients: Tensor, rank: int, subspace: str, reduction: Reduction) -> Tensor:
    """Ψ [P, r] from the members' gradients [M, P], through their M×M Gram matrix."""
    rows = gradients.double()
    if subspace == "centred":
        rows = rows - rows.mean(0)
    # A diverged step must reach the training loop as a loss, not as a failed decomposition.
    values, vectors = torch.linalg.eigh(reduction.total(rows @ rows.T).nan_to_num(0, 0, 0))
    usable = (values > 1e-10 * values[-1].clamp_min(0)).nonzero()[:, 0]
    kept = usable[:rank] if subspace == "smallest" else usable[-rank:]
    return (rows.T @ (vectors[:, kept] / values[kept].sqrt())).to(gradients.dtype)


def standardised(features: Tensor, reduction: Reduction) -> Tensor:
    """[M, B, H], centred over the batch, and with each member's of unit size.

    The paper's network ends in BatchNorm. Without that, members part most cheaply by shifting and
    inflating their features, which makes them worse and no more diverse.
    """
    n_rows = features.shape[1] * reduction.size
    centred = features - reduction.total(features.sum(1, keepdim=True)) / n_rows
    variances = reduction.total(centred.square().mean((1, 2), keepdim=True)) / reduction.size
    return centred / (variances + 1e-12).sqrt()


class _Loss(SummedObjective):
    def __init__(self, settings: Any, setup: Setup) -> None:
        super().__init__(setup)
        self.settings = settings

    def terms(self, batch: Batch) -> dict[str, Tensor]:
        setup = self.setup
        head = self.setup.ensemble.head
        features = setup.features(batch)
        # The same values, with 1/M of the gradient.
        weight, bias = (p.detach().lerp(p, 1 / len(features)) for p in (head.weight, head.bias))
        outputs = features @ weight[0] + bias
        nll = setup.summed_nll(batch.for_learners(outputs), batch.y)
        (by_output,) = torch.autograd.grad(nll, outputs, retain_graph=True)
        by_feature = (by_output @ weight[0].detach().T).flatten(1)
        repelled = features
        if self.settings.standardise:
            repelled = standardised(features, setup.reduction)
        push = self._repulsion(repelled.flatten(1), by_feature) / setup.reduction.size
        terms = {"likelihood": nll}
        if self.settings.prior != "uniform":
            terms["prior"] = self._prior(features) / len(batch.x)
        if self.settings.relative:
            terms["repulsion"] = self._relative_weight(push, features, by_feature) * push
        else:
            terms["repulsion"] = self.settings.repulsion * push / len(batch.x)
        return terms

    def _prior(self, features: Tensor) -> Tensor:
        scaled = self.settings.prior_precision * features.square()
        return scaled.log1p().sum() if self.settings.prior == "half-cauchy" else scaled.sum() / 2

    def _repulsion(self, features: Tensor, gradients: Tensor) -> Tensor:
        settings = self.settings
        reduction = self.setup.reduction
        if settings.rank is None:
            return repulsion(features, settings.bandwidth, reduction)
        basis = gradient_basis(gradients, settings.rank, settings.subspace, reduction)
        # Where every gradient is zero the basis is empty, and the members feel no force.
        return repulsion(reduction.total(features @ basis), settings.bandwidth)

    def _relative_weight(self, push: Tensor, features: Tensor, by_feature: Tensor) -> Tensor:
        """The weight that gives `push` its share of the likelihood's gradient at the features."""
        (force,) = torch.autograd.grad(push, features, retain_graph=True)
        squares = torch.stack([by_feature.double().square().sum(), force.double().square().sum()])
        of_likelihood, of_push = self.setup.reduction.total(squares).sqrt()
        ratio = torch.where(of_push > 0, of_likelihood / of_push, 0)
        return self.settings.repulsion * ratio.to(push.dtype)
