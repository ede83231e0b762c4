"""An assessor, and the arguments of its estimator, as the tree that a file holds."""

import os
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import torch

from demur.data.structure import Structure
from demur.encoding.encoder import Encoder
from demur.encoding.images.embeddings import EmbeddingEncoder
from demur.encoding.images.encoder import PixelEncoder
from demur.encoding.pretrained.hub import in_full
from demur.encoding.table.encoder import TableEncoder
from demur.encoding.tensors.encoder import TensorEncoder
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
from demur.tasks.target import NOVELTY, Target
from demur.tensorfile import interpreting, read_tree
from demur.training.ranks import unusable_gpu
from demur.trust.assessor import Assessor, Record, reference_of
from demur.trust.batch_check import BatchCheck
from demur.trust.calibration import Calibration
from demur.trust.detector import Detector
from demur.trust.overlap import BloomFilter
from demur.trust.stored import StoredRows
from demur.trust.summaries import Summaries

ENCODERS: dict[str, Any] = {
    e.name: e for e in (TableEncoder, PixelEncoder, EmbeddingEncoder, TensorEncoder)
}
PREDICTORS: dict[str, type[Predictor]] = {p.name: p for p in (EnsemblePredictor, WrappedPredictor)}
MAPPINGS = ("columns", "class_weight")


def read_model(path: str | os.PathLike[str]) -> Tree:
    """A model file's tree, in today's layout."""
    tree = read_tree(path, "model")
    with interpreting(path, "model"):
        return migrate(tree)


def assessor_to_tree(model: Assessor) -> Tree:
    return {
        "encoder": encoder_to_tree(model.encoder),
        "task": model.task,
        "target": model.target and model.target.to_tree(),
        "conformity": model.conformity and model.conformity.to_tree(),
        "predictor": {"name": model.predictor.name, **model.predictor.to_tree()},
        "detector": model.detector.to_tree(),
        "stored_rows": model.stored and model.stored.to_tree(),
        "summaries": model.summaries and model.summaries.to_tree(),
        "seen": model.seen and model.seen.to_tree(),
        "record": model.record.to_tree(),
        "structure": model.structure.to_tree(),
        "batch_check": model.batch_check.to_tree(),
        "confidences": model.confidences,
        "calibration": model.calibration and model.calibration.to_tree(),
        "correction": model.correction,
    }


def encoder_to_tree(encoder: Encoder) -> Tree:
    return {"name": encoder.name, **encoder.to_tree()}


def encoder_from_tree(tree: Tree, device: torch.device) -> Encoder:
    return ENCODERS[tree["name"]].from_tree(tree, device)


def target_from_tree(tree: Tree) -> Target | None:
    """Of a model's tree."""
    if tree["task"] == NOVELTY:
        return None
    return TASKS[tree["task"]].target.from_tree(tree["target"])


def assessor_from_tree(tree: Tree, code: Any, device: torch.device) -> Assessor:
    check_numbers(tree)
    # The user's own code may build whatever it likes.
    with AllocationLimit(count_values(tree)) if code is None else nullcontext():
        try:
            return _assembled(tree, code, device)
        except (torch.OutOfMemoryError, torch.AcceleratorError) as error:
            raise unusable_gpu(error) from error


def _assembled(tree: Tree, code: Any, device: torch.device) -> Assessor:
    stored = tree["stored_rows"] and StoredRows.from_tree(tree["stored_rows"])
    summaries = tree["summaries"] and Summaries.from_tree(tree["summaries"])
    encoder = encoder_from_tree(tree["encoder"], device)
    target = target_from_tree(tree)
    conformity = None
    if target is not None:
        conformity = TASKS[target.task].conformity.from_tree(tree["conformity"], target)
    predictor_type = PREDICTORS[tree["predictor"]["name"]]
    predictor = predictor_type.from_tree(tree["predictor"], encoder, target, code, device)
    predictor.verify(encoder)
    model = Assessor(
        encoder=encoder,
        target=target,
        conformity=conformity,
        predictor=predictor,
        detector=Detector.from_tree(tree["detector"], reference_of(stored, summaries)),
        stored=stored,
        summaries=summaries,
        seen=tree["seen"] and BloomFilter.from_tree(tree["seen"]),
        record=Record.from_tree(tree["record"]),
        structure=Structure.from_tree(tree["structure"]),
        batch_check=BatchCheck.from_tree(tree["batch_check"]),
        confidences=tree["confidences"],
        calibration=tree["calibration"] and Calibration.from_tree(tree["calibration"]),
        correction=tree["correction"],
    )
    _try_out(model)
    return model


def _try_out(model: Assessor) -> None:
    """Scoring one made-up input fails if the parts do not fit together."""
    made_up = model.encoder.made_up(model.encoder.blanks(1))
    prediction, scores = model.score(made_up)
    if model.conformity is not None:
        model.conformity.columns(model.conformity.results(prediction, 1.0))
    if model.calibration is not None:
        model.calibration.scores.p_values(scores)
    if model.calibration is not None and model.conformity is not None:
        model.calibration.conformity.bound(0.5)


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
    model = tree["model"]
    place = {"source": in_full(network.source), "revision": network.revision}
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
