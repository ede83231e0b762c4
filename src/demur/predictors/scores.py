"""Out-of-distribution scores that need only the ensemble. Higher is stranger."""

import torch
from torch import Tensor

from demur.ensemble import Ensemble
from demur.errors import InputError
from demur.likelihood import Likelihood
from demur.method import DeepEnsemble, Method
from demur.settings import check_choice

ENSEMBLE_SCORES = ("evs", "epds", "ams", "entropy")


def score(
    ensemble: Ensemble,
    likelihood: Likelihood,
    x: Tensor,
    kind: str = "epds",
    method: Method | None = None,
) -> Tensor:
    """One score for each of the inputs `x` [B, ...], in evaluation mode: float64 [B] on the CPU.

    "evs" and "epds" measure the members' disagreement, and "entropy" is that of the mean
    prediction. "ams" is ‖∇ₓ E‖, for the energy that `method` trains, or else for the EPDS.

    Examples:
        >>> import torch
        >>> import demur
        >>> from demur import nn
        >>> x = torch.randn(32, 4)
        >>> ensemble = nn.Ensemble(demur.MLP((16,)), (4,), n_outputs=2, n_members=5)
        >>> nn.score(ensemble, nn.Gaussian(), x, kind="epds").shape
        torch.Size([32])
    """
    check_choice("kind", kind, ENSEMBLE_SCORES)
    x = ensemble.place(x)
    if kind == "ams":
        if not x.is_floating_point():
            raise InputError('"ams" is a gradient, and whole numbers have none. Use "epds".')
        gradient = (method or DeepEnsemble()).energy_of(ensemble, likelihood).gradient(x)
        return torch.linalg.vector_norm(gradient.flatten(1).cpu().double(), dim=1)
    with torch.no_grad(), ensemble.evaluating():
        return getattr(likelihood, kind)(ensemble(x).cpu().double())
