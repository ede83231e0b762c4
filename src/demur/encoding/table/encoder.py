"""A table as its blocks side by side."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Generator, Tensor

from demur.columns.frames import as_frame
from demur.columns.index import with_named_levels
from demur.columns.schema import Cells, Schema
from demur.columns.text import cell_text
from demur.encoding.drift_features import Axes, DriftFeature, Features
from demur.encoding.encoder import ColumnView, Encoded, Encoder, Findings, StoredInputs
from demur.encoding.gaussian import GaussianFit
from demur.encoding.table.block import Block, Positions
from demur.encoding.table.calendar import CalendarBlock
from demur.encoding.table.categories import CategoryBlock
from demur.encoding.table.history import Lags, SeriesHistory
from demur.encoding.table.layout import Layout
from demur.encoding.table.numbers import NumberBlock
from demur.encoding.table.reasons import Reasons, ReasonsByRange
from demur.encoding.table.series import PAST, SeriesBlock
from demur.encoding.table.space import TableSpace
from demur.encoding.table.text import TextBlock, as_text_column
from demur.microaggregation import MIN_ROWS
from demur.randomness import integers
from demur.saved import Tree
from demur.threads import in_threads
from demur.wording import quoted

BLOCKS: dict[str, type[Block]] = {
    block.kind: block
    for block in (NumberBlock, CategoryBlock, CalendarBlock, SeriesBlock, TextBlock)
}
TEXT_ROWS_AT_ONCE = 2048
REASONS_AT_ONCE = 1024


class TableEncoder(Encoder):
    name = kind = "table"
    noun = "rows"
    schema: Schema
    space: TableSpace
    _reasons: Reasons | None = None

    def __init__(self, schema: Schema, blocks: list[Block]) -> None:
        self.schema = schema
        self.layout = Layout(blocks)
        self.space = self.layout.space
        is_embedded = self.layout.is_embedded
        if is_embedded.any():
            self.batch_size = TEXT_ROWS_AT_ONCE
        if is_embedded.any() and not is_embedded.all():
            columns = torch.where(is_embedded, self.space.columns + 1, 0)
            self.text_ids = columns.unique(return_inverse=True)[1]
        ids = [name for name, why in schema.left_out if why.startswith(("an ID", "a row number"))]
        self.label_column = next(iter(ids + schema.dates), None)

    @classmethod
    def fit(
        cls,
        schema: Schema,
        cells: Cells,
        rows: Positions,
        cyclic: Iterable[str] = (),
        setups: Mapping[str, Any] | None = None,
    ) -> Self:
        """Learn from the training `rows` of `cells`.

        Of the dates in `cyclic` the cycles are used. Any others are numbers of days. `setups` has
        the last argument of `fit` for the kinds of block that take one.
        """
        kinds = {column.name: NumberBlock.kind for column in schema.numeric}
        kinds |= {column.name: CategoryBlock.kind for column in schema.categorical}
        kinds |= dict(schema.others) | dict.fromkeys(cyclic, CalendarBlock.kind)
        if setups and SeriesBlock.kind in setups:
            kinds[PAST] = SeriesBlock.kind
        blocks = []
        for kind, block_type in BLOCKS.items():
            names = [name for name in kinds if kinds[name] == kind]
            setup = [setups[kind]] if setups and kind in setups else []
            if names:
                blocks.append(block_type.fit(schema, names, cells, rows, *setup))
        return cls(schema, blocks)

    @property
    def text_block(self) -> TextBlock | None:
        return next((block for block in self.layout.blocks if isinstance(block, TextBlock)), None)

    @property
    def history(self) -> SeriesHistory | None:
        return next((b.history for b in self.layout.blocks if isinstance(b, SeriesBlock)), None)

    def with_history(self, history: SeriesHistory) -> "TableEncoder":
        blocks = self.layout.blocks
        moved = [SeriesBlock(history) if isinstance(b, SeriesBlock) else b for b in blocks]
        return TableEncoder(self.schema, moved)

    @property
    def extra_columns(self) -> list[str]:
        return [] if self.history is None else [*self.history.columns, self.history.time_column]

    @property
    def profile(self) -> str:
        return "text" if self.layout.is_embedded.all() else self.name

    def as_rows(self, inputs: Any) -> pd.DataFrame:
        if self.history is not None:
            inputs = with_named_levels(inputs, self.history.columns)
        return as_frame(self.schema.with_index(self._as_table(inputs)))

    def _as_table(self, inputs: Any) -> Any:
        is_one_text = len(self.schema.used) == 1 and self.layout.is_embedded.all()
        return as_text_column(inputs, self.schema.used[0], True) if is_one_text else inputs

    def encode(self, inputs: Any) -> "EncodedTable":
        cells = self.schema.read(self._as_table(inputs))
        if (history := self.history) is None:
            return EncodedTable(self, inputs, cells)
        return EncodedTable(self, inputs, cells, history.lags(history.places(inputs)))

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
        return x * self.layout.to_points

    def reasons(self, stored: StoredInputs | None) -> Reasons | ReasonsByRange:
        """Kept, since one flagged row should not wait for what it works out from `stored`."""
        if stored is None or len(stored.points) * stored.rows_each < MIN_ROWS:
            return ReasonsByRange(self.layout)
        if self._reasons is None or self._reasons.stored is not stored:
            self._reasons = Reasons(self.layout, stored)
        return self._reasons

    def decode(self, x: Tensor, stored: StoredInputs | None = None) -> pd.DataFrame:
        columns = {n: v for block, part in self.layout for n, v in block.decode(x[:, part]).items()}
        return pd.DataFrame({name: columns[name] for name in self.schema.used})

    def chain_starts(
        self, count: int, generator: Generator, stored: StoredInputs | None, gaussian: GaussianFit
    ) -> Tensor:
        """Rows whose columns are drawn independently."""
        if stored is None:
            parts = [block.draw(count, generator) for block in self.layout.blocks]
            return torch.from_numpy(np.hstack(parts, dtype=np.float32))
        donors = integers(generator, len(stored.points), count, self.space.n_columns)
        x = stored.points.gather(0, donors[:, self.space.columns]) / self.layout.weights
        if stored.rows_each == 1:
            return x
        parts = [block.draw_from(x[:, part].numpy(), generator) for block, part in self.layout]
        return torch.from_numpy(np.hstack(parts))

    def without(self, points: Features, columns: set[str]) -> Features:
        return points * ~np.isin(self.layout.names, list(columns))[self.space.columns]

    def drift_axes(self, points: Features) -> Axes:
        x = points / self.layout.weights.numpy()
        return [block.drift_axes(x[:, part]) for block, part in self.layout]

    def block_views(self, points: Features, axes: Axes) -> list[Features]:
        x = points / self.layout.weights.numpy()
        pairs = zip(self.layout, axes, strict=True)
        return [block.drift_view(x[:, part], own) for (block, part), own in pairs]

    def drift_view(self, points: Features, axes: Axes) -> Features:
        return np.hstack(self.block_views(points, axes))

    @property
    def numbers(self) -> list[int]:
        return self.space.numbers.tolist()

    def corrupted(self, inputs: pd.DataFrame, seed: int) -> tuple[pd.DataFrame, str] | None:
        if len(self.schema.used) == 1:
            return None
        rng = np.random.default_rng(seed)
        shuffled = inputs.copy()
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

    def __init__(
        self, encoder: TableEncoder, given: Any, cells: Cells, lags: Lags | None = None
    ) -> None:
        self.encoder = encoder
        self.layout = encoder.layout
        self.given = given
        self.cells = cells if lags is None else replace(cells, parsed=cells.parsed | {PAST: lags})
        self.lags = lags
        self.faults = {
            row: "; ".join(f"{name} = {quoted(text)} cannot be read" for name, text in found)
            for row, found in cells.unreadable.items()
        }
        if lags is not None:
            self.faults = lags.faults | self.faults

    def with_lags(self, lags: Lags, encoder: TableEncoder | None = None) -> "EncodedTable":
        """The same rows, as seen from other outcomes."""
        return EncodedTable(encoder or self.encoder, self.given, self.cells, lags)

    def take(self, rows: Tensor) -> "EncodedTable":
        return self.encoder.encode(self.encoder.as_rows(self.given).iloc[rows.numpy()])

    @cached_property
    def _baseline(self) -> Tensor | None:
        if self.lags is None or self.encoder.history is None:
            return None
        return torch.from_numpy(self.encoder.history.baseline(self.lags))

    def baseline(self, index: Tensor) -> Tensor | None:
        return None if self._baseline is None else self._baseline[index]

    def doubts(self) -> dict[int, str]:
        if self.lags is None or self.encoder.history is None:
            return {}
        return self.encoder.history.weak_forecasts(self.lags)

    def __len__(self) -> int:
        return len(self.cells.numbers)

    def __getitem__(self, index: Tensor, /) -> Tensor:
        return self.layout.encode(self.cells, index)

    def surprise(self, index: Tensor, x: Tensor) -> Tensor:
        return torch.from_numpy(self.layout.surprise(self.cells, index.numpy()).sum(1))

    def reasons(self, rows: Tensor, stored: StoredInputs | None, findings: Findings) -> list[str]:
        reasons = self.encoder.reasons(stored)
        parts = in_threads(partial(reasons.of, self.cells), rows.split(REASONS_AT_ONCE))
        return [reason for part in parts for reason in part]

    def drift_features(
        self, rows: Tensor, view: Features, axes: Axes, n_old: int
    ) -> list[DriftFeature]:
        no_points = np.zeros((0, *self.encoder.space.shape), np.float32)
        widths = [part.shape[1] for part in self.encoder.block_views(no_points, axes)]
        parts = np.split(view, np.cumsum(widths)[:-1], axis=1)
        features = []
        for block, part in zip(self.layout.blocks, parts, strict=True):
            features += block.drift_features(self.cells, rows.numpy(), part, n_old)
        return features

    def fingerprint(self, index: Tensor) -> bytes:
        plain = self[index][:, ~self.layout.is_embedded].contiguous().numpy().tobytes()
        return plain + b"".join(
            b.fingerprint(self.cells, index.numpy()) for b in self.layout.blocks
        )

    def identify(self, row: int) -> tuple[str, str, None]:
        place = f"row {row}"
        if not isinstance(self.given, pd.DataFrame):
            return place, place, None
        index = self.given.index
        name = f"{index.name or 'row'} {index[row]}"
        # Any other index may be of customers' numbers.
        if index.name == "line":
            place = name
        if (column := self.encoder.label_column) in self.given:
            label = cell_text(self.given[column].iloc[row]).removesuffix(" 00:00:00")
            name = f"{column} {label} ({name})"
        return place, name, None

    def columns(self) -> dict[str, ColumnView]:
        views = [view for block in self.layout.blocks for view in block.views(self.cells)]
        columns = dict(zip(self.layout.names, views, strict=True))
        for row, faults in self.cells.unreadable.items():
            for name, _ in faults:
                columns[name].is_blank[row] = False
        return columns
