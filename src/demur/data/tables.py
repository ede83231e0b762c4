"""A whole table file as a frame of typed columns."""

import os
import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pandas as pd

from demur.columns.amounts import looks_numeric
from demur.columns.dates import DateColumn
from demur.columns.guess import guess_kind
from demur.columns.marks import COMMA
from demur.columns.names import find_name, resolve_kinds
from demur.columns.notation import Notation
from demur.columns.numbers import NumberColumn
from demur.columns.reading import hand_on
from demur.columns.survey import Parser
from demur.columns.text import MISSING_TEXT, are_codes_beside_na, distinct
from demur.columns.typed import TypedColumn, type_columns
from demur.encoding.images.listing import remember_folder
from demur.errors import InputError
from demur.io.tables.opening import open_source
from demur.io.tables.options import ReadOptions
from demur.io.tables.records import ParquetSource
from demur.io.tables.sources import Source, as_series, is_blank
from demur.io.tables.unpacking import unpacked
from demur.limits import MAX_TABLE_CELLS
from demur.notices import silenced, warn
from demur.wording import option_hint, quoted

_TRUTHS = ("true", "false", "yes", "no")


def read_table(
    path: str | os.PathLike[str],
    *,
    separator: str | None = None,
    quote: str | None = None,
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
        quote: the mark around cells: "double", "single", or "none" if quotes are only text.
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

    Examples:
        >>> from pathlib import Path
        >>> import demur
        >>> _ = Path("prices.csv").write_text("town;price\\nBonn;1.234,50\\nKiel;-999\\n")
        >>> demur.read_table("prices.csv", missing=["-999"]).to_dict("list")
        {'town': ['Bonn', 'Kiel'], 'price': [1234.5, nan]}
    """
    options = ReadOptions(
        separator=separator,
        quote=quote,
        encoding=encoding,
        decimal=decimal,
        thousands=thousands,
        header_line=header_line,
        sheet=sheet,
        date_order=date_order,
        missing=missing,
        not_missing=not_missing,
        last_year=last_year,
    )
    return load_table(path, options, columns).frame.reset_index(drop=True)


class LoadedTable(NamedTuple):
    frame: pd.DataFrame
    """Its index holds each row's line in the file, where there are lines."""
    targets: list[str]
    """As the file spells them."""
    understood: list[tuple[str, str, str]]
    """Each guess about the file: (what, the guess, the option that overrides it)."""


def load_table(
    path: str | os.PathLike[str],
    options: ReadOptions,
    kinds: Mapping[str, str] | None = None,
    targets: Sequence[str] = (),
) -> LoadedTable:
    expected = [str(name) for name in (*(kinds or ()), *targets)]
    with about_file(path), unpacked(os.fspath(path)) as plain:
        source = open_source(plain, options, expected)
        notation = options.notation(source.separator)
        asked = resolve_kinds(kinds, source.names)
        targets = list(dict.fromkeys(find_name(name, source.names) for name in targets))
        source.check_needed([i for i, n in enumerate(source.names) if asked.get(n) != "ignore"])
        cells = _PackedColumns(source)
        values = {}
        parsers = []
        for name, column in type_columns(cells, asked, notation):
            own = notation
            if column.parser is not None:
                parsers.append(column.parser)
            elif column.guess.kind == "category":
                others = (cells[other] for other in cells if other != name)
                own = _for_labels(name, column.cells, notation, name in targets, others)
            values[name] = _for_a_frame(column, own, is_text=cells.is_text)
    frame = pd.DataFrame(values, copy=False)
    if source.has_lines:
        frame.index = pd.Index(cells.lines, name="line")
    frame = remember_folder(hand_on(frame, notation, parsers), path)
    return LoadedTable(frame, targets, source.understood + _understood(parsers, source))


@contextmanager
def about_file(path: str | os.PathLike[str]) -> Iterator[None]:
    """Name the file in the block's errors and warnings."""
    label = "Standard input" if os.fspath(path) == "-" else os.fspath(path)
    try:
        with silenced() as notices:
            yield
    except InputError as error:
        raise InputError(f"{label}: {error}") from error.__cause__
    for notice in dict.fromkeys(notices):
        warn(f"{label}: {notice}")


class _PackedColumns(Mapping[str, pd.Series]):
    """A file's cells. As objects they would take many times the memory of their values, so they
    are kept as bytes, and unpacked a column at a time."""

    def __init__(self, source: Source) -> None:
        names = [name for name in source.names if name not in source.index_names]
        self._parts: dict[str, list[bytes]] = {name: [] for name in names}
        self.is_text = not isinstance(source, ParquetSource)
        lines = [np.zeros(0, np.int64)]
        for batch in source.batches():
            lines.append(batch.lines)
            check_cells(max(sum(map(len, lines)), source.stated_rows), len(names))
            for name, column in zip(source.names, batch.columns, strict=True):
                if name in self._parts:
                    self._parts[name].append(pickle.dumps(as_series(column).array))
        self.lines = np.concatenate(lines)
        # A separator at the end of each line makes a column with neither name nor cells.
        for name in (source.names[index] for index in source.unnamed):
            if is_blank(self[name].tolist()):
                del self._parts[name]

    def __getitem__(self, name: str) -> pd.Series:
        parts = map(pickle.loads, self._parts[name])
        return joined([pd.Series(part, dtype=part.dtype, copy=False) for part in parts])

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)


