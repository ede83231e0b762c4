"""A table file, opened: loaded whole for fitting, or streamed in batches for scoring."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from demur.encoding.images.listing import remember_folder
from demur.encoding.schema import NumberColumn, Schema
from demur.encoding.schema.conventions import Conventions
from demur.encoding.schema.table import resolve_kinds
from demur.encoding.schema.text import match_names, name_key, option_hint
from demur.errors import InputError, warn
from demur.io.tables.delimited import DelimitedSource, guess_encoding, read_sample
from demur.io.tables.excel import ExcelSource
from demur.io.tables.marks import COMMA, POINT
from demur.io.tables.options import ReadOptions
from demur.io.tables.passing import PassThrough
from demur.io.tables.records import JsonSource, ParquetSource
from demur.io.tables.sources import Source
from demur.io.tables.survey import check_cells, survey
from demur.io.tables.unpacking import first_bytes, unpacked

_PARSED_AS = {
    "number": "number",
    "date": "date",
    **dict.fromkeys(("category", "text", "ignore"), "text"),
}


def read_table(
    path: str | os.PathLike[str],
    *,
    separator: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    header_line: int | None = None,
    sheet: str | int | None = None,
    date_order: str | None = None,
    missing: Sequence[str] = (),
    not_missing: Sequence[str] = (),
    last_year: int | None = None,
    columns: Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """Read a CSV, TSV, Excel, Parquet or JSON Lines file, compressed or not; "-" is standard input.

    Whatever is not given is worked out from the file, and what the file leaves open raises an
    `InputError` that names the argument to give. A cell that is not a number, in a column of
    numbers, stays as text. A model fitted on the frame remembers `missing`, `not_missing`,
    `last_year` and the order of its dates.

    Args:
        separator: one character, or "tab".
        encoding: such as "utf-8" or "cp1252".
        decimal: "." or ",".
        thousands: ",", ".", "'", " ", or "" for none.
        header_line: the line with the column names, counting from 1; 0 if there is none.
        sheet: a workbook's sheet, by name or counting from 1.
        date_order: "day-first", "month-first" or "year-first".
        missing: more spellings of a missing value, such as ["-999"].
        not_missing: labels that would pass for a missing value, such as ["NA"].
        last_year: the latest year that two digits stand for.
        columns: "number", "date", "category" or "text" for columns whose kind should not be
            guessed.
    """
    options = ReadOptions(
        separator,
        encoding,
        decimal,
        thousands,
        header_line,
        sheet,
        date_order,
        missing,
        not_missing,
        last_year,
    )
    with open_table(path, options, kinds=columns) as table:
        return remember_folder(table.load().reset_index(drop=True), path)


@contextmanager
def open_table(
    path: str | os.PathLike[str],
    options: ReadOptions | None = None,
    *,
    kinds: Mapping[str, str] | None = None,
    schema: Schema | None = None,
    target: str | None = None,
    needs_target: bool = True,
    also: Collection[str] = (),
) -> Iterator["TableFile"]:
    """Open and check a file. With a `schema`, only its columns, `target` and any of `also` are
    read."""
    options = options or ReadOptions()
    if schema is not None:
        options = replace(
            options,
            missing=(*schema.missing, *options.missing),
            not_missing=(*schema.not_missing, *options.not_missing),
        )
    label = "Standard input" if os.fspath(path) == "-" else os.fspath(path)
    expected = [*(schema.used if schema else ()), *(kinds or ()), *([target] if target else [])]
    expected = [str(name) for name in expected]
    with ExitStack() as stack:
        try:
            plain = stack.enter_context(unpacked(os.fspath(path)))
            source = _open_source(plain, options, expected)
            if target and not needs_target and name_key(target) not in map(name_key, source.names):
                kinds, target = {k: v for k, v in (kinds or {}).items() if k != target}, None
            table = TableFile(source, options, kinds, schema, target, also)
        except InputError as error:
            raise InputError(f"{label}: {error}") from error.__cause__
        for message in source.warnings.values():
            warn(f"{label}: {message}")
        yield table


class TableFile:
    """A file whose layout and number format are settled."""

    def __init__(
        self,
        source: Source,
        options: ReadOptions,
        kinds: Mapping[str, str] | None,
        schema: Schema | None,
        target: str | None,
        also: Collection[str],
    ) -> None:
        self._source, self._options = source, options
        named = [bool(name) for name in source.names]
        names = source.names = _fill_names(source.names)
        position = {name: index for index, name in enumerate(names)}
        given = {position[n]: _PARSED_AS[k] for n, k in resolve_kinds(kinds, tuple(names)).items()}
        needed: dict[str, int] = {}
        learnt: dict[int, NumberColumn] = {}
        self.target, at = None, None
        if target is not None:
            at = match_names([target], names, known=schema.names if schema else ())[0]
            self.target = target if schema else names[at]
            needed[self.target] = at
        if schema is not None:
            offered = [n for i, n in enumerate(names) if i != at and n not in source.index_names]
            found = (position[offered[index]] for index in schema.locate(offered))
            needed = dict(zip(schema.used, found, strict=True)) | needed
            keys = {name_key(name): position[name] for name in offered}
            needed |= {
                n: keys[name_key(n)] for n in also if n not in needed and name_key(n) in keys
            }
            given |= {needed[column.name]: "text" for column in schema.categorical}
            given |= {needed[name]: "text" for name, kind in schema.others if kind == "text"}
            for column in schema.numeric:
                given[needed[column.name]] = "date" if column.is_date else "number"
                learnt[needed[column.name]] = column
        if schema is None:
            given |= {position[name]: "text" for name in source.index_names}
        used = set(needed.values()) if schema else None
        self.n_rows, self._formats = survey(source, options, given, learnt, used, at)
        self._numbers = {i: self._formats[i].numbers for i, c in learnt.items() if not c.is_date}
        # A separator at the end of each line makes a column with neither name nor cells.
        self._shown = {n: i for n, i in position.items() if named[i] or self._formats[i].has_cells}
        columns = {n: i for n, i in self._shown.items() if n not in source.index_names}
        self._needed = needed if schema else columns
        for index in self._needed.values():
            if (refusal := self._formats[index].refusal) is not None:
                raise refusal
        marks = {self._formats[index].numbers.decimal for index in self._needed.values()}
        self._decimal = COMMA if COMMA in marks else POINT

    @property
    def names(self) -> list[str]:
        """The file's columns."""
        return list(self._shown)

    @property
    def understood(self) -> list[tuple[str, str, str]]:
        """Each guess about the file as (what, the guess, the option that overrides it)."""
        guesses = list(self._source.understood)
        formats = [self._formats[index] for index in self._needed.values()]
        if self._decimal == COMMA:
            guesses.append(("decimal mark", "comma", "--decimal"))
        elif self._source.only_text and any(form.kind == "number" for form in formats):
            guesses.append(("decimal mark", "point", "--decimal"))
        if orders := sorted({form.date_order for form in formats if form.date_order}):
            guesses.append(("dates", " and ".join(orders), "--date-order"))
        return guesses

    def load(self) -> pd.DataFrame:
        """All values. The index holds each row's line in the file, where there are lines."""
        check_cells(self.n_rows, len(self._needed))
        columns = {name: _Column(self.n_rows) for name in self._needed}
        lines = [np.zeros(0, dtype=np.int64)]
        for batch in self._source.batches():
            lines.append(batch.lines)
            for name, index in self._needed.items():
                columns[name].append(self._formats[index].parse(batch.columns[index]))
        frame = pd.DataFrame(
            {name: columns.pop(name).finish() for name in self._needed}, copy=False
        )
        if self._source.has_lines:
            frame.index = pd.Index(np.concatenate(lines), name="line")
        options = self._options
        orders = {
            n: order for n, i in self._needed.items() if (order := self._formats[i].date_order)
        }
        missing, not_missing = tuple(options.missing), tuple(options.not_missing)
        Conventions(missing, not_missing, options.last_year, orders).attach(frame)
        return frame

    def stream(self, typed: bool = False) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        """Batches of (every column as it was written, the needed columns' values).

        With `typed`, columns of numbers become numbers, as formats other than CSV should have them.
        """
        passing = PassThrough(self._source, self._numbers, self._shown, self._decimal, typed)
        for batch in self._source.batches():
            values = {
                name: self._formats[i].parse(batch.columns[i]) for name, i in self._needed.items()
            }
            frame = pd.DataFrame({n: _series(v) for n, v in values.items()}, copy=False)
            if self._source.has_lines:
                frame.index = pd.Index(batch.lines, name="line")
            yield passing.frame(batch), frame


