"""Deep ensembles that predict, say how sure they are, and flag unfamiliar inputs."""

import importlib
from typing import TYPE_CHECKING, Any

from demur.errors import DemurError, DemurWarning, DivergenceError, InputError

if TYPE_CHECKING:
    from demur.ensemble import MLP
    from demur.estimators.classifier import EnsembleClassifier
    from demur.estimators.loading import load
    from demur.estimators.regressor import EnsembleRegressor
    from demur.inputs.files import read_table
    from demur.method import EBDE, DeepEnsemble, EBDEOriginal, FeatureWGD, FunctionWGD, WeightWGD

__version__ = "0.1.0"

# Imported on first use, because `demur --help` must not wait for torch.
_HOMES = {
    "DeepEnsemble": "method",
    "EBDE": "method",
    "EBDEOriginal": "method",
    "EnsembleClassifier": "estimators.classifier",
    "EnsembleRegressor": "estimators.regressor",
    "FeatureWGD": "method",
    "FunctionWGD": "method",
    "MLP": "ensemble",
    "WeightWGD": "method",
    "load": "estimators.loading",
    "read_table": "inputs.files",
}

__all__ = [
    "EBDE",
    "MLP",
    "DeepEnsemble",
    "DemurError",
    "DemurWarning",
    "DivergenceError",
    "EBDEOriginal",
    "EnsembleClassifier",
    "EnsembleRegressor",
    "FeatureWGD",
    "FunctionWGD",
    "InputError",
    "WeightWGD",
    "load",
    "read_table",
]


def __getattr__(name: str) -> Any:
    if name == "nn":
        return importlib.import_module("demur.nn")
    if name not in _HOMES:
        raise AttributeError(f"module 'demur' has no attribute {name!r}")
    return getattr(importlib.import_module(f"demur.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
