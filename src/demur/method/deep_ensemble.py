"""The plain deep ensemble (Lakshminarayanan et al. 2017): loss = Σ_i NLL_i."""

from dataclasses import dataclass

from torch import Tensor

from demur.method.base import Batch, Method, Objective, Setup


@dataclass(frozen=True)
class DeepEnsemble(Method):
    """Members that differ only in their initial weights."""

    name = "deep-ensemble"
    takes_masks = True
    min_members = 1

    def _objective(self, setup: Setup) -> Objective:
        return _Loss(setup)


class _Loss(Objective):
    def __call__(self, batch: Batch) -> Tensor:
        return self.setup.summed_nll(self.setup.outputs(batch), batch.y)
