"""Inputs that a fitted model finds ordinary."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from demur.estimators.model import Model, look
from demur.method.sampling.energy import Energy, input_gradient
from demur.method.sampling.langevin import Langevin
from demur.randomness import seeded

STEPS_AT_EACH = 20
BLOCK = 64


def sample_inputs(model: Model, count: int, y: Any, seed: int) -> Tensor:
    """`count` ends of Langevin chains on E(x), or given a target, on E(x) − ln p(y | x).

    More chains are run than are asked for, and those that score as most ordinary are kept.
    """
    ensemble, likelihood, space = model.ensemble, model.task.likelihood, model.encoder.space
    temperature = getattr(model.method, "temperature", 1.0)
    energy = Energy(ensemble, likelihood, temperature=temperature)
    target = None if y is None else model.task.target.encode(np.array([y], object))
    generator, spare = seeded(seed), 8 if len(space.shape) == 1 else 1

    def misfit(outputs: Tensor) -> Tensor:
        if target is None:
            return outputs.new_zeros(outputs.shape[1])
        return likelihood.mixture_nll(outputs, target.to(outputs.device).repeat(outputs.shape[1]))

    def gradient(x: Tensor) -> Tensor:
        if target is None:
            return energy.gradient(x)
        return input_gradient(ensemble, lambda out: energy.of_outputs(out) + misfit(out), x)

    kept = []
    for start in range(0, count, BLOCK):
        wanted = min(BLOCK, count - start)
        x = model.modality.chain_starts(model, spare * wanted, generator).to(ensemble.head.weight)
        for length in model.modality.step_lengths:
            langevin = Langevin(STEPS_AT_EACH, length, length / 2, normalise=True, clamp=True)
            x = langevin.run(gradient, x, space, generator)
        x = x.float().cpu()
        view = look(ensemble, model.encoder, x, torch.arange(len(x)), torch.zeros(len(x)))
        badness = model.detector.score(view, likelihood) + misfit(view.outputs)
        kept.append(x[badness.topk(wanted, largest=False).indices.sort().values])
    return torch.cat(kept)
