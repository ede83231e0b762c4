"""Members that output logits."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from demur.likelihood.base import Likelihood
from demur.settings import check_choice

Measure = TypeVar("Measure", bound=Callable[..., Any])

VALUES_AT_ONCE = 2**20


def _in_slices(measure: Measure) -> Measure:
    """A few rows at a time. With thousands of classes, each step would copy all the outputs."""

    @wraps(measure)
    def sliced(self: Any, outputs: Tensor, *args: Any, **kwargs: Any) -> Any:
        is_traced = outputs.requires_grad or torch.compiler.is_exporting()
        if is_traced or outputs.numel() <= VALUES_AT_ONCE:
            return measure(self, outputs, *args, **kwargs)
        n_rows = max(VALUES_AT_ONCE // outputs[:, 0].numel(), 1)
        parts = [measure(self, rows, *args, **kwargs) for rows in outputs.split(n_rows, 1)]
        if isinstance(parts[0], Tensor):
            return torch.cat(parts)
        return tuple(map(torch.cat, zip(*parts, strict=True)))

    return cast(Measure, sliced)


def _entropy(log_probs: Tensor) -> Tensor:
    return -(log_probs.exp() * log_probs).sum(-1)


class Categorical(Likelihood):
    """A softmax over `n_classes` logits.

    Examples:
        >>> import torch
        >>> from demur import nn
        >>> logits = torch.zeros(2, 1, 4)  # two members, one row, four classes
        >>> nn.Categorical(4).mixture_nll(logits, torch.tensor([0])).exp()
        tensor([4.])
    """

    name = "categorical"

    def __init__(self, n_classes: int) -> None:
        self.n_outputs = n_classes

    def nll(self, outputs: Tensor, y: Tensor) -> Tensor:
        index = y.expand(outputs.shape[:2])[..., None]
        return -outputs.log_softmax(-1).gather(-1, index)[..., 0]

    @_in_slices
    def log_probabilities(self, outputs: Tensor, temperature: float = 1.0) -> Tensor:
        """ln softmax(ln p̄ / τ), where p̄ is the members' mean probability: [B, K]."""
        log_mean = outputs.log_softmax(-1).logsumexp(0) - math.log(len(outputs))
        return log_mean if temperature == 1 else (log_mean / temperature).log_softmax(-1)

    def mixture_nll(self, outputs: Tensor, y: Tensor, temperature: float = 1.0) -> Tensor:
        return -self.log_probabilities(outputs, temperature).gather(-1, y[:, None])[:, 0]

    def _nll_by_temperature(self, outputs: Tensor, y: Tensor) -> Callable[[float], Tensor]:
        # With thousands of classes, mixing the members anew for each trial would be slow.
        log_mean = self.log_probabilities(outputs)
        return lambda temperature: cross_entropy(log_mean / temperature, y, reduction="none")

    def validation_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return self.mixture_nll(outputs, y, self.fit_temperature(outputs, y)).mean()

    @_in_slices
    def _mean_pairwise_kl(self, outputs: Tensor) -> Tensor:
        # The log-normalisers cancel, leaving the covariance of probabilities and
        # logits across members, which costs O(M) rather than O(M²).
        probs = outputs.softmax(-1)
        products = (probs - probs.mean(0)) * (outputs - outputs.mean(0))
        return products.sum((0, 2)) / (len(outputs) - 1)

    def _bhattacharyya(self, first: Tensor, second: Tensor) -> Tensor:
        return -((first.log_softmax(-1) + second.log_softmax(-1)) / 2).logsumexp(-1)

    def epds_gradient(self, outputs: Tensor) -> Tensor:
        probs = outputs.softmax(-1)
        gaps = outputs - outputs.mean(0)
        gaps = gaps - (probs * gaps).sum(-1, keepdim=True)
        return torch.addcmul(probs - probs.mean(0), probs, gaps) / max(len(outputs) - 1, 1)

    @_in_slices
    def evs(self, outputs: Tensor) -> Tensor:
        log_probs = outputs.log_softmax(-1)
        return (log_probs.exp() * (log_probs - self.log_probabilities(outputs))).sum((0, 2))

    def entropy(self, outputs: Tensor) -> Tensor:
        return _entropy(self.log_probabilities(outputs))

    def uncertainty(self, outputs: Tensor, temperature: float = 1.0) -> tuple[Tensor, Tensor]:
        """The members' mean entropy and the mutual information, before temperature scaling."""
        return self.summary(outputs)[1:]

    @_in_slices
    def summary(self, outputs: Tensor, temperature: float = 1.0) -> tuple[Tensor, Tensor, Tensor]:
        """The mixture's probabilities [B, K], and both parts of `uncertainty`, from one softmax."""
        n_members = outputs.shape[0]
        # With the rows last, a few classes fill the processor's vectors as well as many.
        log_probs = outputs.mT.log_softmax(1)
        probs = log_probs.exp()
        mean = probs.mean(0)
        # Where the mean underflows, any member's logarithm is near enough.
        log_mean = mean.log().maximum(log_probs[0] - math.log(n_members))
        entropy = (probs * log_probs).sum((0, 1)) / -n_members
        information = -(mean * log_mean).sum(0) - entropy
        return (log_mean / temperature).softmax(0).T, entropy, information.clamp_min(0)

    def function_values(self, outputs: Tensor, space: str) -> Tensor:
        check_choice("For classification, space", space, ("auto", "logit", "softmax"))
        return outputs if space == "logit" else outputs.softmax(-1)
