"""Inputs that a fitted model finds ordinary."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from demur.method.sampling.energy import input_gradient
from demur.method.sampling.langevin import Langevin
from demur.predictors.ensemble import as_ensemble
from demur.randomness import seeded
from demur.tasks.target import check_applies
from demur.trust.assessor import Assessor

STEPS_AT_EACH = 20
BLOCK = 64


def sample_inputs(model: Assessor, count: int, y: Any, seed: int) -> Any:
    """`count` ends of Langevin chains on E(x), or given a target, on E(x) − ln p(y | x).

    More chains are run than are asked for, and those that score as most ordinary are kept.
    """
    predictor = as_ensemble(model.predictor, "Sampling")
    ensemble = predictor.ensemble
    likelihood = predictor.likelihood
    encoder = model.encoder
    energy = predictor.method.energy_of(ensemble, likelihood)
    check_applies(model.target, y=y is not None)
    target = None
    if model.target is not None and y is not None:
        target = model.target.encode(np.array([y], object))
    generator = seeded(seed)
    spare = 8 if len(encoder.space.shape) == 1 else 1

    def misfit(outputs: Any) -> Tensor:
        if target is None:
            return outputs.new_zeros(outputs.shape[1])
        return likelihood.mixture_nll(
            outputs, target.to(outputs.device).repeat_interleave(outputs.shape[1], 0)
        )

    def gradient(x: Tensor) -> Tensor:
        if target is None:
            return energy.gradient(x)
        return input_gradient(ensemble, lambda out: energy.of_outputs(out) + misfit(out), x)

    kept = []
    for start in range(0, count, BLOCK):
        wanted = min(BLOCK, count - start)
        starts = encoder.chain_starts(
            spare * wanted, generator, model.reference, model.detector.gaussian
        )
        x = predictor.ensemble.place(starts)
        for length in encoder.step_lengths:
            langevin = Langevin(STEPS_AT_EACH, length, length / 2, normalise=True, clamp=True)
            x = langevin.run(gradient, x, encoder.space, generator)
        x = x.float().cpu()
        prediction, scores = model.score(encoder.made_up(x))
        badness = scores + misfit(prediction.members)
        kept.append(x[badness.topk(wanted, largest=False).indices.sort().values])
    return encoder.decode(torch.cat(kept), model.reference)
