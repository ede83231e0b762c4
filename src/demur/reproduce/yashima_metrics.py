"""The metrics of Yashima et al. (2022), from log-probabilities [N, K] and labels [N]."""

import statistics
from collections.abc import Iterable

import torch
from torch import Tensor

from demur.nn import Categorical
from demur.randomness import seeded
from demur.tasks import metrics

METRICS = ("accuracy", "NLL", "Brier", "ECE")
N_SPLITS = 5
Figures = dict[str, float]


def best_temperature(log_probs: Tensor, y: Tensor) -> float:
    return Categorical(log_probs.shape[1]).fit_temperature(log_probs[None], y)


def figures_at(log_probs: Tensor, y: Tensor, temperature: float = 1.0) -> Figures:
    """Accuracy is in per cent."""
    pair = (log_probs / temperature).softmax(1).numpy(), y.numpy()
    values = 100 * metrics.accuracy(*pair), metrics.nll(*pair), metrics.brier(*pair)
    return dict(zip(METRICS, (*values, metrics.ece(*pair)), strict=True))


def mean_figures(parts: Iterable[Figures]) -> Figures:
    parts = list(parts)
    return {name: statistics.fmean(part[name] for part in parts) for name in METRICS}


def figures_on_halves(log_probs: Tensor, y: Tensor) -> Figures:
    """Fit the temperature on a random half of the test set and score the other, ten times over.

    This is the paper's protocol. It looks at test labels, so nothing outside it may use it.
    """
    generator = seeded(0)
    parts = []
    for _ in range(N_SPLITS):
        halves = torch.randperm(len(y), generator=generator).tensor_split(2)
        for fitted, scored in (halves, halves[::-1]):
            temperature = best_temperature(log_probs[fitted], y[fitted])
            parts.append(figures_at(log_probs[scored], y[scored], temperature))
    return mean_figures(parts)
