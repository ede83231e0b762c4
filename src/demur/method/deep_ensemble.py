"""The plain deep ensemble (Lakshminarayanan et al. 2017): loss = Σ_i NLL_i."""

from dataclasses import dataclass

from torch import Tensor

from demur.method.base import Batch, Method, Objective, Setup


@dataclass(frozen=True)
class DeepEnsemble(Method):
    """Members that differ only in their initial weights.

    Examples:
        >>> import demur
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> model = demur.EnsembleRegressor(demur.DeepEnsemble(), max_steps=20)
        >>> model.fit(X, y).predict(X).shape
        (442,)
    """

    name = "deep-ensemble"
    takes_masks = True
    min_members = 1

    def _objective(self, setup: Setup) -> Objective:
        return _Loss(setup)


class _Loss(Objective):
    def __call__(self, batch: Batch) -> Tensor:
        return self.setup.summed_nll(self.setup.outputs(batch), batch.y)
