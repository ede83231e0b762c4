"""Energy-based deep ensembles as published: Algorithms 1 and 2 of Kwon (2022).

    loss = α Σ_i NLL_i + mean E(data)/T − mean E(negatives)/T

Each NLL_i has a batch of its own. The negatives are the ends of persistent Langevin chains.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from demur.encoding.space import InputSpace
from demur.ensemble import MLP, Ensemble
from demur.errors import InputError
from demur.likelihood.base import DIVERGENCES, Likelihood
from demur.method.base import Batch, Method, Objective, Setup, for_kind
from demur.method.plan import Plan, Recipe
from demur.method.sampling.buffer import ContrastiveObjective, ReplayBuffer
from demur.method.sampling.energy import Energy
from demur.method.sampling.langevin import Langevin
from demur.method.sampling.sampler import PRECISIONS, run_chains
from demur.precision import has_bfloat16
from demur.randomness import normal, uniform
from demur.settings import check_choice, check_count, check_range

THESIS: dict[str, dict[str, Any]] = {
    "table": {"alpha": 1.0, "clip": 0.1, "start_scale": 5.0},
    "image": {"alpha": 0.2, "clip": math.inf, "start_scale": 1.0},
}
AUTO_ALPHA = {("table", "categorical"): 0.1, ("tensor", "categorical"): 0.1}
"""By the kind of input and the likelihood, where it is not the thesis's. At α = 1, members that
separate a table's classes grow certain, and so agree, far from the data too. Embeddings keep
α = 1: at 0.1, the energy of sentences was no better than chance."""

FASTEST_PRECISION = {"table": "float32", "image": "bfloat16"}
"""A table's chains are too small to gain from bfloat16."""

MIN_SEPARATION = 0.9
"""The AUROC of the energy, between training rows and noise, below which the user is warned."""

MIN_NOISE_ROWS = 20


@dataclass(frozen=True)
class EBDEOriginal(Method):
    """The thesis's method. None stands for its setting for tables (UCI) or images (Fashion-MNIST).

    Args:
        alpha: α, the weight of the likelihood: 1 for tables, 0.2 for images. "auto" also takes
            0.1 for a table of classes, which the thesis does not have.
        temperature: T.
        energy: "epds", or the "evs" of figure 3.1.
        divergence: What EPDS averages: "kl", "bhattacharyya" or (squared) "hellinger".
        joint: Use the objective of appendix A.3, with the NLL of the mean prediction.
        langevin_steps: η.
        step_size: β.
        noise: γ, the standard deviation added at each step.
        clip: a, the bound on each element of the input gradient: 0.1 for tables, infinity for
            images.
        buffer_size: How many chains persist.
        replay: ρ, the probability that a chain starts from the buffer.
        start: Fresh chains start from "uniform" or "normal" noise.
        start_scale: That noise's half-width or standard deviation: 5 for tables, 1 for images.
        clamp: Keep chains inside the inputs' box, which the thesis does not.
        precision: That of an MLP's products within a chain: "float32" as in the thesis, or
            "bfloat16". "auto" takes bfloat16 for images, on a processor that has it.

    Examples:
        >>> import demur
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> model = demur.EnsembleRegressor(demur.EBDEOriginal(langevin_steps=5), max_steps=20)
        >>> model.fit(X, y).predict(X).shape
        (442,)
    """

    name = "ebde-original"
    batch_per_member = True
    alpha: float | Literal["auto"] | None = "auto"
    temperature: float = 1.0
    energy: str = "epds"
    divergence: str = "kl"
    joint: bool = False
    langevin_steps: int = 50
    step_size: float = 1.0
    noise: float = 0.01
    clip: float | None = None
    buffer_size: int = 10_000
    replay: float = 0.95
    start: str = "uniform"
    start_scale: float | None = None
    clamp: bool = False
    precision: str = "auto"

    def __post_init__(self) -> None:
        if self.alpha != "auto":
            check_range("alpha", self.alpha, ends="()")
        for name in ("temperature", "clip", "start_scale"):
            check_range(name, getattr(self, name), ends="(]" if name == "clip" else "()")
        check_choice("energy", self.energy, ("epds", "evs"))
        check_choice("divergence", self.divergence, DIVERGENCES)
        if self.energy == "evs" and self.divergence != "kl":
            raise InputError("The EVS energy is defined with the KL divergence only.")
        check_count("langevin_steps", self.langevin_steps, minimum=0)
        check_range("step_size", self.step_size)
        check_range("noise", self.noise)
        check_count("buffer_size", self.buffer_size)
        check_range("replay", self.replay, 0, 1, ends="[]")
        check_choice("start", self.start, ("uniform", "normal"))
        check_choice("precision", self.precision, ("auto", *PRECISIONS))

    def chain_precision(self, space: InputSpace, device: torch.device) -> str:
        if self.precision != "auto":
            return self.precision
        return for_kind(FASTEST_PRECISION, space) if has_bfloat16(device) else "float32"

    def adjust(self, plan: Plan, space: InputSpace, n_rows: int) -> Plan:
        return for_kind({"table": _table_plan, "image": _image_plan}, space)(n_rows)

    def energy_of(self, ensemble: Ensemble, likelihood: Likelihood) -> Energy:
        return Energy(ensemble, likelihood, self.energy, self.divergence, self.temperature)

    def _objective(self, setup: Setup) -> Objective:
        setup.space.check_continuous(self.name)
        thesis = for_kind(THESIS, setup.space)
        unset = {name: value for name, value in thesis.items() if getattr(self, name) is None}
        if self.alpha == "auto":
            unset["alpha"] = AUTO_ALPHA.get(
                (setup.space.kind, setup.likelihood.name), thesis["alpha"]
            )
        return _Loss(replace(self, **unset), setup)