def joined(parts: list[pd.Series]) -> pd.Series:
    """A column from its batches."""
    if not parts:
        return pd.Series(dtype=object)
    if all(isinstance(part.dtype, pd.CategoricalDtype) for part in parts):
        return pd.Series(pd.api.types.union_categoricals(parts, ignore_order=True))
    if any(part.dtype == object for part in parts):
        parts = [part.astype(object) for part in parts]
    return pd.concat(parts, ignore_index=True)


def check_cells(n_rows: int, n_columns: int) -> None:
    """Refuse a table that is too large to load whole."""
    if n_rows * n_columns > MAX_TABLE_CELLS:
        raise InputError(
            f"The table has {n_rows:,} or more rows of {n_columns:,} columns, and the limit is "
            f"{MAX_TABLE_CELLS:,} cells. Use a sample of its rows."
        )


def _for_a_frame(column: TypedColumn, notation: Notation, is_text: bool) -> pd.Series:
    cells = column.cells
    if cells.dtype == object and column.guess.kind == "empty":
        return pd.Series(np.full(len(cells), np.nan))
    if column.parser is None:
        return as_labels(cells, notation).infer_objects()
    if is_text and cells.dtype == np.float64:
        values = cells.to_numpy()
        if ((np.abs(values) < 2**53) & (values == np.round(values))).all():
            return cells.astype(np.int64)
    return cells.infer_objects()


def as_labels(cells: pd.Series, notation: Notation) -> pd.Series:
    """Without spaces at either end, and with None for a blank."""
    if cells.dtype != object:
        return cells
    # Equal cells share one object, which keeps a long column of labels small.
    codes, values = distinct(cells)
    blanks = MISSING_TEXT.difference(notation.not_missing)
    values = [value.strip() if isinstance(value, str) else value for value in values]
    labels = [None if value in blanks else value for value in values] + [None]
    return pd.Series(np.fromiter(labels, object, len(labels))[codes], dtype=object)


def _for_labels(
    name: str, cells: pd.Series, notation: Notation, is_target: bool, others: Iterable[pd.Series]
) -> Notation:
    """`notation`, with NA as a label if it is one in this column. `others` are the table's rest."""
    texts = {value.strip() for value in distinct(cells)[1] if isinstance(value, str)}
    if "NA" in texts.difference(notation.not_missing) and (
        are_codes_beside_na(cells) or (is_target and _is_na_a_class(texts, others))
    ):
        warn(
            f'In the column {quoted(name)}, "NA" is read as a label. If it stands for a missing '
            f"value, use {option_hint('missing', 'NA')}; if not, confirm it with --not-missing NA."
        )
        notation = notation.with_words((), ["NA"])
    words = (texts & MISSING_TEXT).difference(["", "?"], notation.not_missing)
    if is_target and words and not all(map(looks_numeric, texts - MISSING_TEXT)):
        word = min(words)
        warn(
            f"The column {quoted(name)} holds {quoted(word)}, which is read as a missing value. "
            f"If it is a label, use {option_hint('not-missing', word)}; if not, confirm it with "
            f"--missing {word}."
        )
    return notation


def _is_na_a_class(texts: set[str], others: Iterable[pd.Series]) -> bool:
    """It is, except among numbers or truth values, or in a file that writes NA for a blank."""
    if all(looks_numeric(text) or text.lower() in _TRUTHS for text in texts - MISSING_TEXT):
        return False
    with_na = (cells for cells in others if cells.dtype == object and cells.eq("NA").any())
    return not any(guess_kind("", cells).kind != "category" for cells in with_na)


def _understood(parsers: list[Parser], source: Source) -> list[tuple[str, str, str]]:
    guesses = []
    marks = {parser.marks.decimal for parser in parsers if isinstance(parser, NumberColumn)}
    if COMMA in marks or (marks and source.separator):
        guesses.append(("decimal mark", "comma" if COMMA in marks else "point", "--decimal"))
    if orders := {p.date_order for p in parsers if isinstance(p, DateColumn) and p.date_order}:
        guesses.append(("dates", " and ".join(sorted(orders)), "--date-order"))
    return guesses
