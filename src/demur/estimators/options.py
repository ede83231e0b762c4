"""The estimators' arguments, checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from demur.ensemble import Factory, Network
from demur.ensemble.names import resolve_network
from demur.errors import InputError
from demur.method import Method, resolve_method
from demur.settings import check_count, check_range
from demur.training.ranks import choose_device


@dataclass(frozen=True)
class Options:
    """None leaves a choice to demur."""

    method: Method
    network: Network | Factory | None
    n_members: int | None
    max_steps: int | None
    batch_size: int | None
    learning_rate: float | None
    calibration_fraction: float | None
    columns: Mapping[str, str] | None
    date_order: str | None
    drop_duplicates: bool
    max_stored_rows: int
    device: torch.device
    random_state: int | None
    verbose: bool

    @classmethod
    def check(cls, params: Mapping[str, Any]) -> "Options":
        for name in ("n_members", "max_steps", "batch_size"):
            check_count(name, params[name])
        if params["max_stored_rows"] is None:
            raise InputError("max_stored_rows must be a number of rows; 0 stores none.")
        check_count("max_stored_rows", params["max_stored_rows"], minimum=0)
        check_range("learning_rate", params["learning_rate"], ends="()")
        check_range("calibration_fraction", params["calibration_fraction"], 0, 1)
        if not isinstance(params["columns"], Mapping | None):
            raise InputError('columns must map names to kinds, like {"zip": "category"}.')
        resolved = {
            "method": resolve_method(params["method"]),
            "network": resolve_network(params["network"]),
            "device": choose_device(params["device"]),
            "random_state": as_seed(params["random_state"]),
        }
        return cls(**{**params, **resolved})


def as_seed(random_state: Any) -> int | None:
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    check_count("random_state", random_state, minimum=0)
    return None if random_state is None else int(random_state)
