"""Repulsion between the members' weights (D'Angelo and Fortuin 2021).

loss = Σ_i [ NLL_i + (ω/2)‖w_i‖² + λ R_i ],   with u_i = w_i in `repulsion`.
"""

from dataclasses import dataclass

from torch import Tensor

from demur.method.base import Batch, Method, Objective, Setup, SummedObjective
from demur.method.repulsion import BANDWIDTHS, repulsion
from demur.settings import check_choice, check_range


@dataclass(frozen=True)
class WeightWGD(Method):
    """Wasserstein gradient descent in weight space.

    Args:
        repulsion: λ. None means 1/N, which weighs it against the whole training set's likelihood.
        prior_precision: ω. A normal prior of standard deviation s is 1/(N s²).
        bandwidth: "median" or "squared-median".

    Examples:
        >>> import demur
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> model = demur.EnsembleRegressor(demur.WeightWGD(), max_steps=20)
        >>> model.fit(X, y).predict(X).shape
        (442,)
    """

    name = "weight-wgd"
    takes_masks = True
    repulsion: float | None = None
    prior_precision: float = 0.0
    bandwidth: str = "median"

    def __post_init__(self) -> None:
        check_range("repulsion", self.repulsion)
        check_range("prior_precision", self.prior_precision)
        check_choice("bandwidth", self.bandwidth, BANDWIDTHS)

    def _objective(self, setup: Setup) -> Objective:
        return _Loss(self, setup)


class _Loss(SummedObjective):
    def __init__(self, settings: WeightWGD, setup: Setup) -> None:
        super().__init__(setup)
        self.settings = settings
        self.weight = 1 / setup.n_rows if settings.repulsion is None else settings.repulsion

    def terms(self, batch: Batch) -> dict[str, Tensor]:
        weights = self.setup.ensemble.member_weights()
        terms = {"likelihood": self.setup.summed_nll(self.setup.outputs(batch), batch.y)}
        if self.settings.prior_precision:
            terms["prior"] = self.settings.prior_precision / 2 * weights.square().sum()
        terms["repulsion"] = self.weight * repulsion(weights, self.settings.bandwidth)
        return terms
