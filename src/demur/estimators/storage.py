"""A model as a tree of JSON values and tensors, which is what its file holds."""

from dataclasses import asdict
from typing import Any

import torch

from demur.ensemble import Ensemble, Factory
from demur.ensemble.mlp import BatchedMLP
from demur.ensemble.names import NETWORKS, network_to_json
from demur.errors import InputError
from demur.estimators.modalities import MODALITIES
from demur.estimators.model import Model, ready_to_score
from demur.estimators.tasks import TASKS
from demur.method import METHODS, Method, Plan, Recipe
from demur.settings import Settings, frozen, settings_from_json
from demur.training import History
from demur.trust.conformal import Calibration
from demur.trust.detector import Detector


def model_to_tree(model: Model) -> dict[str, Any]:
    weights = dict(model.ensemble.state_dict())
    if isinstance(model.ensemble.bodies, BatchedMLP):
        # They were trained in float32, so nothing is lost.
        weights = {name: w.float() if w.is_floating_point() else w for name, w in weights.items()}
    return {
        "modality": model.modality.name,
        "encoder": model.encoder.to_json(),
        "task": model.task.to_json(),
        **plan_to_json(model.plan),
        "shared_head": model.ensemble.shared_head,
        "weights": weights,
        "detector": model.detector.to_tree(),
        "calibration": None if model.calibration is None else vars(model.calibration),
        "max_stored_rows": model.max_stored_rows,
        "method": model.method.to_json(),
        "seed": model.seed,
        "history": asdict(model.history),
        "row_counts": model.row_counts,
        "notes": model.notes,
    }


def model_from_tree(tree: dict[str, Any], factory: Factory | None, device: torch.device) -> Model:
    modality = MODALITIES[tree["modality"]]
    encoder = modality.encoder_from_json(tree["encoder"])
    encoder.move_to(device)
    task = TASKS[tree["task"]["name"]].from_json(tree["task"])
    plan = plan_from_json(tree, factory)
    ensemble = Ensemble(
        plan.network,
        encoder.space.shape,
        task.likelihood.n_outputs,
        plan.n_members,
        shared_head=tree["shared_head"],
    )
    try:
        ensemble.load_state_dict(tree["weights"])
    except RuntimeError as error:
        raise InputError(f"The saved weights do not fit the network. {error}") from error
    return Model(
        modality=modality,
        encoder=encoder,
        task=task,
        ensemble=ready_to_score(ensemble.to(device)),
        detector=Detector.from_tree(tree["detector"]),
        calibration=None if tree["calibration"] is None else Calibration(**tree["calibration"]),
        max_stored_rows=tree["max_stored_rows"],
        method=_method(tree["method"]),
        plan=plan,
        seed=tree["seed"],
        history=History(**tree["history"]),
        row_counts=tree["row_counts"],
        notes=tree["notes"],
    )


def plan_to_json(plan: Plan) -> dict[str, Any]:
    network = network_to_json(plan.network)
    return {"network": network, "n_members": plan.n_members, "recipe": asdict(plan.recipe)}


def plan_from_json(state: dict[str, Any], factory: Factory | None) -> Plan:
    recipe = Recipe(**{name: frozen(value) for name, value in state["recipe"].items()})
    return Plan(_network(state["network"], factory), state["n_members"], recipe)


def _network(state: dict[str, Any], factory: Factory | None) -> Any:
    if state["name"] != "factory":
        if factory is not None:
            raise InputError(f"This model has the built-in network {state['name']}: pass no other.")
        return settings_from_json(state, NETWORKS)
    if factory is None:
        raise InputError(
            f"This model was made with your own network factory ({state['called']}), and a model "
            "file holds no code. Open it in Python with demur.load(path, network=factory)."
        )
    return factory


def _method(state: dict[str, Any]) -> Method:
    """Scoring needs no method, so a model trained with the user's own one still opens."""
    known = state["name"] in METHODS
    return settings_from_json(state, METHODS) if known else METHODS["deep-ensemble"]()


def params_to_json(params: dict[str, Any], model: Model) -> dict[str, Any]:
    """The estimator's arguments, so that a clone of a loaded model repeats the fit."""
    plain = {name: v.to_json() if isinstance(v, Settings) else v for name, v in params.items()}
    if not isinstance(plain["network"], str | dict):
        plain["network"] = network_to_json(model.plan.network)
    if params["random_state"] is not None:
        plain["random_state"] = model.seed
    if params["columns"] is not None:
        plain["columns"] = list(params["columns"].items())
    del plain["device"]
    return plain


def params_from_json(state: dict[str, Any], factory: Factory | None) -> dict[str, Any]:
    params = dict(state)
    if isinstance(state["method"], dict):
        params["method"] = _method(state["method"])
    if isinstance(state["network"], dict):
        params["network"] = _network(state["network"], factory)
    if state["columns"] is not None:
        params["columns"] = dict(state["columns"])
    return params
