"""Open a model file."""

import os

from demur.ensemble import Factory, Pretrained
from demur.estimators.classifier import EnsembleClassifier
from demur.estimators.images import relocate_encoder
from demur.estimators.regressor import EnsembleRegressor
from demur.estimators.storage import model_from_tree, params_from_json
from demur.estimators.tasks import Regression
from demur.tensorfile import interpreting, read_tree
from demur.training.ranks import choose_device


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
    tree, place = read_tree(path, "model"), choose_device(device)
    with interpreting(path, "model"):
        if isinstance(network, Pretrained):
            relocate_encoder(tree["model"]["encoder"], network)
            network = None
        model = model_from_tree(tree["model"], network, place)
        kind = EnsembleRegressor if isinstance(model.task, Regression) else EnsembleClassifier
        estimator = kind(**params_from_json(tree["params"], network), device=device)
        estimator.model_, estimator.target_name_ = model, tree["target_name"]
        model.check_whole()
    return estimator