class _Column:
    """Gathers a column's batches. Floats go straight to their place, so they are held only once."""

    def __init__(self, n_rows: int) -> None:
        self._n_rows, self._filled = n_rows, 0
        self._floats = np.empty(0)
        self._parts: list[pd.Series] = []

    def append(self, values: np.ndarray | pd.Series) -> None:
        if isinstance(values, np.ndarray) and values.dtype == np.float64 and not self._parts:
            if not self._filled:
                self._floats = np.empty(self._n_rows)
            self._floats[self._filled : self._filled + len(values)] = values
            self._filled += len(values)
        else:
            self._parts.append(_series(values))

    def finish(self) -> pd.Series:
        floats = self._floats[: self._filled]
        if not self._parts:
            whole = bool(np.all((np.abs(floats) < 2**53) & (floats == np.round(floats))))
            return pd.Series(
                floats.astype(np.int64) if whole and len(floats) else floats, copy=False
            )
        parts = [pd.Series(floats), *self._parts] if self._filled else self._parts
        if all(isinstance(part.dtype, pd.CategoricalDtype) for part in parts):
            return pd.Series(pd.api.types.union_categoricals(parts, ignore_order=True))
        if any(part.dtype == object for part in parts):
            parts = [part.astype(object) for part in parts]
        return pd.concat(parts, ignore_index=True).infer_objects()


