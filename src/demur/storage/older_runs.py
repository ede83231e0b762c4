"""Checkpoints of formats 1 and 2, which hold neither their split nor their encoder.

Both are worked out again, under the rules of the release that began the run. The digest of the
data then proves that they came out as they did then.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from demur.columns.clock import CLOCK
from demur.columns.dates import DateColumn
from demur.columns.guess import guess_kind, is_named_like_a_date
from demur.columns.learning import TypedTable
from demur.columns.periods import is_period
from demur.data.building import Reading
from demur.data.dataset import Dataset
from demur.data.inputs import TableInputs, find_images, named_kinds, unnamed_table
from demur.data.split import Shares, Split, split_dataset
from demur.encoding.encoder import Encoded
from demur.encoding.table.encoder import TableEncoder
from demur.errors import InputError
from demur.method import METHODS
from demur.method.base import Method
from demur.notices import note, silenced
from demur.randomness import derive_seed
from demur.saved import Tree
from demur.storage.from_2 import ADDED_SETTINGS, whole_method
from demur.storage.model_file import encoder_from_tree, encoder_to_tree
from demur.storage.runs import FreshStart, SavedRun, Start
from demur.training.checkpoints import Checkpoints

FORMER_DEFAULTS: dict[str, Tree] = {
    "feature-wgd": {
        "prior": "half-cauchy",
        "prior_precision": 5e-3,
        "rank": 5,
        "subspace": "largest",
        "bandwidth": "squared-median",
    },
    "ebde-original": {"alpha": None},
}
"""Those of 0.1.0, where they were not today's."""


def open_run(checkpoints: Checkpoints) -> SavedRun | None:
    if (tree := checkpoints.saved) is None:
        return None
    if tree["format_version"] > 2:
        return SavedRun(checkpoints)
    # 0.2.0 wrote the runs that 0.1.0 began in format 2, with the "edition" 1.
    return (FirstRun if tree.get("plan", {}).get("edition", 1) == 1 else SecondRun)(checkpoints)


class SecondRun(SavedRun):
    """Begun by 0.2.0, which split its rows by the usual shares."""

    def reading(self, X: Any, asked: Reading) -> Reading:
        asked = asked._replace(takes_index=False)
        with silenced():
            if find_images(X, asked.columns) is not None:
                return asked
            frame = unnamed_table(X)
            named = named_kinds(X, frame, asked.columns)
            table = TypedTable.of(frame, named, asked.notation)
        changed = self._former_kinds(table, frame)
        return asked._replace(columns=changed | named) if changed else asked

    def _former_kinds(self, table: TypedTable, frame: pd.DataFrame) -> dict[str, str]:
        """Where they were not today's. Periods such as 2004Q1 were labels."""
        dates = [name for name, kind in table.used_kinds().items() if kind == "date"]
        guesses = {name: guess_kind(name, frame[name], knows_periods=False) for name in dates}
        return {
            name: "ignore" if guess.why_unused else "category"
            for name, guess in guesses.items()
            if guess.kind == "category" and any(map(is_period, frame[name]))
        }

    def check_choices(self, choices: Tree) -> None:
        choices = choices | {"method": self._meaning(choices["method"])}
        if "method" in self.identity:
            self.identity = self.identity | {"method": whole_method(self.identity["method"])}
        if self._had_text_beside_columns(choices["network"]):
            choices["network"] = self.identity["network"]
        # The choices that these files lack are those that the digest of the data shows.
        super().check_choices({n: v for n, v in choices.items() if n != "reading"})

    def _had_text_beside_columns(self, asked: Tree | None) -> bool:
        """Such a run noted only the members' widths. The digest of its data covers the encoder."""
        if asked is None or asked["name"] != "pretrained" or "network" not in self.identity:
            return False
        saved = self.identity["network"] or {"name": "mlp", "hidden": [256]}
        return saved["name"] == "mlp" and saved["hidden"] == asked["hidden"]

    def _meaning(self, asked: Tree) -> Tree:
        """What a method's settings meant when the run began."""
        saved = self.tree.get("identity", {}).get("method", {})
        added = ADDED_SETTINGS.get(asked["name"], {})
        if saved.get("name") != asked["name"] or all(name in saved for name in added):
            return asked
        defaults = METHODS[asked["name"]]().to_json()
        former = FORMER_DEFAULTS[asked["name"]] | added
        # A value that the checkpoint shares was the caller's own choice, even if it is a default.
        return asked | {
            name: value
            for name, value in former.items()
            if asked[name] == defaults[name] and (name not in saved or saved[name] != asked[name])
        }

    def method(self, asked: Method) -> Method:
        own = asked.to_json()
        return replace(asked, **{k: v for k, v in self._meaning(own).items() if v != own[k]})

    def check_data(self, digest: Callable[[Callable], str], encoded: Encoded) -> None:
        # 0.1.0 hashed embeddings, and not the pixels that they come from.
        ways = (encoded.fingerprint, partial(Encoded.fingerprint, encoded))
        if not any(digest(way) == self.identity["data"] for way in ways):
            raise InputError(
                f"Cannot resume from {self.path}: it was made with different data, or by an "
                "earlier demur that misread this data. Repeat the original call, or train anew "
                "with another folder."
            )

    def start(self, data: Dataset, fresh: FreshStart) -> Start:
        fraction = self.identity["calibration_fraction"]
        data = _in_utc(data)
        split = split_dataset(
            data, fraction, fresh.shares._replace(large_validation=0), self.identity["seed"]
        )
        return self._encode(data, split, fresh)

    def _encode(self, data: Dataset, split: Split, fresh: FreshStart) -> Start:
        """The network has a weight for each category, however rare."""
        start = fresh.with_options(min_rows=1, is_older_run=True).encode(data, split)
        if start.encoded.encoder.schema is not None and start.encoded.encoder.schema.categorical:
            note(
                "An earlier demur began this run, so the model lists all categories, even those of "
                "a single row. A new fit leaves out the rare ones."
            )
        return start


