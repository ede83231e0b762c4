"""A table file for a fitted model, read in batches.

The model says what kind each column is. The file says how it is written, which may differ from the
training file, so it is surveyed to its end before any value is given.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
import pandas as pd

from demur.columns.guess import guess_kind, holds_codes
from demur.columns.names import KINDS, match_names
from demur.columns.notation import Notation, blank_out
from demur.columns.numbers import NumberColumn
from demur.columns.reading import hand_on
from demur.columns.schema import Schema
from demur.columns.survey import Survey
from demur.columns.text import holds_binary
from demur.data.passing import PassThrough
from demur.data.tables import about_file, as_labels, check_cells, joined
from demur.errors import InputError
from demur.io.tables.opening import open_source
from demur.io.tables.options import ReadOptions
from demur.io.tables.sources import CellBatch, Source, as_series, is_blank
from demur.io.tables.unpacking import unpacked


@contextmanager
def open_table(
    path: str | os.PathLike[str],
    schema: Schema | None,
    options: ReadOptions | None = None,
    extra: Mapping[str, str | None] | None = None,
    targets: Sequence[str] = (),
) -> Iterator["TableFile"]:
    """`extra` are more columns to read if the file has them, with their kinds if those are known.

    The `targets` must be among them, and in the file. Without a `schema`, all columns are read.
    """
    options = options or ReadOptions()
    extra = extra or {}
    with ExitStack() as stack:
        with about_file(path):
            plain = stack.enter_context(unpacked(os.fspath(path)))
            source = open_source(plain, options, [*(schema.used if schema else ()), *extra])
            match_names(targets, source.names, known=schema.names if schema else ())
            table = TableFile(source, options.notation(source.separator), schema, extra)
        yield table


class TableFile:
    def __init__(
        self,
        source: Source,
        notation: Notation,
        schema: Schema | None,
        extra: Mapping[str, str | None],
    ) -> None:
        self._source = source
        self._notation = notation
        self._positions = _positions(source, schema, extra)
        kinds = dict(extra)
        learnt = {}
        if schema is not None:
            self._notation = notation.with_words(schema.missing, schema.not_missing)
            learnt = {column.name: column for column in schema.numeric}
            kinds |= {name: kind for name, kind, _ in schema.describe() if kind in KINDS}
        # The model knows whether NA is one of its labels.
        self._labels = {name for name, kind in kinds.items() if kind == "category"}
        self.n_rows = 0
        self._empty = set(source.unnamed)
        survey = Survey(self._notation)
        for batch in source.batches():
            self.n_rows += len(batch.lines)
            self._empty = {i for i in self._empty if is_blank(batch.columns[i])}
            for name, cells in self._cells(batch):
                kinds[name] = kind = kinds.get(name) or _kind_of(name, cells, self._notation)
                survey.add(name, kind, cells)
        self._parsers = survey.parsers(learnt)
        # A formula among numbers or dates is unreadable, and flags its row.
        source.check_needed([i for name, i in self._positions.items() if name not in learnt])

    def _cells(self, batch: CellBatch) -> Iterator[tuple[str, pd.Series]]:
        for name, position in self._positions.items():
            yield name, blank_out(as_series(batch.columns[position]), self._notation.missing)

    def _values(self, batch: CellBatch) -> pd.DataFrame:
        values = {}
        for name, cells in self._cells(batch):
            if name in self._labels:
                values[name] = as_labels(cells, self._notation.with_words((), ["NA"]))
            elif (parser := self._parsers.get(name)) is None:
                values[name] = as_labels(cells, self._notation)
            else:
                plain = parser.plain_cells(cells, strict=bool(self._notation.decimal))
                values[name] = blank_out(plain, self._notation.missing, parser.unit)
        frame = pd.DataFrame(values, copy=False)
        if self._source.has_lines:
            frame.index = pd.Index(batch.lines, name="line")
        return frame

    def load(self, rows: np.ndarray | None = None) -> pd.DataFrame:
        """The needed columns, of all rows or of some. The index holds their lines in the file."""
        check_cells(self.n_rows if rows is None else len(rows), len(self._positions))
        parts = []
        start = 0
        for batch in self._source.batches():
            values = self._values(batch)
            positions = np.arange(start, start + len(values))
            parts.append(values if rows is None else values[np.isin(positions, rows)])
            start += len(values)
        columns = {n: joined([part[n] for part in parts]).infer_objects() for n in self._positions}
        frame = pd.DataFrame(columns, copy=False)
        if parts and self._source.has_lines:
            frame.index = parts[0].index.append([part.index for part in parts[1:]])
        return hand_on(frame, self._notation, [])

    def stream(self, typed: bool = False) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        """Batches of (every column as it was written, the needed columns' values).

        With `typed`, columns of numbers become numbers, as formats other than CSV should have them.
        """
        numbers = {
            self._positions[name]: parser
            for name, parser in self._parsers.items()
            if isinstance(parser, NumberColumn)
        }
        shown = {name: i for i, name in enumerate(self._source.names) if i not in self._empty}
        passing = PassThrough(self._source, numbers, shown, typed)
        for batch in self._source.batches():
            yield passing.frame(batch), self._values(batch)


def _positions(source: Source, schema: Schema | None, extra: Iterable[str]) -> dict[str, int]:
    """Where each needed column is in the file, by the model's name for it."""
    position = {name: index for index, name in enumerate(source.names)}
    offered = [name for name in source.names if name not in source.index_names]
    known = schema.names if schema else ()
    found = {}
    for name in extra:
        with suppress(InputError):
            found[name] = offered[match_names([name], offered, known=known)[0]]
    if schema is None:
        found |= {name: name for name in offered if name not in found.values()}
    else:
        # Matched by position, a model's columns must not take the target for one of them.
        foreign = {found[name] for name in found if name not in known}
        offered = [name for name in offered if name not in foreign]
        own = (offered[index] for index in schema.locate(offered))
        found = dict(zip(schema.used, own, strict=True)) | found
    return {name: position[spelled] for name, spelled in found.items()}


def _kind_of(name: str, cells: pd.Series, notation: Notation) -> str:
    """Of a column that the model does not know, by its first batch."""
    if holds_binary(cells):
        return "category"
    kind = guess_kind(name, cells, notation.date_order).kind
    return "category" if kind == "number" and holds_codes(list(map(str, cells))) else kind
