"""demur's default: energy-based deep ensembles that need no tuning.

It keeps the energy (EPDS), the replay buffer and the Langevin refinement of Kwon (2022), and
changes three things.

1. The push on negatives is bounded. With m the margin, either
       "margin":    a · mean E(data) + mean softplus(m − E(negatives))
       "logistic":  a · mean ln(1 + E(data)/m) + mean ln(1 + m/E(negatives))
   is added to Σ_i NLL_i with weight w. The second is a logistic loss on ln E.
2. Fresh chains start from training inputs whose structure is broken, not from noise.
3. Chains take a few steps of a fixed length, on a fraction of a batch. On pixels and other raw
   tensors they take none: a step leaves a pattern that the members learn in place of the data.

The loss is no longer maximum likelihood, so the energy ranks inputs but is not a log-density.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from demur.likelihood.base import Likelihood
from demur.method.base import Batch, Method, Objective, Setup, for_kind
from demur.method.sampling.buffer import ContrastiveObjective, ReplayBuffer
from demur.method.sampling.energy import Energy
from demur.method.sampling.langevin import Langevin
from demur.method.sampling.sampler import run_chains
from demur.randomness import uniform
from demur.settings import check_choice, check_count, check_range

DEFAULTS: dict[str, dict[str, Any]] = {
    "table": {
        "bound": "logistic",
        "weight": 1.0,
        "data_weight": 0.3,
        "margin": 1.0,
        "negatives": 0.375,
        "langevin_steps": 1,
        "step_length": 0.05,
    },
    "image": {
        "bound": "margin",
        "weight": 0.2,
        "data_weight": 0.1,
        "margin": 5.0,
        "negatives": 0.25,
        "langevin_steps": 0,
        "step_length": 0.03,
    },
    "tensor": {
        "bound": "margin",
        "weight": 0.2,
        "data_weight": 0.1,
        "margin": 3.0,
        "negatives": 0.25,
        "langevin_steps": 0,
        "step_length": 0.03,
    },
    "embedding": {
        "bound": "margin",
        "weight": 0.2,
        "data_weight": 0.25,
        "margin": 5.0,
        "negatives": 0.25,
        "langevin_steps": 1,
        "step_length": 0.05,
    },
    "patch": {
        "bound": "logistic",
        "weight": 0.9,
        "data_weight": 1.0,
        "margin": 0.05,
        "negatives": 0.5,
        "langevin_steps": 3,
        "step_length": 0.05,
    },
}
BUFFERED_BATCHES = 16


@dataclass(frozen=True)
class EBDE(Method):
    """The default method. None stands for the default for the kind of input.

    Args:
        bound: "logistic", "margin", or "none" for the thesis's unbounded push.
        weight: w, the weight of the whole energy term.
        data_weight: a, the weight of the data's energy within it.
        margin: m, the energy beyond which a negative is hardly pushed further.
        negatives: How many negatives there are for each row of the batch.
        starts: Fresh chains start from broken training inputs ("data") or from "noise".
        langevin_steps: The length of a chain.
        step_length: The root-mean-square length of a step, in the space's `scale`.
        replay: The probability that a chain starts from the buffer.

    Examples:
        >>> import demur
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> model = demur.EnsembleRegressor(demur.EBDE(langevin_steps=2), max_steps=20)
        >>> model.fit(X, y).predict(X).shape
        (442,)
    """

    name = "ebde"
    takes_masks = True
    bound: str | None = None
    weight: float | None = None
    data_weight: float | None = None
    margin: float | None = None
    negatives: float | None = None
    starts: str = "data"
    langevin_steps: int | None = None
    step_length: float | None = None
    replay: float = 0.5

    def __post_init__(self) -> None:
        if self.bound is not None:
            check_choice("bound", self.bound, ("logistic", "margin", "none"))
        for name in ("weight", "data_weight", "step_length"):
            check_range(name, getattr(self, name))
        for name in ("margin", "negatives"):
            check_range(name, getattr(self, name), ends="()")
        check_choice("starts", self.starts, ("data", "noise"))
        check_count("langevin_steps", self.langevin_steps, minimum=0)
        check_range("replay", self.replay, 0, 1, ends="[]")

    def _objective(self, setup: Setup) -> Objective:
        defaults = for_kind(DEFAULTS, setup.space)
        unset = {name: value for name, value in defaults.items() if getattr(self, name) is None}
        return _Loss(replace(self, **unset), setup)


def contrast(
    data: Tensor,
    negatives: Tensor,
    bound: str,
    margin: float,
    data_weight: float,
    weights: Tensor | float = 1.0,
) -> Tensor:
    """The energy term, from the energies of the data [B] and of the negatives [B']."""
    if bound == "logistic":
        pull = (data.clamp_min(0) / margin).log1p()
        push = (margin / (negatives.clamp_min(0) + 1e-4 * margin)).log1p()
    else:
        pull = data
        push = softplus(margin - negatives) if bound == "margin" else -negatives
    return data_weight * pull.mean() + (weights * push).mean()


@torch.no_grad()
def brokenness(likelihood: Likelihood, real: Tensor, broken: Tensor, y: Tensor) -> Tensor:
    """For each negative [B'], the share of its source's likelihood that it has lost.

    A corruption may do nothing that matters, as a shuffle does to a bag of words. To push on such a
    negative is to push on the data.
    """
    sources = torch.arange(broken.shape[1], device=y.device) % len(y)
    before = likelihood.mixture_nll(real[:, sources], y[sources])
    after = likelihood.mixture_nll(broken, y[sources])
    # A constant target, as in novelty detection, tells nothing.
    return torch.where((y != y[0]).any(), 1 - (before - after).clamp_max(0).exp(), 1)


class _Loss(ContrastiveObjective):
    def __init__(self, settings: Any, setup: Setup) -> None:
        super().__init__(setup)
        self.settings = settings
        self.energy = Energy(setup.ensemble, setup.likelihood)
        movable = setup.space.movable is None or bool(setup.space.movable.any())
        n_steps = settings.langevin_steps if movable and not setup.space.is_discrete else 0
        length = settings.step_length * setup.space.scale
        self.langevin = Langevin(n_steps, length, noise=length / 4, normalise=True, clamp=True)

    def __call__(self, batch: Batch) -> Tensor:
        setup = self.setup
        settings = self.settings
        if setup.recipe is not None and batch.step % setup.recipe.contrast_every:
            return self._nll(setup.outputs(batch), batch.y)
        outputs = setup.outputs_with(batch, self._negatives(batch.x))
        energies = self.energy.of_outputs(torch.cat(outputs, 1))
        data = energies[: len(batch.x)]
        negatives = energies[len(batch.x) :]
        weights: Tensor | float = 1.0
        if setup.space.kind == "tensor":
            weights = brokenness(setup.likelihood, *outputs, batch.y)
        term = contrast(
            data, negatives, settings.bound, settings.margin, settings.data_weight, weights
        )
        return self._nll(outputs[0], batch.y) + settings.weight * term

    def _nll(self, outputs: Tensor, y: Tensor) -> Tensor:
        return self.setup.likelihood.balanced_nll(outputs, y).mean(1).sum()

    def _negatives(self, x: Tensor) -> Tensor:
        setup = self.setup
        count = math.ceil(self.settings.negatives * len(x))
        if not self.settings.langevin_steps:
            return self._fresh(x, count)
        if self.buffer is None:
            self.buffer = ReplayBuffer(self._fresh(x, BUFFERED_BATCHES * count))
        starts, slots = self.buffer.draw(
            self._fresh(x, count), self.settings.replay, setup.generator
        )
        ends = run_chains(self.energy, self.langevin, starts, setup.space, setup.generator)
        self.buffer.store(slots, ends)
        return ends

    def _fresh(self, x: Tensor, count: int) -> Tensor:
        space = self.setup.space
        generator = self.setup.generator
        rows = x[torch.arange(count, device=x.device) % len(x)]
        if self.settings.starts == "data":
            return space.corrupt(rows, generator)
        space.check_continuous('starts="noise"')
        return rows + space.restrict(2 * uniform(generator, *rows.shape).to(x) - 1 - rows)