class FirstRun(SecondRun):
    """Begun by 0.1.0."""

    def _former_kinds(self, table: TypedTable, frame: pd.DataFrame) -> dict[str, str]:
        used = table.used_kinds()
        kinds = {name: _first_kind(name, table, frame[name], used) for name in used}
        changed = {name: kind for name, kind in kinds.items() if kind is not None}
        return changed | super()._former_kinds(table, frame)

    def start(self, data: Dataset, fresh: FreshStart) -> Start:
        data = _in_utc(data)
        start = self._encode(data, self._split(data, fresh.shares), fresh)
        if not isinstance(start.encoded.encoder, TableEncoder):
            return start
        # No category had a coordinate beyond the first 128.
        tree = encoder_to_tree(start.encoded.encoder)
        for block in tree["blocks"]:
            for column in block["columns"] if block["kind"] == "category" else ():
                if column["own_slots"] > 128:
                    column |= {"own_slots": 128, "shared_slot": True}
        encoder = encoder_from_tree(tree, fresh.device)
        return start._replace(encoded=encoder.encode(data.inputs.typed))

    def _split(self, data: Dataset, shares: Shares) -> Split:
        n_calibration = 0
        if (fraction := self.identity["calibration_fraction"]) is not None:
            n_calibration = round(fraction * len(data))
        elif len(data) >= 50:
            n_calibration = int(np.clip(round(shares.calibration * len(data)), 20, 5000))
        n_rest = len(data) - n_calibration
        n_validation = 0
        if n_rest >= 30:
            n_validation = int(np.clip(round(shares.validation * n_rest), 12, 2000))
        order = np.random.default_rng(derive_seed(self.identity["seed"], 0)).permutation(len(data))
        parts = np.split(order, [n_calibration, n_calibration + n_validation])
        return Split(*map(data.take, reversed(parts)))


def _in_utc(data: Dataset) -> Dataset:
    """No column of dates followed a local clock."""
    if not isinstance(data.inputs, TableInputs):
        return data
    changed = {
        name: replace(column, parser=replace(column.parser, zone=None))
        for name, column in data.inputs.table.columns.items()
        if isinstance(column.parser, DateColumn)
    }
    return replace(data, inputs=data.inputs.with_columns(changed))


def _first_kind(
    name: str, table: TypedTable, given: pd.Series, used: Mapping[str, str]
) -> str | None:
    """The kind that 0.1.0 gave to a column, if it is not today's."""
    parser = table.columns[name].parser
    if parser is None:
        return "category" if used[name] == "text" else None
    values = table.columns[name].read()[0]
    known = values[~np.isnan(values)]
    falls, rises = sorted([(np.diff(known) > 0).sum(), (np.diff(known) < 0).sum()])
    is_one_way = len(known) >= 10 and rises >= 3 and 50 * falls <= rises and len(used) > 1
    is_date = parser.kind == "date"
    is_digits = given.dtype.kind in "iuf"
    is_stamp = is_named_like_a_date(name) or (is_date and (parser.unit or not is_digits))
    if is_stamp and is_one_way:
        return "ignore"
    if is_date:
        return "number" if is_digits else "date"
    n_distinct = len(np.unique(known))
    if given.dtype.kind == "O" and parser.unit == CLOCK:
        return "category" if n_distinct <= 50 else "ignore"
    if given.dtype.kind == "O" and parser.unit == "%" and n_distinct <= 12:
        return "category"
    return None
