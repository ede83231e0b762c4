"""What demur chooses for embeddings, of images or of text."""

import numpy as np
import torch
from torch import Tensor

from demur.data.dataset import Dataset
from demur.encoding.pretrained.space import EmbeddingSpace
from demur.ensemble.base import Factory, Network
from demur.method.plan import Plan, Recipe
from demur.tasks.target import Target

JITTER = 1.0
CLASS_JITTER = 1.5
QUANTITY_JITTER = 0.5
NOISY_UP_TO = 2000
"""With more training rows than this, the noise in training fades."""
N_DEVIATIONS = 1024
EPOCHS = 60


def noise_strength(n_rows: int) -> float:
    return min(1.0, (NOISY_UP_TO / n_rows) ** 0.5)


def embedding_space(
    x: Tensor, known: Dataset, target: Target | None, unit: float = 1.0
) -> EmbeddingSpace:
    """With an `augment` that suits `x` [N, D], the embeddings of the rows `known`.

    Noise like the variation within a class teaches the members to ignore that variation, which few
    rows cannot do alone.
    """
    if target is None:
        # Blends of good examples of one kind are good examples too, so noise breaks them.
        return EmbeddingSpace.noiseless(x.shape[1], unit, blends=False)
    strength = noise_strength(len(x))
    if (classes := known.classes(target)) is None:
        jitter = QUANTITY_JITTER if unit == 1 else JITTER
        return EmbeddingSpace(strength * jitter, torch.zeros(1, x.shape[1]), unit=unit)
    sums = x.new_zeros(int(classes.max()) + 1, x.shape[1]).index_add_(0, classes, x)
    some = classes[:N_DEVIATIONS]
    deviations = x[:N_DEVIATIONS] - sums[some] / classes.bincount()[some, None]
    scaled = strength * CLASS_JITTER * deviations / len(some) ** 0.5
    return EmbeddingSpace(strength * JITTER, scaled, unit=unit)


def embedding_plan(network: Network | Factory, n_rows: int) -> Plan:
    recipe = Recipe(
        max_steps=int(np.clip(round(EPOCHS * n_rows / 128, -2), 300, 6000)),
        batch_size=128,
        learning_rate=4e-3,
        betas=(0.9, 0.99),
        weight_decay=min(1.0, 2000 / n_rows),
        schedule="cosine",
        warmup=0.05,
        clip=10.0,
        n_checks=12,
        keep="last",
    )
    return Plan(network, 5, recipe)
