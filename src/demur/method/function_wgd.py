"""Repulsion between the members' predictions (D'Angelo and Fortuin 2021).

    loss = Σ_i [ NLL_i + λ R_i ]

u_i in `repulsion` stacks member i's outputs on the whole batch, or on the batch plus noise. The
noise is fresh at every step and shared by the members, and the likelihood sees clean inputs.
"""

from dataclasses import dataclass

from torch import Tensor

from demur.method.base import Batch, Method, Objective, Setup, SummedObjective
from demur.method.repulsion import BANDWIDTHS, repulsion
from demur.randomness import normal
from demur.settings import check_choice, check_range


@dataclass(frozen=True)
class FunctionWGD(Method):
    """Wasserstein gradient descent in function space.

    Args:
        space: "logit" or "softmax" for classes, "mean" for regression. "auto" takes "softmax" or
            "mean".
        noise: The standard deviation of the noise on the encoded inputs, or 0 for none.
        repulsion: λ. None means 1/N, which weighs it against the whole training set's likelihood.
        bandwidth: "median" or "squared-median".

    Examples:
        >>> import demur
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> model = demur.EnsembleRegressor(demur.FunctionWGD(noise=0.5), max_steps=20)
        >>> model.fit(X, y).predict(X).shape
        (442,)
    """

    name = "function-wgd"
    takes_masks = True
    space: str = "auto"
    noise: float = 0.0
    repulsion: float | None = None
    bandwidth: str = "median"

    def __post_init__(self) -> None:
        check_choice("space", self.space, ("auto", "logit", "softmax", "mean"))
        check_range("noise", self.noise)
        check_range("repulsion", self.repulsion)
        check_choice("bandwidth", self.bandwidth, BANDWIDTHS)

    def _objective(self, setup: Setup) -> Objective:
        if self.noise:
            setup.space.check_continuous("noise")
        return _Loss(self, setup)


class _Loss(SummedObjective):
    def __init__(self, settings: FunctionWGD, setup: Setup) -> None:
        super().__init__(setup)
        self.settings = settings
        self.weight = 1 / setup.n_rows if settings.repulsion is None else settings.repulsion

    def terms(self, batch: Batch) -> dict[str, Tensor]:
        setup = self.setup
        settings = self.settings
        if settings.noise:
            noise = settings.noise * normal(setup.generator, *batch.x.shape).to(batch.x)
            noisy = batch.x + setup.space.restrict(noise)
            outputs, repelled = setup.outputs_with(batch, noisy)
        else:
            outputs = repelled = setup.outputs(batch)
        values = setup.likelihood.function_values(repelled, settings.space)
        push = repulsion(values, settings.bandwidth, setup.reduction)
        return {"likelihood": setup.summed_nll(outputs, batch.y), "repulsion": self.weight * push}
