"""A table as its blocks side by side."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Generator, Tensor

from demur.encoding.aspects import Aspect, Features
from demur.encoding.encoder import Encoded, Encoder, Findings, TrainingRows
from demur.encoding.schema import Cells, Schema, as_frame
from demur.encoding.schema.text import cell_text, quoted
from demur.encoding.table.block import Block, Positions
from demur.encoding.table.calendar import CalendarBlock
from demur.encoding.table.categories import CategoryBlock
from demur.encoding.table.layout import Layout
from demur.encoding.table.numbers import NumberBlock
from demur.encoding.table.reasons import Reasons
from demur.encoding.table.space import TableSpace
from demur.encoding.table.text import TextBlock, as_text_column
from demur.randomness import integers
from demur.saved import Tree

BLOCKS: dict[str, type[Block]] = {
    block.kind: block for block in (NumberBlock, CategoryBlock, CalendarBlock, TextBlock)
}
TEXT_ROWS_AT_ONCE = 2048


class TableEncoder(Encoder):
    name = kind = "table"
    noun = "rows"
    schema: Schema
    space: TableSpace
    _reasons: Reasons | None = None

    def __init__(self, schema: Schema, blocks: list[Block]) -> None:
        self.schema, self.layout = schema, Layout(blocks)
        self.space, embedded = self.layout.space, self.layout.is_embedded
        if embedded.any():
            self.batch_size = TEXT_ROWS_AT_ONCE
        if embedded.any() and not embedded.all():
            self.apart = torch.where(embedded, self.space.columns + 1, 0).unique(
                return_inverse=True
            )[1]
        names = [name for name, why in schema.left_out if why.startswith(("an ID", "a row number"))]
        self.label_column = next(iter(names + [c.name for c in schema.numeric if c.is_date]), None)

    @classmethod
    def fit(
        cls,
        schema: Schema,
        frame: pd.DataFrame,
        rows: Positions,
        cyclic: Iterable[str] = (),
        setups: Mapping[str, Any] | None = None,
    ) -> "EncodedTable":
        """All of `frame`, through an encoder that learnt from its training `rows`.

        Of the dates in `cyclic` the cycles are used. Any others are numbers of days. `setups` has
        the last argument of `fit` for the kinds of block that take one.
        """
        cells = schema.read(frame)
        chosen = {column.name: NumberBlock.kind for column in schema.numeric}
        chosen |= {column.name: CategoryBlock.kind for column in schema.categorical}
        chosen |= dict(schema.others) | dict.fromkeys(cyclic, CalendarBlock.kind)
        names = {kind: [name for name in chosen if chosen[name] == kind] for kind in BLOCKS}
        more = {kind: [setup] for kind, setup in (setups or {}).items()}
        blocks = [
            BLOCKS[k].fit(schema, names[k], cells, rows, *more.get(k, ()))
            for k in BLOCKS
            if names[k]
        ]
        return EncodedTable(cls(schema, blocks), frame, cells)

    @property
    def signals(self) -> str:
        return "text" if self.layout.is_embedded.all() else self.name

    def as_rows(self, inputs: Any) -> pd.DataFrame:
        return as_frame(self._as_table(inputs))

    def _as_table(self, inputs: Any) -> Any:
        is_one_text = len(self.schema.used) == 1 and self.layout.is_embedded.all()
        return as_text_column(inputs, self.schema.used[0], True) if is_one_text else inputs

    def encode(self, inputs: Any) -> "EncodedTable":
        return EncodedTable(self, inputs, self.schema.read(self._as_table(inputs)))

    def describe(self) -> list[tuple[str, str, str]]:
        used = {
            name: text for block in self.layout.blocks for name, text in block.details().items()
        }
        return [
            (name, kind, ", ".join(filter(None, [used.get(name), detail])))
            for name, kind, detail in self.schema.describe()
        ]

    def column_of_coordinates(self) -> tuple[list[str], Tensor]:
        return self.layout.names, self.space.columns

    def points(self, x: Tensor) -> Tensor:
        return x * self.layout.weights

    def reasons(self, training: TrainingRows) -> Reasons:
        """Kept, since one flagged row should not wait for what it works out from `training`."""
        if self._reasons is None or self._reasons.index is not training.index:
            self._reasons = Reasons(self.layout, training.index)
        return self._reasons

    def decode(self, x: Tensor, training: TrainingRows | None = None) -> pd.DataFrame:
        columns = {n: v for block, part in self.layout for n, v in block.decode(x[:, part]).items()}
        return pd.DataFrame({name: columns[name] for name in self.schema.used})

    def chain_starts(self, count: int, generator: Generator, training: TrainingRows) -> Tensor:
        """Rows whose columns are drawn independently."""
        if not len(training.bank):
            parts = [block.draw(count, generator) for block in self.layout.blocks]
            return torch.from_numpy(np.hstack(parts, dtype=np.float32))
        donors = integers(generator, len(training.bank), count, self.space.n_columns)
        return training.bank.gather(0, donors[:, self.space.columns]) / self.layout.weights

    def corrupted(self, inputs: pd.DataFrame, seed: int) -> tuple[pd.DataFrame, str] | None:
        if len(self.schema.used) == 1:
            return None
        rng, shuffled = np.random.default_rng(seed), inputs.copy()
        for name in inputs:
            shuffled[name] = inputs[name].array[rng.permutation(len(inputs))]
        return shuffled, "the test rows were corrupted by shuffling each column on its own"

    def to_tree(self) -> Tree:
        blocks = [{"kind": block.kind, **block.to_tree()} for block in self.layout.blocks]
        return {"schema": self.schema.to_json(), "blocks": blocks}

    @classmethod
    def from_tree(cls, tree: Tree, device: torch.device | None = None) -> Self:
        schema = Schema.from_json(tree["schema"])
        blocks = [BLOCKS[block["kind"]].from_tree(block, schema) for block in tree["blocks"]]
        for block in blocks:
            block.work_on(device or torch.device("cpu"))
        return cls(schema, blocks)


class EncodedTable(Encoded):
    encoder: TableEncoder

    def __init__(self, encoder: TableEncoder, given: Any, cells: Cells) -> None:
        self.encoder, self.layout, self.given, self.cells = encoder, encoder.layout, given, cells
        self.faults = {
            row: "; ".join(f"{name} = {quoted(text)} cannot be read" for name, text in found)
            for row, found in cells.unreadable.items()
        }

    def __len__(self) -> int:
        return len(self.cells.numbers)

    def __getitem__(self, index: Tensor, /) -> Tensor:
        return self.layout.encode(self.cells, index)

    def surprise(self, index: Tensor) -> Tensor:
        return torch.from_numpy(self.layout.surprise(self.cells, index.numpy()).sum(1))

    def reasons(self, rows: Tensor, training: TrainingRows, findings: Findings) -> list[str]:
        reasons = self.encoder.reasons(training)
        return [reason for part in rows.split(4096) for reason in reasons.of(self.cells, part)]

    def aspects(
        self, rows: Tensor, points: Features, n_old: int, ignored: set[str]
    ) -> list[Aspect]:
        x, new = points / self.layout.weights.numpy(), rows.numpy()
        # Blanked, so that they do not move what they explain of other columns either.
        x[:, np.isin(self.layout.names, list(ignored))[self.layout.space.columns]] = 0
        found = (block.aspects(self.cells, new, x[:, part], n_old) for block, part in self.layout)
        return [aspect for aspects in found for aspect in aspects if aspect.column not in ignored]

    def fingerprint(self, index: Tensor) -> bytes:
        plain = self[index][:, ~self.layout.is_embedded].contiguous().numpy().tobytes()
        return plain + b"".join(
            b.fingerprint(self.cells, index.numpy()) for b in self.layout.blocks
        )

    def identify(self, row: int) -> tuple[str, None]:
        if isinstance(self.given, pd.DataFrame):
            place = f"{self.given.index.name or 'row'} {self.given.index[row]}"
            if (name := self.encoder.label_column) in self.given:
                label = cell_text(self.given[name].iloc[row]).removesuffix(" 00:00:00")
                return f"{name} {label} ({place})", None
            return place, None
        return f"row {row}", None

    def empty_columns(self) -> dict[str, float]:
        return {n: s for b in self.layout.blocks for n, s in b.empty_columns(self.cells).items()}
