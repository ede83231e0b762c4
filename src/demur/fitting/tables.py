"""Tables as a kind of input."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd
from torch import Tensor

from demur.columns.categories import count_labels
from demur.columns.learning import TypedTable, learn_schema
from demur.columns.schema import Schema
from demur.data import patterns
from demur.data.counters import counters
from demur.data.dataset import Dataset
from demur.data.inputs import TableInputs
from demur.data.split import Shares
from demur.encoding.scaling import Floats
from demur.encoding.space import Rows
from demur.encoding.table.categories import USUAL_SLOTS, CategoryBlock
from demur.encoding.table.encoder import EncodedTable, TableEncoder
from demur.encoding.table.numbers import NumberBlock
from demur.encoding.table.series import SeriesBlock
from demur.encoding.table.space import TableSpace
from demur.encoding.table.text import MAX_FITTED_ROWS, TextBlock
from demur.ensemble.cnn import ImageNetwork
from demur.ensemble.pretrained import Pretrained
from demur.errors import InputError
from demur.fitting.kind import InputKind
from demur.fitting.linear_targets import class_targets, linear_targets
from demur.fitting.options import Options
from demur.fitting.table_defaults import plain_network, plain_plan, table_plan
from demur.fitting.text import (
    advise_on_text,
    beside_text,
    network_beside_text,
    text_plan,
    text_setup,
    text_space,
)
from demur.method.plan import Plan
from demur.microaggregation import MIN_ROWS
from demur.notices import log, warn
from demur.tasks.target import Target, labels_of
from demur.wording import aligned, listed, override, quoted

LISTED_COLUMNS = 60
NOTABLE_LUMP = 0.1
MAX_MEANS = 8


class TableKind(InputKind):
    held_out_shares = Shares(0.15, 0.1, 0.2, large_validation=0.03)

    def encode(
        self, data: Dataset, known: Dataset, classes: Tensor | None, options: Options
    ) -> EncodedTable:
        if isinstance(options.network, ImageNetwork):
            raise InputError(f"The {options.network.name} network takes images, not a table.")
        inputs = cast(TableInputs, data.inputs)
        unused = _not_inputs(data, inputs, options.is_older_run)
        unused |= _nearly_empty(inputs.table, known, unused, options.min_rows)
        schema = learn_schema(inputs.table, known.rows, unused, options.min_rows, bool(data.series))
        if options.target.is_guarded:
            exact = (replace(c, is_exact=c.values == "text") for c in schema.categorical)
            schema = replace(schema, categorical=tuple(exact))
        setups: dict[str, Any] = {NumberBlock.kind: options.min_rows}
        if data.series is not None:
            setups[SeriesBlock.kind] = data.series.history.trimmed()
        if TextBlock.kind in dict(schema.others).values():
            setups[TextBlock.kind] = text_setup(options, schema, inputs.table.frame, known, classes)
        elif isinstance(options.network, Pretrained):
            raise InputError(
                "The pretrained network takes images, or a table with text. Name a column of text "
                'with --text COL (in Python: columns={"COL": "text"}).'
            )
        if _may_need_means(schema, known, options):
            setups[CategoryBlock.kind] = _targets_for_means(known, known, classes is not None)
        time = [name for name in schema.dates if name == data.structure.column]
        dates = patterns.cyclic_dates(inputs.table.used_kinds(unused), [*inputs.columns, *time])
        cells = schema.read(inputs.table.frame)
        encoder = TableEncoder.fit(schema, cells, known.rows, time + dates, setups)

        log(_describe(encoder))
        for block in encoder.layout.blocks:
            if isinstance(block, TextBlock):
                advise_on_text(block, cells)
            if isinstance(block, CategoryBlock):
                _advise_on_categories(block, block.lumped_shares(cells, known.rows))
        _advise_on_dates(data, dates)
        return EncodedTable(encoder, inputs.given, cells)

    def for_training(
        self, encoded: EncodedTable, rows: Dataset, known: Dataset, target: Target | None
    ) -> EncodedTable:
        blocks = (own for own in encoded.layout.blocks if isinstance(own, CategoryBlock))
        if (block := next(blocks, None)) is None or not block.means:
            return encoded
        targets = _targets_for_means(rows, known, labels_of(target) is not None)
        units = next(own for own in (rows.groups, rows.copies, rows.rows) if own is not None)
        cells = block.for_training(encoded.cells, rows.rows, targets, units)
        return EncodedTable(encoded.encoder, encoded.given, cells)

    def training_space(
        self, encoded: EncodedTable, known: Dataset, target: Target | None
    ) -> TableSpace:
        space = encoded.encoder.space
        if (block := encoded.encoder.text_block) is None:
            return space
        some = known.head(MAX_FITTED_ROWS)
        x = encoded[some.index]
        noisy = [
            (start, text_space(x[:, start : start + own.shape[0]], some, target, block))
            for start, own in encoded.layout.embeddings
        ]
        return TableSpace(space.low, space.high, space.columns, space.numbers, noisy)

    def plan(self, encoder: TableEncoder, x: Rows, target: Target | None, options: Options) -> Plan:
        space = encoder.space
        if encoder.layout.is_embedded.all():
            return text_plan(options, cast(TextBlock, encoder.text_block), len(x))
        plain = plain_network(len(x), space.n_numbers)
        if encoder.layout.is_embedded.any():
            network = network_beside_text(options.network) or beside_text(plain, x, space.n_numbers)
            return plain_plan(network, space, x)
        if options.network is None and target is not None:
            return table_plan(space, x)
        return plain_plan(options.network or plain, space, x)


def _may_need_means(schema: Schema, known: Dataset, options: Options) -> bool:
    """A `Guard` predicts nothing itself, and a series has its own level."""
    is_learnt = known.targets is not None and known.series is None and not options.target.is_guarded
    has_many = any(len(column.categories) > USUAL_SLOTS for column in schema.categorical)
    return is_learnt and has_many and not options.is_older_run


def _targets_for_means(rows: Dataset, known: Dataset, are_classes: bool) -> Floats:
    """Of any `rows`, with the same meaning in each column as for those that the encoder knew."""
    if are_classes:
        labels = pd.Index(pd.unique(known.targets))
        targets = class_targets(labels.get_indexer(rows.targets), len(labels))
    else:
        targets = linear_targets(rows, None)
    if targets.shape[1] <= MAX_MEANS:
        return targets
    return targets @ np.random.default_rng(0).normal(size=(targets.shape[1], MAX_MEANS))


def _describe(encoder: TableEncoder) -> str:
    rows = encoder.describe()
    shown = [row for i, row in enumerate(rows) if i < LISTED_COLUMNS or row[1] != "number"]
    table = aligned(((a, b, re.sub(r" \(in Python: .*\)$", "", c)) for a, b, c in shown), "  ")
    if len(shown) < len(rows):
        table += f"\n  and {len(rows) - len(shown):,} more columns of numbers"
    return f"Columns (change with --number, --category, --date, --text or --ignore COL):\n{table}"


def _not_inputs(data: Dataset, inputs: TableInputs, is_older_run: bool) -> dict[str, str]:
    """Those that the data set leaves out, and whatever only tells the time, each with why."""
    structure = data.structure
    unused = dict(data.left_out)
    if data.times is not None:
        clocks = patterns.clocks(inputs.table.frame, data.rows, data.times)
        if not is_older_run:
            clocks += [n for n in counters(inputs.table, data.rows, data.times) if n not in clocks]
        clocks = [
            name for name in clocks if name not in (*inputs.columns, *unused, structure.column)
        ]
        if clocks:
            warn(
                f"Left out {listed(clocks)}: what only rises or falls with time would make "
                f"every later row look strange. Keep one with {override(clocks[0], 'number')}."
            )
        unused |= dict.fromkeys(clocks, "it only rises or falls with time")
    return {n: why for n, why in unused.items() if n not in inputs.columns}


def _nearly_empty(
    table: TypedTable, known: Dataset, unused: Collection[str], min_rows: int
) -> dict[str, str]:
    """Columns of numbers, dates or text whose mean would tell their few values."""
    names = []
    for name, kind in table.used_kinds(unused).items():
        column = table.columns[name]
        if kind in ("number", "date"):
            count = int(np.isfinite(column.read()[0][known.rows]).sum())
        else:
            count = count_labels(column.cells.iloc[known.rows]).total()
        if kind != "category" and 0 < count < min_rows:
            names.append(name)
    why = f"it has a value in fewer than {min_rows} training rows"
    if names:
        warn(f"Left out {listed(names, 50)} ({why}). Confirm it with --ignore.")
    return dict.fromkeys(names, why)


def _advise_on_dates(data: Dataset, dates: list[str]) -> None:
    if not dates:
        return
    name = quoted(dates[0])
    message = (
        f"Of the dates in {listed(dates)} only the cycles are used, such as the weekday. "
        f"To use how late one is, use {override(dates[0], 'date')}."
    )
    if not data.structure.kind:
        message += f" To calibrate on the latest rows, use --time {name} (in Python: time={name})."
    warn(message)


def _advise_on_categories(block: CategoryBlock, lumped_shares: Iterable[float]) -> None:
    for column, count, share in zip(block.columns, block.n_told_apart, lumped_shares, strict=True):
        if share >= NOTABLE_LUMP:
            is_listed = count < len(column.categories)
            which = "most frequent" if is_listed else f"that at least {MIN_ROWS} training rows have"
            warn(
                f"Of the categories of {quoted(column.name)}, only the {count:,} "
                f"{which} are told apart. {share:.0%} of the rows have another, and are treated "
                "alike. If the column matters, group its categories, or add columns that describe "
                "them. --max-stored-rows keeps rare ones too, but puts your rows in the model file."
            )
