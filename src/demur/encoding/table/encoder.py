"""Table cells as tensors, and back."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.encoding.encoder import Encoded, Encoder
from demur.encoding.scaling import Floats, centre_and_scale, squash, unsquash
from demur.encoding.schema import MISSING, UNSEEN, Cells, Schema
from demur.encoding.schema.text import quoted
from demur.encoding.table.space import TableSpace
from demur.errors import EmptyColumnWarning, warn

MAX_SLOTS = 128
"""A column's most frequent categories get a coordinate each. The others share one."""

ORDINARY_SHARE = 0.02
"""Blanks or unseen categories at least this common in training are no evidence of strangeness."""


@dataclass(frozen=True)
class NumberCoding:
    centre: float
    scale: float
    low: float
    high: float
    constant: bool
    blank_share: float

    @classmethod
    def fit(cls, values: Floats) -> "NumberCoding":
        present = values[np.isfinite(values)]
        centre, scale = centre_and_scale(present)
        low, high = (present.min(), present.max()) if len(present) else (0.0, 0.0)
        return cls(
            centre=centre,
            scale=scale or abs(centre) or 1.0,
            low=float(low),
            high=float(high),
            constant=bool(len(present) and low == high),
            blank_share=1 - len(present) / len(values),
        )


@dataclass(frozen=True)
class CategoryCoding:
    own_slots: int
    shared_slot: bool
    blank_share: float
    unseen_share: float

    @classmethod
    def fit(cls, codes: NDArray[np.int64], n_categories: int) -> "CategoryCoding":
        counts = np.bincount(codes[codes >= 0], minlength=n_categories)
        return cls(
            own_slots=min(n_categories, MAX_SLOTS),
            shared_slot=n_categories > MAX_SLOTS,
            blank_share=float((codes == MISSING).mean()),
            # Good-Turing: new categories are about as common as those seen just once.
            unseen_share=float((counts == 1).sum() / len(codes)),
        )

    @property
    def n_slots(self) -> int:
        return max(1, self.own_slots + self.shared_slot + (self.blank_share > 0))

    def slots(self, codes: NDArray[np.int64]) -> NDArray[np.int64]:
        """The coordinate that each code switches on, or -1 for none."""
        slots = np.minimum(codes, self.own_slots)
        slots[codes == UNSEEN] = self.own_slots if self.shared_slot else -1
        slots[codes == MISSING] = self.n_slots - 1 if self.blank_share > 0 else -1
        return slots

    def codes(self, slots: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.where(slots < self.own_slots + self.shared_slot, slots, MISSING)


class TableEncoder(Encoder):
    """Rows as [squashed standard scores, marks for blank numbers, one-hot categories].

    Columns are numbered with the numeric ones first.
    """

    name = "table"
    space: TableSpace

    def __init__(
        self,
        schema: Schema,
        numbers: list[NumberCoding],
        categories: list[CategoryCoding],
        n_rows: int,
    ) -> None:
        self.schema, self.numbers, self.categories = schema, numbers, categories
        self.n_rows = n_rows
        self.names = [c.name for c in schema.numeric] + [c.name for c in schema.categorical]
        self.centre = np.array([coding.centre for coding in numbers])
        self.scale = np.array([coding.scale for coding in numbers])
        self.constant = np.array([coding.constant for coding in numbers], bool)
        self.marked = np.flatnonzero([coding.blank_share > 0 for coding in numbers])
        codings: list[NumberCoding | CategoryCoding] = [*numbers, *categories]
        self.blank_shares = np.array([c.blank_share for c in codings])

        widths = np.array([coding.n_slots for coding in categories], np.int64)
        self.offsets = len(numbers) + len(self.marked) + np.cumsum(widths) - widths
        one_hot_columns = np.repeat(len(numbers) + np.arange(len(categories)), widths)
        columns = np.concatenate([np.arange(len(numbers)), self.marked, one_hot_columns])
        bounds = np.array([[c.low for c in numbers], [c.high for c in numbers]])
        low, high = torch.from_numpy(self.standardise(bounds)).float()
        self.space = TableSpace(low, high, torch.from_numpy(columns))

        self.blank_surprise = np.array([self._surprise(share) for share in self.blank_shares])
        self.unseen_surprise = np.array([self._surprise(c.unseen_share) for c in categories])
        self.change_surprise = self._surprise(0)

    def _surprise(self, share: float) -> float:
        """Minus the log-probability of a kind of cell that had this share in training."""
        if share >= ORDINARY_SHARE:
            return 0.0
        # Small tables understate how rare a thing never seen is, so the floor is at most 1e-3.
        return math.log(ORDINARY_SHARE / max(share, min(1 / self.n_rows, 1e-3) / 2))

    @classmethod
    def fit(cls, schema: Schema, cells: Cells, training_rows: NDArray[np.int64]) -> "TableEncoder":
        numbers = [NumberCoding.fit(column[training_rows]) for column in cells.numbers.T]
        categories = [
            CategoryCoding.fit(codes[training_rows], len(column.categories))
            for codes, column in zip(cells.codes.T, schema.categorical, strict=True)
        ]
        return cls(schema, numbers, categories, len(training_rows))

    def standardise(self, numbers: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return squash((numbers - self.centre) / self.scale)

    def encode(self, inputs: Any) -> "EncodedTable":
        return EncodedTable(self, self.schema.read(inputs))

    def cells_of(self, x: Tensor) -> tuple[Floats, NDArray[np.int64]]:
        """The numbers [B, n_numeric] and category codes [B, n_categorical] that `x` stands for."""
        values, n_numbers = x.double().cpu().numpy(), len(self.numbers)
        numbers = unsquash(values[:, :n_numbers]) * self.scale + self.centre
        # A zero that passed through float32 comes back as a speck.
        numbers[np.abs(numbers) < 1e-6 * np.minimum(self.scale, np.abs(self.centre))] = 0
        blank = values[:, n_numbers : n_numbers + len(self.marked)] > 0.5
        numbers[:, self.marked] = np.where(blank, np.nan, numbers[:, self.marked])
        codes = np.empty((len(x), len(self.categories)), np.int64)
        for column, (coding, start) in enumerate(zip(self.categories, self.offsets, strict=True)):
            codes[:, column] = coding.codes(values[:, start : start + coding.n_slots].argmax(1))
        return numbers, codes

    def decode(self, x: Tensor) -> pd.DataFrame:
        numbers, codes = self.cells_of(x)
        low, high = [c.low for c in self.numbers], [c.high for c in self.numbers]
        return self.schema.frame(numbers.clip(low, high), codes)

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": self.schema.to_json(),
            "numbers": [asdict(coding) for coding in self.numbers],
            "categories": [asdict(coding) for coding in self.categories],
            "n_rows": self.n_rows,
        }

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> "TableEncoder":
        return cls(
            Schema.from_json(state["schema"]),
            [NumberCoding(**coding) for coding in state["numbers"]],
            [CategoryCoding(**coding) for coding in state["categories"]],
            state["n_rows"],
        )


class EncodedTable(Encoded):
    def __init__(self, encoder: TableEncoder, cells: Cells) -> None:
        self.encoder, self.cells = encoder, cells
        self.faults = {
            row: "; ".join(f"{name} = {quoted(text)} cannot be read" for name, text in found)
            for row, found in cells.unreadable.items()
        }

    def __len__(self) -> int:
        return len(self.cells.numbers)

    def __getitem__(self, index: Tensor, /) -> Tensor:
        encoder, rows = self.encoder, index.numpy()
        numbers, codes = self.cells.numbers[rows], self.cells.codes[rows]
        n_numbers, blank = numbers.shape[1], np.isnan(numbers)
        x = np.zeros((len(rows), *encoder.space.shape), np.float32)
        x[:, :n_numbers] = np.where(blank, 0, encoder.standardise(numbers))
        x[:, n_numbers : n_numbers + len(encoder.marked)] = blank[:, encoder.marked]
        for column, coding in enumerate(encoder.categories):
            slots = coding.slots(codes[:, column])
            lit = np.flatnonzero(slots >= 0)
            x[lit, encoder.offsets[column] + slots[lit]] = 1
        return torch.from_numpy(x)

    def _blanks(self, rows: Any) -> NDArray[np.bool_]:
        return np.hstack([np.isnan(self.cells.numbers[rows]), self.cells.codes[rows] == MISSING])

    def column_surprise(self, rows: NDArray[np.int64]) -> Floats:
        """The surprise of each cell: [B, n_columns]."""
        encoder, numbers = self.encoder, self.cells.numbers[rows]
        with np.errstate(over="ignore"):
            # A constant that passed through float32 or a shorter text has not changed.
            changed = encoder.constant & (np.abs(numbers - encoder.centre) > 1e-6 * encoder.scale)
        unseen = self.cells.codes[rows] == UNSEEN
        novelty = np.hstack([changed * encoder.change_surprise, unseen * encoder.unseen_surprise])
        return novelty + self._blanks(rows) * encoder.blank_surprise

    def surprise(self, index: Tensor) -> Tensor:
        return torch.from_numpy(self.column_surprise(index.numpy()).sum(1))

    def oddities(self, row: int) -> list[str]:
        encoder, rows = self.encoder, np.array([row])
        surprise, blank = self.column_surprise(rows)[0], self._blanks(rows)[0]
        found = []
        for column in sorted(np.flatnonzero(surprise), key=lambda column: -surprise[column]):
            name, position = encoder.names[column], column - len(encoder.numbers)
            if blank[column]:
                often = "rarely" if encoder.blank_shares[column] else "never"
                found.append(f"{name} is missing, which it {often} was in training")
            elif position >= 0:
                text = quoted(self.cells.unseen[row, int(position)])
                found.append(f"{name} = {text} was not seen in training")
            else:
                show = encoder.schema.numeric[column].show
                value, usual = show(self.cells.numbers[row, column]), show(encoder.centre[column])
                found.append(f"{name} = {value} (always {usual} in training)")
        return found

    def warn_of_gaps(self) -> None:
        """Name each column that is wholly blank, unless chance explains that."""
        unlikely = self.encoder.blank_shares ** len(self) < 1e-3
        for column in np.flatnonzero(self._blanks(slice(None)).all(0) & unlikely):
            warn(EmptyColumnWarning(self.encoder.names[column]))
