"""A trained ensemble as a predictor."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import torch
from torch import Tensor

from demur.encoding.encoder import Chunk, Encoder
from demur.ensemble import Ensemble, Factory
from demur.ensemble.checks import check_answers
from demur.ensemble.folded import FoldedMLP
from demur.ensemble.mlp import BatchedMLP
from demur.ensemble.names import NETWORKS, network_to_json
from demur.ensemble.priors import PriorBodies, PriorMLP
from demur.errors import InputError
from demur.likelihood.base import Likelihood
from demur.likelihood.categorical import Categorical
from demur.likelihood.diagonal import DiagonalGaussian
from demur.likelihood.gaussian import VARIANCE_FLOOR, Gaussian
from demur.likelihood.poisson import Poisson
from demur.likelihood.spherical import Spherical
from demur.method import METHODS, Method, Plan, Recipe
from demur.method.base import Objective, Setup
from demur.predictors.base import Predictor
from demur.predictors.scores import score
from demur.saved import Tree
from demur.settings import check_range, frozen, settings_from_json
from demur.tasks.classes import Classes
from demur.tasks.prediction import Prediction
from demur.tasks.quantity import Quantity
from demur.tasks.target import Target
from demur.training import History

HISTORY_KEYS = (
    "steps",
    "training_nll",
    "validation_nll",
    "rollbacks",
    "kept_step",
    "gradient_norms",
)


@dataclass
class EnsemblePredictor(Predictor):
    name = "ensemble"
    offers = frozenset({"members", "features"})
    ensemble: Ensemble
    likelihood: Likelihood = field()
    method: Method
    plan: Plan
    history: History
    temperature: float = 1.0
    answers: Tensor | None = None
    """Those of a network of the user's own, on made-up inputs."""

    def __post_init__(self) -> None:
        self.ensemble.eval().requires_grad_(False)
        if isinstance(self.ensemble.bodies, PriorBodies):
            self.offers = self.offers | {"priors"}
        # Float64 is cheap for an MLP, and makes a row's result the same in any batch.
        self._is_exact = isinstance(self.ensemble.bodies, BatchedMLP | PriorBodies)
        if self._is_exact:
            self.ensemble.double()
        self._features: Callable[[Tensor], Tensor] = self.ensemble.bodies
        if isinstance(self.ensemble.bodies, BatchedMLP):
            self._features = FoldedMLP(self.ensemble.bodies)

    @torch.no_grad()
    def predict(self, chunk: Chunk) -> Prediction:
        features = self._features_of(chunk.x)
        members = self.ensemble.head.rows_last(features).cpu().double()
        failed = ~members.sum((0, 2)).isfinite()
        needs_no_copy = not torch.compiler.is_exporting() and not failed.any()
        finite = members if needs_no_copy else members.nan_to_num(0, 0, 0)
        summary = self.likelihood.summary(finite, self.temperature)
        prediction = Prediction(*summary, failed, members, features.cpu(), self.temperature)
        return prediction.on(chunk.baseline)

    @torch.no_grad()
    def features(self, chunk: Chunk) -> Tensor:
        return self._features_of(chunk.x).cpu()

    def _features_of(self, x: Tensor) -> Tensor:
        """NaN for a row with a code that the network has no embedding for."""
        try:
            return self._features(self.ensemble.place(x))
        except IndexError:
            if x.is_floating_point():
                raise
        if len(x) > 1:
            return torch.cat([self._features_of(half) for half in x.chunk(2)], 1)
        shape = (self.ensemble.n_members, 1, self.ensemble.bodies.width)
        return self.ensemble.place(torch.full(shape, torch.nan))

    def faults(self, chunk: Chunk) -> list[str]:
        if chunk.x.is_floating_point():
            return super().faults(chunk)
        return ["the network gives no output: a code may be beyond its embeddings"] * len(chunk.x)

    def is_light(self) -> bool:
        return self._is_exact and self.ensemble.device.type == "cpu"

    def verify(self, encoder: Encoder) -> None:
        if self.answers is not None:
            check_answers(self.ensemble, encoder.blanks(2), self.answers)

    def own_score(self, chunk: Chunk, kind: str) -> Tensor:
        return score(self.ensemble, self.likelihood, chunk.x, kind, self.method)

    @property
    def tolerance(self) -> float:
        """Where rows repeat, distances are all but zero, and the fusion magnifies their rounding
        by up to 1e8."""
        return 1e-6 if self._is_exact else 1e-4

    @property
    def facts(self) -> dict[str, Any]:
        history = asdict(self.history)
        facts = {"method": self.method.name, "members": self.plan.n_members, "history": history}
        return facts | {"took_turns": bool(self.plan.recipe.folds)}

    def to_tree(self) -> Tree:
        weights = dict(self.ensemble.state_dict())
        if self._is_exact:
            # They were trained in float32, so nothing is lost.
            weights = {k: w.float() if w.is_floating_point() else w for k, w in weights.items()}
        return plan_to_json(self.plan) | {
            "shared_head": self.ensemble.shared_head,
            "weights": weights,
            "temperature": self.temperature,
            "variance_floor": getattr(self.likelihood, "variance_floor", None),
            "method": method_to_json(self.method),
            **({} if self.answers is None else {"answers": self.answers}),
            "history": {key: getattr(self.history, key) for key in HISTORY_KEYS},
        }

    @classmethod
    def from_tree(
        cls, tree: Tree, encoder: Encoder, target: Target | None, code: Any, device: torch.device
    ) -> Self:
        plan = plan_from_json(tree, code)
        likelihood = likelihood_for(target, plan, tree["variance_floor"])
        check_range("The saved temperature", tree["temperature"], ends="()")
        lengths = [len(weight) for weight in tree["weights"].values() if weight.ndim]
        if plan.n_members > max(len(tree["weights"]), *lengths):
            raise ValueError("it states more members than it has weights for")
        ensemble = Ensemble(
            plan.network,
            encoder.space.shape,
            likelihood.n_outputs,
            plan.n_members,
            shared_head=tree["shared_head"],
            example=encoder.blanks(2),
        )
        try:
            ensemble.load_state_dict(tree["weights"])
        except RuntimeError as error:
            raise InputError(f"The saved weights do not fit the network. {error}") from error
        method = method_from_json(tree["method"])
        history = History(**tree["history"])
        return cls(
            ensemble.to(device),
            likelihood,
            method,
            plan,
            history,
            tree["temperature"],
            tree.get("answers"),
        )