def _table_plan(n_rows: int) -> Plan:
    # The thesis's 100 epochs leave a small table untrained, so there is a floor. At its rate of
    # 1e-4, the members often end in their first phase, where they agree everywhere.
    steps = max(100 * math.ceil(n_rows / 50), 1500)
    return Plan(MLP((50, 50, 50)), 5, Recipe(steps, 50, 1e-3, n_checks=100))


def _image_plan(n_rows: int) -> Plan:
    recipe = Recipe(100_000, 250, 1e-3, betas=(0.0, 0.9), n_checks=200)
    return Plan(MLP((500, 500, 100)), 3, recipe)


class _Loss(ContrastiveObjective):
    def __init__(self, settings: Any, setup: Setup) -> None:
        super().__init__(setup)
        self.settings = settings
        self.precision = settings.chain_precision(setup.space, setup.ensemble.device)
        self.energy = settings.energy_of(setup.ensemble, setup.likelihood)
        self.langevin = Langevin(
            settings.langevin_steps,
            settings.step_size,
            settings.noise,
            clip=settings.clip if math.isfinite(settings.clip) else None,
            clamp=settings.clamp,
        )

    def __call__(self, batch: Batch) -> Tensor:
        setup = self.setup
        negatives = self._negatives(batch.x)
        # This loss has no floor. Through the real rows' statistics, it would shrink their spread.
        forward = partial(setup.ensemble.forward_with_synthetic, by_running_statistics=True)
        if self.settings.joint:
            positive, negative = forward(batch.x, negatives)
            nll = setup.likelihood.mixture_nll(positive, batch.y).mean()
        else:
            if batch.member_x is None or batch.member_y is None:
                raise InputError("ebde-original needs a Batch with member_x and member_y.")
            nll = setup.summed_nll(setup.ensemble(batch.member_x, per_member=True), batch.member_y)
            positive, negative = forward(batch.x, negatives)
        contrast = self.energy.of_outputs(positive).mean() - self.energy.of_outputs(negative).mean()
        return self.settings.alpha * nll + contrast

    @torch.no_grad()
    def shortfall(self, x: Tensor) -> str | None:
        noise = self._noise(x, len(x))
        # With few columns, much of the noise falls among the data, where the members should agree.
        spacing = torch.cdist(x.flatten(1), x.flatten(1)).fill_diagonal_(math.inf).amin(1)
        noise = noise[torch.cdist(noise.flatten(1), x.flatten(1)).amin(1) > spacing.quantile(0.95)]
        if len(noise) < MIN_NOISE_ROWS:
            return None
        with self.setup.ensemble.evaluating():
            outputs = self.setup.ensemble(x), self.setup.ensemble(noise)
        on_data, on_noise = (self.energy.of_outputs(part.cpu().double()) for part in outputs)
        separation = float((on_noise[:, None] > on_data).double().mean())
        if separation >= MIN_SEPARATION:
            return None
        return (
            "ebde-original's members have not learnt to disagree away from the data: their energy "
            f"tells noise from training rows with an AUROC of only {100 * separation:.0f}. Train "
            'for more steps, lower alpha, or use the default method, "ebde".'
        )

    def _negatives(self, x: Tensor) -> Tensor:
        setup = self.setup
        if self.buffer is None:
            self.buffer = ReplayBuffer(self._noise(x, self.settings.buffer_size))
        fresh = self._noise(x, len(x))
        starts, slots = self.buffer.draw(fresh, self.settings.replay, setup.generator)
        ends = run_chains(
            self.energy, self.langevin, starts, setup.space, setup.generator, self.precision
        )
        self.buffer.store(slots, ends)
        return ends

    def _noise(self, x: Tensor, count: int) -> Tensor:
        """`count` fresh starts. Coordinates that cannot move come from broken rows of `x`."""
        space = self.setup.space
        generator = self.setup.generator
        shape = (count, *x.shape[1:])
        if self.settings.start == "uniform":
            noise = self.settings.start_scale * (2 * uniform(generator, *shape).to(x) - 1)
        else:
            noise = self.settings.start_scale * normal(generator, *shape).to(x)
        if space.movable is None:
            return noise
        broken = space.corrupt(x.repeat(math.ceil(count / len(x)), 1)[:count], generator)
        return broken + space.restrict(noise - broken)
