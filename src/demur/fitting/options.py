"""The estimators' arguments, checked."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import torch

from demur.columns.notation import Notation
from demur.data.building import Reading
from demur.data.split import Shares
from demur.encoding.space import InputSpace
from demur.ensemble import Factory, Network
from demur.ensemble.names import resolve_network
from demur.errors import InputError
from demur.method import Method, resolve_method
from demur.microaggregation import MIN_ROWS
from demur.settings import check_choice, check_count, check_range
from demur.tasks.target import TargetSettings
from demur.training.ranks import choose_device


@dataclass(frozen=True)
class Options:
    """None leaves a choice to demur."""

    seed: int
    method: Method
    network: Network | Factory | None
    device: torch.device
    n_members: int | None = None
    max_steps: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    calibration_fraction: float | None = None
    split: str = "auto"
    variance_floor: float | None = None
    class_weight: Any = None
    max_stored_rows: int = 0
    min_rows: int = MIN_ROWS
    """The encoder keeps no category or value that fewer training rows share."""
    trust_model: bool = False
    is_older_run: bool = False
    """Whether to make the encoder as the release did that began the run."""
    verbose: bool = False
    reading: Reading = field(default_factory=Reading)
    target: TargetSettings = field(default_factory=TargetSettings)
    held_out_shares: Shares | None = None
    space: InputSpace | None = None
    """The user's own, to train in."""

    def __post_init__(self) -> None:
        for name in ("n_members", "max_steps", "batch_size"):
            check_count(name, getattr(self, name))
        if self.max_stored_rows is None:
            raise InputError("max_stored_rows must be a number of rows; 0 stores none.")
        check_count("max_stored_rows", self.max_stored_rows, minimum=0)
        check_choice("split", self.split, ("auto", "random"))
        check_range("learning_rate", self.learning_rate, ends="()")
        check_range("variance_floor", self.variance_floor, ends="()")
        check_range("calibration_fraction", self.calibration_fraction, 0, 1)
        if not isinstance(self.reading.columns, Mapping | None):
            raise InputError('columns must map names to kinds, like {"zip": "category"}.')

    @classmethod
    def of(cls, params: Mapping[str, Any]) -> "Options":
        """Those of an estimator's `params` that a fit knows."""
        seed = as_seed(params.get("random_state"))
        notation = Notation(
            date_order=params.get("date_order"),
            missing=params.get("missing"),
            not_missing=params.get("not_missing"),
            last_year=params.get("last_year"),
        )
        resolved: dict[str, Any] = {
            "seed": secrets.randbelow(2**31) if seed is None else seed,
            "method": resolve_method(params.get("method", "ebde")),
            "network": resolve_network(params.get("network", "auto")),
            "device": choose_device(params.get("device", "auto")),
            "reading": Reading(
                params.get("columns"), notation, params.get("drop_duplicates", False)
            ),
            "min_rows": 1 if params.get("max_stored_rows") else MIN_ROWS,
            "target": TargetSettings(bounds=params.get("bounds")),
        }
        as_given = {f.name: params[f.name] for f in fields(cls) if f.name in params}
        return cls(**as_given | resolved)


def as_seed(random_state: Any) -> int | None:
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    check_count("random_state", random_state, minimum=0)
    return None if random_state is None else int(random_state)