def likelihood_for(target: Target | None, plan: Plan, variance_floor: float | None) -> Likelihood:
    if isinstance(plan.network, PriorMLP):
        return Spherical(plan.network.n_outputs)
    if isinstance(target, Classes):
        return Categorical(len(target.classes))
    floor = VARIANCE_FLOOR if variance_floor is None else variance_floor
    if isinstance(target, Quantity) and plan.has_counts:
        return Poisson(-target.centre / target.scale, floor)
    if target is not None and target.names:
        return DiagonalGaussian(len(target.names), floor)
    return Gaussian(floor)


def as_ensemble(predictor: Predictor, purpose: str) -> EnsemblePredictor:
    if not isinstance(predictor, EnsemblePredictor):
        raise InputError(f"{purpose} needs an ensemble.")
    return predictor


def plan_to_json(plan: Plan) -> Tree:
    """The fields of `Recipe` and of settings are public arguments, so their names cannot change."""
    return {
        "network": network_to_json(plan.network),
        "n_members": plan.n_members,
        "recipe": asdict(plan.recipe),
        **({"has_counts": True} if plan.has_counts else {}),
    }


def plan_from_json(state: Tree, factory: Factory | None) -> Plan:
    recipe = Recipe(**{name: frozen(value) for name, value in state["recipe"].items()})
    network = network_from_json(state["network"], factory)
    return Plan(network, state["n_members"], recipe, "has_counts" in state)


def network_from_json(state: Tree, factory: Factory | None) -> Any:
    if state["name"] != "factory":
        if factory is not None:
            raise InputError(f"This model has the built-in network {state['name']}: pass no other.")
        return settings_from_json(state, NETWORKS | {PriorMLP.name: PriorMLP})
    if factory is None:
        raise InputError(
            f"This model was made with your own network factory ({state['called']}), and a model "
            "file holds no code. Open it in Python with demur.load(path, network=factory), "
            "or give `demur serve` --network MODULE:NAME."
        )
    return factory


@dataclass(frozen=True)
class AbsentMethod(Method):
    """What a file says of the user's own method. Scoring needs none of its code."""

    state: Tree

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.state["name"])

    def to_json(self) -> Tree:
        return self.state

    def _objective(self, setup: Setup) -> Objective:
        raise InputError(
            f"This model was trained with your own method ({self.name}), and a model file holds "
            "no code. To fit it again, pass the method to set_params."
        )


def method_to_json(method: Method) -> Tree:
    """A subclass of a built-in method must not pass for that method."""
    is_borrowed = METHODS.get(method.name, type(method)) is not type(method)
    return method.to_json() | ({"name": type(method).__name__} if is_borrowed else {})


def method_from_json(state: Tree) -> Method:
    if state["name"] not in METHODS:
        return AbsentMethod(state)
    return settings_from_json(state, METHODS)
