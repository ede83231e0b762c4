"""Deep ensembles that predict, say how sure they are, and flag unfamiliar inputs."""

import importlib
from typing import TYPE_CHECKING, Any

from demur.errors import DemurError, DemurWarning, DivergenceError, InputError

if TYPE_CHECKING:
    from demur.ensemble import CNN, MLP, Pretrained, WideResNet
    from demur.estimators.classifier import EnsembleClassifier
    from demur.estimators.comparison import compare
    from demur.estimators.corrupted import evaluate_corrupted
    from demur.estimators.drift import drift
    from demur.estimators.evaluation import evaluate
    from demur.estimators.explanation import explain
    from demur.estimators.loading import load
    from demur.estimators.regressor import EnsembleRegressor
    from demur.export.graph import export_onnx
    from demur.io.images import read_images
    from demur.io.tables import read_table
    from demur.method import EBDE, DeepEnsemble, EBDEOriginal, FeatureWGD, FunctionWGD, WeightWGD
    from demur.report.page import write_report

__version__ = "0.1.0"

# Imported on first use, because `demur --help` must not wait for torch.
_HOMES = {
    "CNN": "ensemble",
    "DeepEnsemble": "method",
    "EBDE": "method",
    "EBDEOriginal": "method",
    "EnsembleClassifier": "estimators.classifier",
    "EnsembleRegressor": "estimators.regressor",
    "FeatureWGD": "method",
    "FunctionWGD": "method",
    "MLP": "ensemble",
    "Pretrained": "ensemble",
    "WeightWGD": "method",
    "WideResNet": "ensemble",
    "compare": "estimators.comparison",
    "drift": "estimators.drift",
    "evaluate": "estimators.evaluation",
    "evaluate_corrupted": "estimators.corrupted",
    "explain": "estimators.explanation",
    "export_onnx": "export.graph",
    "load": "estimators.loading",
    "read_images": "io.images",
    "read_table": "io.tables",
    "write_report": "report.page",
}

__all__ = [
    "CNN",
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
    "Pretrained",
    "WeightWGD",
    "WideResNet",
    "compare",
    "drift",
    "evaluate",
    "evaluate_corrupted",
    "explain",
    "export_onnx",
    "load",
    "read_images",
    "read_table",
    "write_report",
]


def __getattr__(name: str) -> Any:
    if name in ("nn", "plots"):
        return importlib.import_module(f"demur.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'demur' has no attribute {name!r}")
    return getattr(importlib.import_module(f"demur.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
