"""Training methods. Each is one scalar loss, and knows nothing of files or tasks."""

from typing import Any

from demur.method.base import Batch, Method, Objective, Setup
from demur.method.deep_ensemble import DeepEnsemble
from demur.method.ebde import EBDE
from demur.method.ebde_original import EBDEOriginal
from demur.method.feature_wgd import FeatureWGD
from demur.method.function_wgd import FunctionWGD
from demur.method.plan import Plan, Recipe
from demur.method.weight_wgd import WeightWGD
from demur.settings import check_choice

METHODS: dict[str, type[Method]] = {
    method.name: method
    for method in (EBDE, EBDEOriginal, DeepEnsemble, WeightWGD, FunctionWGD, FeatureWGD)
}


def resolve_method(method: Any) -> Method:
    """The settings that a name or a settings object stands for."""
    if isinstance(method, Method):
        return method
    check_choice("method", method, METHODS)
    return METHODS[method]()


__all__ = [
    "EBDE",
    "METHODS",
    "Batch",
    "DeepEnsemble",
    "EBDEOriginal",
    "FeatureWGD",
    "FunctionWGD",
    "Method",
    "Objective",
    "Plan",
    "Recipe",
    "Setup",
    "WeightWGD",
    "resolve_method",
]
