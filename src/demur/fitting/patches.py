"""What demur chooses for the patches of good photographs, and training members on them."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from demur import training
from demur.data.dataset import Dataset
from demur.data.split import known_rows
from demur.encoding.images.patches import Patches
from demur.encoding.pretrained.space import PatchSpace
from demur.fitting.job import Job
from demur.likelihood.spherical import Spherical
from demur.method.base import Method
from demur.method.deep_ensemble import DeepEnsemble
from demur.method.ebde import EBDE
from demur.method.plan import Recipe
from demur.randomness import derive_seed, seeded
from demur.training.loop import Trainer
from demur.trust.signals.patches import PatchEnergy, members

MAX_IMAGES = 300
"""The members learn from the patches of so many."""
HIDDEN = (96, 96)
N_OUTPUTS = 64
N_MEMBERS = 6
N_STRANGEST = 3
RECIPE = Recipe(
    max_steps=400,
    learning_rate=3e-3,
    weight_decay=0.01,
    schedule="cosine",
    warmup=0.05,
    clip=10.0,
    n_checks=4,
    keep="last",
)


def keep_patches(job: Job) -> None:
    """Embed once those that training and cross-validation come back to."""
    if (patches := job.encoded.patches) is None:
        return
    rows = job.data
    if len(rows) > MAX_IMAGES:
        rows = known_rows(job.start.split, job.options.seed).head(MAX_IMAGES)
    patches.keep(rows.rows.tolist())


def train_patches(job: Job, patches: Patches, known: Dataset) -> PatchEnergy:
    """It is soon done, so it runs on the CPU and has no checkpoint."""
    seed = derive_seed(job.options.seed, 8)
    embeddings = _sample(patches, known.head(MAX_IMAGES).rows.tolist(), seed)
    centre = embeddings.mean(0)
    x = embeddings.sub(centre)
    scale = float(x.norm()) / math.sqrt(x.numel()) or 1.0
    x.div_(scale)
    ensemble = members(HIDDEN, x.shape[1], N_OUTPUTS, N_MEMBERS, seed)
    method = _method(job.options.method)
    data = training.Dataset(x, torch.zeros(len(x)))
    space = PatchSpace(x.shape[1])
    recipe = replace(RECIPE, max_steps=job.options.max_steps or RECIPE.max_steps)
    Trainer(ensemble, Spherical(N_OUTPUTS), method, recipe, space, data, seed=seed).run()
    signal = PatchEnergy(ensemble, centre, scale, N_STRANGEST)
    rare = float(signal.strangeness(embeddings).quantile(0.99))
    return replace(signal, rare=rare)


def _method(asked: Method) -> Method:
    """The others have nothing to add to members that learn a constant."""
    if not isinstance(asked, EBDE):
        return DeepEnsemble()
    # A replayed chain ends among the good patches, and would raise their energy too.
    return replace(asked, replay=0.0)


def _sample(patches: Patches, rows: list[int], seed: int) -> Tensor:
    """About as many as training will see, and of each image alike: [N, D]."""
    generator = seeded(seed)
    count = math.ceil(RECIPE.max_steps * RECIPE.batch_size / len(rows))
    grids = (grid.flatten(0, 1) for grid in map(patches.of, rows) if grid is not None)
    parts = [grid[torch.randperm(len(grid), generator=generator)[:count]] for grid in grids]
    return torch.cat(parts).float()
