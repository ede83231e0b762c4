"""Open a model file."""

import os
from typing import Any

from demur.ensemble import Factory, Pretrained
from demur.estimators.classifier import EnsembleClassifier
from demur.estimators.regressor import EnsembleRegressor
from demur.fitting.images import relocate_encoder
from demur.storage.model_file import assessor_from_tree, params_from_json, read_model
from demur.tensorfile import interpreting
from demur.training.ranks import choose_device

ESTIMATORS: dict[tuple[str, str], Any] = {
    ("ensemble", kind.task_type.name): kind for kind in (EnsembleClassifier, EnsembleRegressor)
}
"""By the names of the predictor and the task."""


def load(
    path: str | os.PathLike[str], network: Factory | Pretrained | None = None, device: str = "auto"
) -> EnsembleClassifier | EnsembleRegressor:
    """Open a model that `save` wrote. No code from the file is run.

    Args:
        path: The model file.
        network: The factory that the model was trained with, if it had one. For a model with a
            pretrained encoder that has moved, `Pretrained(new_place)`.
        device: Where to score, whatever it was trained on.
    """
    tree, place = read_model(path), choose_device(device)
    with interpreting(path, "model"):
        if isinstance(network, Pretrained):
            relocate_encoder(tree, network)
            network = None
        model = assessor_from_tree(tree["model"], network, place)
        params = params_from_json(tree["params"], network)
        estimator = ESTIMATORS[model.predictor.name, model.task.name](**params)
    if hasattr(estimator, "device"):
        estimator.device = device
    estimator.model_, estimator.target_name_ = model, tree["target_name"]
    estimator._remember_params()
    return estimator
