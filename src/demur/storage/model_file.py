"""An assessor, and the arguments of its estimator, as the tree that a file holds."""

import os
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import torch

from demur.encoding.images.embeddings import EmbeddingEncoder
from demur.encoding.images.encoder import PixelEncoder
from demur.encoding.pretrained.hub import in_full
from demur.encoding.structure import Structure
from demur.encoding.table.encoder import TableEncoder
from demur.ensemble import Factory, Pretrained
from demur.ensemble.names import network_to_json, resolve_network
from demur.errors import InputError
from demur.method import Method
from demur.predictors.base import Predictor
from demur.predictors.ensemble import (
    EnsemblePredictor,
    method_from_json,
    method_to_json,
    network_from_json,
)
from demur.predictors.wrapped import WrappedPredictor
from demur.saved import Tree
from demur.settings import Settings, frozen
from demur.storage.checks import AllocationLimit, check_numbers, count_values
from demur.storage.migrations import migrate
from demur.tasks import TASKS
from demur.tensorfile import interpreting, read_tree
from demur.trust.assessor import Assessor, Record
from demur.trust.calibration import Calibration
from demur.trust.detector import Detector

ENCODERS: dict[str, Any] = {e.name: e for e in (TableEncoder, PixelEncoder, EmbeddingEncoder)}
PREDICTORS: dict[str, type[Predictor]] = {p.name: p for p in (EnsemblePredictor, WrappedPredictor)}
MAPPINGS = ("columns", "class_weight")


def read_model(path: str | os.PathLike[str]) -> Tree:
    """A model file's tree, in today's layout."""
    tree = read_tree(path, "model")
    with interpreting(path, "model"):
        return migrate(tree)


def assessor_to_tree(assessor: Assessor) -> Tree:
    return {
        "encoder": {"name": assessor.encoder.name, **assessor.encoder.to_tree()},
        "task": {"name": assessor.task.name, **assessor.task.to_tree()},
        "predictor": {"name": assessor.predictor.name, **assessor.predictor.to_tree()},
        "detector": assessor.detector.to_tree(),
        "record": assessor.record.to_tree(),
        "structure": assessor.structure.to_tree(),
        "calibration": assessor.calibration and assessor.calibration.to_tree(),
        "correction": assessor.correction,
    }


def assessor_from_tree(tree: Tree, code: Any, device: torch.device) -> Assessor:
    check_numbers(tree)
    # The user's own code may build whatever it likes.
    with AllocationLimit(count_values(tree)) if code is None else nullcontext():
        return _assembled(tree, code, device)


def _assembled(tree: Tree, code: Any, device: torch.device) -> Assessor:
    encoder = ENCODERS[tree["encoder"]["name"]].from_tree(tree["encoder"], device)
    task = TASKS[tree["task"]["name"]].from_tree(tree["task"])
    kind = PREDICTORS[tree["predictor"]["name"]]
    predictor = kind.from_tree(tree["predictor"], encoder, task, code, device)
    detector, record = Detector.from_tree(tree["detector"]), Record.from_tree(tree["record"])
    calibration = tree["calibration"] and Calibration.from_tree(tree["calibration"])
    parts = (
        detector,
        record,
        Structure.from_tree(tree["structure"]),
        calibration,
        tree["correction"],
    )
    assessor = Assessor(encoder, task, predictor, *parts)
    # Scoring one made-up input fails if the parts do not fit together.
    prediction, scores = assessor.score(encoder.made_up(torch.zeros(1, *encoder.space.shape)))
    task.columns(task.results(prediction, 1.0))
    if calibration is not None:
        calibration.scores.p_values(scores)
    if calibration is not None and task.has_targets():
        calibration.conformity.bound(0.5)
    return assessor


def params_to_json(params: dict[str, Any], seed: int) -> Tree:
    """The estimator's arguments, so that a clone of a loaded model repeats the fit."""
    plain = {name: v.to_json() if isinstance(v, Settings) else v for name, v in params.items()}
    if isinstance(params.get("method"), Method):
        plain["method"] = method_to_json(params["method"])
    if isinstance(network := plain.get("network"), os.PathLike):
        plain["network"] = os.fspath(network)
    elif callable(network):
        plain["network"] = network_to_json(resolve_network(network) or network)
    if params.get("random_state") is not None:
        plain["random_state"] = seed
    # A JSON object's keys could only be text.
    plain |= {
        name: list(plain[name].items()) for name in MAPPINGS if isinstance(plain.get(name), Mapping)
    }
    return {name: value for name, value in plain.items() if name not in ("device", "estimator")}


def params_from_json(state: Tree, factory: Factory | None) -> dict[str, Any]:
    params = {name: frozen(value) for name, value in state.items()}
    if isinstance(state.get("method"), dict):
        params["method"] = method_from_json(state["method"])
    if isinstance(state.get("network"), dict):
        params["network"] = network_from_json(state["network"], factory)
    return params | {
        name: dict(state[name]) for name in MAPPINGS if isinstance(state.get(name), list)
    }


def relocate_encoder(tree: Tree, network: Pretrained) -> None:
    """Point a saved model's `tree` at another copy of its encoder's weights."""
    model, place = tree["model"], {"source": in_full(network.source), "revision": network.revision}
    parts = [model["encoder"], *model["encoder"].get("blocks", ())]
    if not (origins := [part["origin"] for part in parts if "origin" in part]):
        raise InputError("This model has no pretrained encoder.")
    for origin in origins:
        origin |= place
    if model["predictor"].get("network", {}).get("name") == Pretrained.name:
        model["predictor"]["network"] |= place
    asked = tree["params"].get("network")
    if isinstance(asked, str):
        tree["params"]["network"] = network.to_json() | place
    elif isinstance(asked, dict) and asked["name"] == Pretrained.name:
        asked |= place
