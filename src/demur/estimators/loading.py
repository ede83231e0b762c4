"""Open a model file."""

import os
from typing import Any

from demur.ensemble import Factory, Pretrained
from demur.errors import InputError
from demur.estimators.classifier import EnsembleClassifier
from demur.estimators.guard import Guard
from demur.estimators.novelty import NoveltyDetector
from demur.estimators.regressor import EnsembleRegressor
from demur.predictors.adapters import ADAPTERS
from demur.predictors.wrapped import WrappedPredictor
from demur.storage.model_file import (
    assessor_from_tree,
    params_from_json,
    read_model,
    relocate_encoder,
)
from demur.tasks.target import MULTI_TARGET
from demur.tensorfile import interpreting
from demur.torch_settings import in_standard_torch
from demur.training.ranks import choose_device

ESTIMATORS: dict[tuple[str, str], Any] = {
    ("ensemble", kind.task): kind
    for kind in (EnsembleClassifier, EnsembleRegressor, NoveltyDetector)
}
"""By the names of the predictor and the task."""
ESTIMATORS["ensemble", MULTI_TARGET] = EnsembleRegressor
ESTIMATORS |= {(WrappedPredictor.name, task): Guard for task in ADAPTERS}


@in_standard_torch
def load(
    path: str | os.PathLike[str],
    network: Factory | Pretrained | None = None,
    device: str = "auto",
    *,
    model: Any = None,
) -> Any:
    """Open a model that `save` wrote. No code from the file is run.

    Args:
        path: The model file.
        network: The factory that the model was trained with, if it had one. For a model with a
            pretrained encoder that has moved, `Pretrained(new_place)`.
        device: Where to score, whatever it was trained on.
        model: The trained model that a `Guard` was fitted around.

    Examples:
        >>> import demur
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> model = demur.EnsembleRegressor(max_steps=50, random_state=0).fit(X[:300], y[:300])
        >>> model.save("diabetes.demur")
        >>> demur.load("diabetes.demur").assess(X).equals(model.assess(X))
        True
    """
    tree = read_model(path)
    place = choose_device(device, is_for_training=False)
    with interpreting(path, "model"):
        if isinstance(network, Pretrained):
            relocate_encoder(tree, network)
            network = None
        if model is not None and tree["model"]["predictor"]["name"] != WrappedPredictor.name:
            raise InputError(f"model is for the file of a Guard, and {path} is not one.")
        assessor = assessor_from_tree(tree["model"], network if model is None else model, place)
        params = params_from_json(tree["params"], network)
        estimator = ESTIMATORS[assessor.predictor.name, assessor.task](**params)
    if hasattr(estimator, "device"):
        estimator.device = device
    if model is not None:
        estimator.estimator = model
    estimator.model_ = assessor
    estimator.target_name_ = tree["target_name"]
    estimator._remember_params()
    return estimator
