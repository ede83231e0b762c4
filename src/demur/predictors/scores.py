"""Out-of-distribution scores that need only the ensemble. Higher is stranger."""

import torch
from torch import Tensor

from demur.ensemble import Ensemble
from demur.likelihood import Likelihood
from demur.method.sampling.energy import Energy
from demur.settings import check_choice

ENSEMBLE_SCORES = ("evs", "epds", "ams", "entropy")


def score(ensemble: Ensemble, likelihood: Likelihood, x: Tensor, kind: str = "epds") -> Tensor:
    """One score for each of the inputs `x` [B, ...], in evaluation mode: float64 [B] on the CPU.

    "evs" and "epds" measure the members' disagreement, "ams" is ‖∇ₓ EPDS‖, and "entropy" is that
    of the mean prediction.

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
    x = x.to(ensemble.head.weight)
    if kind == "ams":
        gradient = Energy(ensemble, likelihood).gradient(x)
        return torch.linalg.vector_norm(gradient.flatten(1).cpu().double(), dim=1)
    with torch.no_grad(), ensemble.evaluating():
        return getattr(likelihood, kind)(ensemble(x).cpu().double())
