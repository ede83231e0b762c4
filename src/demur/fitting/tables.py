"""Tables as a kind of input, and the defaults for them."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Tensor

from demur.encoding.schema import Schema, as_frame
from demur.encoding.schema.frames import is_unnamed
from demur.encoding.schema.table import resolve_kinds
from demur.encoding.schema.text import listed, match_names, override, quoted
from demur.encoding.space import Rows
from demur.encoding.table.calendar import CalendarBlock
from demur.encoding.table.categories import CategoryBlock
from demur.encoding.table.encoder import BLOCKS, EncodedTable, TableEncoder
from demur.encoding.table.text import TextBlock, as_text_column
from demur.ensemble import Pretrained
from demur.ensemble.cnn import ImageNetwork
from demur.errors import InputError
from demur.fitting import patterns
from demur.fitting.editions import first_kinds
from demur.fitting.kind import Context, InputKind
from demur.fitting.options import Options
from demur.fitting.split import Shares
from demur.fitting.table_defaults import plain_network, plain_plan, table_plan
from demur.fitting.text import (
    advise_on_text,
    beside_text,
    text_plan,
    text_setup,
    with_table_network,
)
from demur.method import Plan
from demur.notes import Notes, aligned

LISTED_COLUMNS = 60
NOTABLE_LUMP = 0.1


def _describe(encoder: TableEncoder) -> str:
    rows = encoder.describe()
    shown = [row for i, row in enumerate(rows) if i < LISTED_COLUMNS or row[1] != "number"]
    table = aligned(((a, b, re.sub(r" \(in Python: .*\)$", "", c)) for a, b, c in shown), "  ")
    if len(shown) < len(rows):
        table += f"\n  and {len(rows) - len(shown):,} more columns of numbers"
    return f"Columns (change with --number, --category, --date, --text or --ignore COL):\n{table}"


def _askable_kinds() -> set[str]:
    return BLOCKS.keys() - {CalendarBlock.kind}


class TableKind(InputKind):
    held_out_shares = Shares(0.15, 0.1, 0.2)

    @staticmethod
    def read(X: Any, options: Options, notes: Notes) -> pd.DataFrame:
        name = getattr(X, "name", None)
        return as_frame(as_text_column(X, name if isinstance(name, str) and name else "text"))

    @property
    def columns(self) -> Mapping[str, str] | None:
        if as_text_column(self.given, "") is not self.given:
            # Flat texts are text, however often they repeat.
            return self.options.columns or {self.inputs.columns[0]: TextBlock.kind}
        return self.options.columns

    def fingerprints(self) -> NDArray[np.uint64] | None:
        frame = self.inputs
        if self.options.drop_duplicates:
            # An ID would set every row apart.
            frame = frame[list(self._schema_of_all_rows().used)]
        try:
            return pd.util.hash_pandas_object(frame, index=False).to_numpy()
        except (TypeError, UnicodeError):
            return None  # A cell is a list or the like, which reading the column will name.

    def append(self, more: Any, unneeded: Collection[str]) -> None:
        own, more = self.inputs, as_frame(as_text_column(more, self.inputs.columns[0]))
        if is_unnamed(more) and more.shape[1] == own.shape[1]:
            more = more.set_axis(own.columns, axis=1)
        asked = resolve_kinds(self.columns, tuple(own), _askable_kinds())
        names = [name for name in own if name not in unneeded and asked.get(name) != "ignore"]
        more = more.iloc[:, match_names(names, list(more.columns))].set_axis(names, axis=1)
        self.inputs = pd.concat([own, more], ignore_index=True)
        self.inputs.attrs = own.attrs

    def check_like(self, others: Iterable[Any]) -> None:
        for other in others:
            self._schema_of_all_rows().read(other)

    def _schema_of_all_rows(self) -> Schema:
        return self._schema(np.arange(len(self.inputs)), self.columns)

    def encode(
        self, context: Context, training: NDArray[np.int64], strata: Tensor | None
    ) -> EncodedTable:
        options = self.options
        if isinstance(options.network, ImageNetwork):
            raise InputError(f"The {options.network.name} network takes images, not a table.")
        asked = resolve_kinds(self.columns, tuple(self.inputs), _askable_kinds())
        unused = {
            name: why for name, why in self._no_inputs(context, asked).items() if name not in asked
        }
        kinds = dict.fromkeys(unused, "ignore") | asked
        if options.edition == 1:
            kinds = first_kinds(self.inputs, self._schema(training, kinds)) | asked
        schema = self._schema(training, kinds)
        schema = replace(
            schema, left_out=tuple((n, unused.get(n, why)) for n, why in schema.left_out)
        )
        time = [c.name for c in schema.numeric if c.is_date and c.name == context.structure.column]
        dates = [name for name in patterns.cyclic_dates(schema, kinds) if name not in time]
        setups: dict[str, Any] = {CategoryBlock.kind: 0} if options.edition == 1 else {}
        if TextBlock.kind in dict(schema.others).values():
            setups[TextBlock.kind] = text_setup(options, strata, context.has_targets, self.notes)
        elif isinstance(options.network, Pretrained):
            raise InputError(
                "The pretrained network takes images, or a table with text. Name a column of text "
                'with --text COL (in Python: columns={"COL": "text"}).'
            )
        encoded = TableEncoder.fit(schema, self.inputs, training, time + dates, setups)
        encoded.given = self.given
        if encoded.encoder.apart is not None:
            self.options = with_table_network(options)
        for block in encoded.layout.blocks:
            if isinstance(block, TextBlock):
                advise_on_text(block, encoded.cells, self.notes)
            if isinstance(block, CategoryBlock):
                self._advise_on_categories(block, block.lumped_shares(encoded.cells, training))
        self.notes.log(_describe(encoded.encoder))
        for notice in schema.notices:
            self.notes.warn(notice)
        self._advise(context, schema, dates)
        return encoded

    def _schema(self, rows: NDArray[np.int64], kinds: Mapping[str, str] | None) -> Schema:
        return Schema.infer(self.inputs, rows, kinds, self.options.date_order, _askable_kinds())

    def _no_inputs(self, context: Context, asked: Mapping[str, str]) -> dict[str, str]:
        """Weights, groups and whatever only tells the time, and why each is left out."""
        structure, sample = context.structure, context.sample
        unused = {context.weight_column: "it holds the weights"}
        if not structure.holds_dates:
            unused[structure.column] = f"it holds the {structure.kind}"
        if structure.kind == "time" and sample.units is not None:
            clocks = patterns.clocks(self.inputs, sample.rows, sample.units)
            if clocks := [
                name for name in clocks if name not in (*asked, *unused, structure.column)
            ]:
                self.notes.warn(
                    f"Left out {listed(clocks)}: what only rises or falls with time would make "
                    f"every later row look strange. Keep one with {override(clocks[0], 'number')}."
                )
            unused |= dict.fromkeys(clocks, "it only rises or falls with time")
        return {name: why for name, why in unused.items() if name is not None}

    def _advise(self, context: Context, schema: Schema, dates: list[str]) -> None:
        """Say where a random split would flatter the model, and where a date's trend is lost."""
        sample, is_random = context.sample, not context.structure.kind
        if dates:
            later = (
                f" If new rows will come later than these, use --time {quoted(dates[0])} (in "
                f"Python: fit(X, y, time={quoted(dates[0])})), or the promises may not hold."
            )
            self.notes.warn(
                f"Of the dates in {listed(dates)} only the cycles are used, such as the weekday. "
                "To use how late one is, use "
                f"{override(dates[0], 'date')}.{later if is_random else ''}"
            )
        if not is_random:
            return
        if group := patterns.group_column(self.inputs, schema, sample.rows, sample.y):
            self.notes.warn(
                f"The rows look grouped by {quoted(group)}. If new rows will come from other "
                f"groups, use --group {quoted(group)} (in Python: fit(X, y, "
                f"groups={quoted(group)})), or the promises will not hold."
            )
        elif not dates and patterns.neighbours_are_alike(sample.y):
            self.notes.add(
                "Neighbouring rows have similar targets, as in data in time order or in groups. If "
                "new rows will be later, or from other groups, use --time or --group (in Python: "
                "fit(X, y, time=...) or groups=...), or the promises will not hold."
            )

    def _advise_on_categories(self, block: CategoryBlock, lumped_shares: Iterable[float]) -> None:
        for column, coding, share in zip(block.columns, block.codings, lumped_shares, strict=True):
            if share >= NOTABLE_LUMP:
                self.notes.warn(
                    f"Of the {len(column.categories):,} categories of {quoted(column.name)}, only "
                    f"the {coding.own_slots:,} most frequent are told apart. {share:.0%} of the "
                    "rows have another, and are treated alike. If the column matters, group its "
                    "categories, or add columns that describe them."
                )

    def plan(self, encoder: TableEncoder, x: Rows, has_targets: bool) -> Plan:
        if encoder.layout.is_embedded.all():
            return text_plan(self.options, len(x))
        network, space = self.options.network, encoder.space
        if network is None and has_targets and not encoder.layout.is_embedded.any():
            return table_plan(space, x)
        own = plain_network(len(x), space.n_numbers)
        if encoder.layout.is_embedded.any():
            own = beside_text(own, x, space.n_numbers)
        return plain_plan(network or own, space, x)