def _series(values: Any) -> pd.Series:
    return pd.Series(values, dtype=values.dtype, copy=False)


def _fill_names(names: list[str]) -> list[str]:
    """Give blank names pandas's spelling, so that its frames fit the same model."""
    taken, filled = set(names), []
    for index, name in enumerate(names):
        if not name:
            name = f"Unnamed: {index}"
            while name in taken:
                name += "_"
        filled.append(name)
    return filled


def _open_source(path: Path, options: ReadOptions, expected: Collection[str]) -> Source:
    """Tell the format by the file's content, as extensions lie and standard input has none."""
    if path.is_dir():
        return ParquetSource(path)
    magic = first_bytes(path, 8)
    if magic.startswith(b"PAR1") and not magic[4:].decode("latin-1").isprintable():
        return ParquetSource(path)
    if magic.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return ExcelSource(path, options, expected)
    encoding = options.encoding or guess_encoding(path)
    sample = read_sample(path, encoding)
    if re.match(r"\s*<(\?xml|!doctype|html|table)", sample, re.I):
        raise InputError("This is a web page or XML, not a table. Save the table as CSV or Excel.")
    if re.search(r"^@relation\s[^@]*+@attribute\s", sample, re.I | re.M):
        raise InputError("This is an ARFF file, which demur does not read. Save it as CSV.")
    if re.match(r'(\s*+(//|#)[^\n]*+\n)++\s*\{\s*"', sample[:20_000]):
        raise InputError("This is JSON Lines below a comment. Remove the lines above the first {.")
    source: Source
    if options.separator is None and (start := re.match(r'\s*(\[)?\s*\{\s*["}]', sample)):
        source = JsonSource(path, encoding, is_array=bool(start[1]))
    else:
        source = DelimitedSource(path, encoding, sample, options, expected)
    source.understood.insert(0, ("encoding", encoding, "--encoding"))
    if not options.encoding and not encoding.startswith("utf"):
        source.warnings["encoding"] = (
            f"The file is not UTF-8, and {encoding} is only a guess. If letters come out wrong, "
            f"name the encoding, as in {option_hint('encoding', 'cp1252')}."
        )
    return source
