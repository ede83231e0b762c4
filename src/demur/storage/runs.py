"""What a checkpoint holds beside the state of training: all that its run was begun with."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
import torch
from torch import Tensor

from demur.data.building import Reading
from demur.data.dataset import Dataset
from demur.data.split import Shares, Split
from demur.encoding.encoder import Encoded
from demur.ensemble.base import Factory
from demur.errors import InputError
from demur.method.base import Method
from demur.method.plan import Plan
from demur.notices import Notice, issue
from demur.predictors.ensemble import plan_from_json
from demur.saved import Tree
from demur.settings import frozen
from demur.storage.model_file import encoder_from_tree, encoder_to_tree
from demur.training.checkpoints import Checkpoints


class Start(NamedTuple):
    """What is settled before a predictor is trained."""

    split: Split
    encoded: Encoded
    notices: list[Notice]
    """Those of settling it."""


def start_to_tree(start: Start) -> Tree:
    encoder = start.encoded.encoder
    return {
        "split": {name: part.index for name, part in start.split._asdict().items()},
        "encoder": encoder_to_tree(encoder),
        "notices": [[notice.message, notice.is_warning] for notice in start.notices],
    }


def data_digest(
    data: Dataset, y: Tensor, weights: Any, fingerprint: Callable[[Tensor], bytes]
) -> str:
    """What tells a run's data from any other. `weights` are those of its training rows."""
    digest = hashlib.sha256(y.numpy().tobytes())
    for rows in data.index.split(256):
        digest.update(fingerprint(rows))
    for more in (data.groups, data.times, weights):
        digest.update(b"" if more is None else more.tobytes())
    if (np.diff(data.rows) < 0).any():
        # These were sorted by time, while the saved split goes by their places in the table.
        digest.update(data.rows.tobytes())
    return digest.hexdigest()


class SavedRun:
    """A resumed run goes on as it began, even if demur's defaults have changed since."""

    def __init__(self, checkpoints: Checkpoints) -> None:
        self.path = checkpoints.path
        self.tree = cast(Tree, checkpoints.saved)
        self.identity = self.tree.get("identity", {})

    @property
    def is_screened(self) -> bool:
        """Whether its data was screened for slips. Releases before 0.3.0 took it as it came."""
        return bool(self.tree.get("screened"))

    def _refuse(self, differing: str) -> InputError:
        return InputError(
            f"Cannot resume from {self.path}: it was made with different {differing}. "
            "Repeat the original call, or use another folder."
        )

    def check_choices(self, choices: Tree) -> None:
        """Refuse a checkpoint of a run that the user asked something else of."""
        if differing := [name for name in choices if choices[name] != self.identity.get(name)]:
            raise self._refuse(", ".join(differing))

    def check_data(self, digest: Callable[[Callable], str], encoded: Encoded) -> None:
        """`digest` is `data_digest`, short of its last argument."""
        if digest(encoded.fingerprint) != self.identity["data"]:
            raise self._refuse("data")

    def method(self, asked: Method) -> Method:
        own = json.loads(json.dumps(asked.to_json(), default=lambda number: number.item()))
        began = {name: frozen(v) for name, v in self.tree["method"].items() if v != own[name]}
        return replace(asked, **began)

    def plan(self, factory: Factory | None) -> Plan:
        return plan_from_json(self.tree["plan"], factory)

    def reading(self, X: Any, asked: Reading) -> Reading:
        return asked

    def start(self, data: Dataset, fresh: "FreshStart") -> Start:
        """The saved split of `data`, and all its inputs through the saved encoder."""
        parts = [self.tree["split"][name].numpy() for name in Split._fields]
        if not np.isin(np.concatenate(parts), data.rows).all():
            raise self._refuse("data")
        in_place = data.take(data.rows.argsort())
        split = Split(*(in_place.take(np.searchsorted(in_place.rows, rows)) for rows in parts))
        encoder = encoder_from_tree(self.tree["encoder"], fresh.device)
        try:
            encoded = encoder.encode(data.inputs.typed)
        except InputError as error:
            raise self._refuse(f"data ({error})") from error
        notices = [Notice(*notice) for notice in self.tree["notices"]]
        for notice in notices:
            issue(notice)
        return Start(split, encoded, notices)


class FreshStart(Protocol):
    """How a new run would start."""

    @property
    def device(self) -> torch.device: ...

    @property
    def shares(self) -> Shares: ...

    def with_options(self, **changes: Any) -> "FreshStart": ...

    def encode(self, data: Dataset, split: Split) -> Start: ...
