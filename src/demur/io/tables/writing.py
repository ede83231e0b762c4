"""Writing a table in batches. The file appears only when complete, and text stays text."""

import bz2
import csv
import datetime as dt
import gzip
import json
import lzma
import math
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from demur.atomic import replacing
from demur.errors import InputError, import_extra, naming_a_full_disk
from demur.scratch import scratch_folder

Write = Callable[[pd.DataFrame], None]

EXCEL_ROWS = 1_048_576
EXCEL_COLUMNS = 16_384
EXCEL_CELL_CHARS = 32_767
_SHOWN_BYTES = 64
"""Binary cells up to this size may be IDs. Larger ones, such as pictures, are not spelled out."""

_PACKERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_FORMATS = {
    **dict.fromkeys((".tsv", ".tab"), "tsv"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    ".json": "json",
    ".xlsx": "excel",
    **dict.fromkeys((".xls", ".xlsm", ".xlsb", ".ods", ".zip", ".zst", ".feather"), "unsupported"),
}
# What a spreadsheet would run: anything after = + - @, except a signed number or a bare sign.
_HARMLESS = (
    r"(?:[-+]+|-inf|[-+][$€£¥]?[0-9.,'\xa0\u202f][0-9.,' \xa0\u202f]{0,400}(?:[eE][-+]?[0-9]+)?"
    r"(?: ?[%$€£¥]| [^\W\d]{1,8})?) *"
)
_FORMULA = re.compile(rf"(?! *{_HARMLESS}\Z)\s*[-=+@＝＋－＠]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def keeps_types(path: str | os.PathLike[str] | None) -> bool:
    """Whether the format of `path` tells numbers from text."""
    return _format(path) not in ("csv", "tsv")


def write_table(frame: pd.DataFrame, path: str | os.PathLike[str] | None) -> None:
    """Write a whole frame, as `table_writer` does."""
    with table_writer(path, len(frame)) as write:
        for start in range(0, max(len(frame), 1), 50_000):
            write(frame.iloc[start : start + 50_000])


@contextmanager
def table_writer(path: str | os.PathLike[str] | None, n_rows: int = 0) -> Iterator[Write]:
    """Yield a function that appends a frame's rows to `path`, in the format of its extension.

    None and "-" are standard output. `n_rows`, if known, lets Excel's limit be refused at once.
    """
    kind = _format(path)
    if kind == "excel" and n_rows >= EXCEL_ROWS:
        raise _too_much_for_excel(f"{EXCEL_ROWS - 1:,} rows")
    with ExitStack() as stack:
        if path is None or os.fspath(path) == "-":
            stack.enter_context(naming_a_full_disk("standard output"))
            yield _delimited(_to_standard_output, ",")
            return
        partial = stack.enter_context(replacing(path))
        if kind in ("excel", "parquet"):
            yield stack.enter_context((_excel if kind == "excel" else _parquet)(partial))
            return
        opener = _PACKERS.get(Path(path).suffix.lower(), open)
        file = stack.enter_context(
            opener(partial, "wt", encoding="utf-8", errors="replace", newline="")
        )
        if kind in ("json", "jsonl"):
            yield stack.enter_context(_json(file.write, as_array=kind == "json"))
        else:
            yield _delimited(file.write, "\t" if kind == "tsv" else ",")


def _format(path: str | os.PathLike[str] | None) -> str:
    name = Path(os.fspath(path or "").lower())
    packed = name.suffix in _PACKERS
    kind = _FORMATS.get(Path(name.stem).suffix if packed else name.suffix, "csv")
    if kind == "unsupported" or (packed and kind in ("excel", "parquet")):
        raise InputError(
            f"Cannot write {path}. Use .csv, .tsv, .csv.gz, .xlsx, .parquet or .jsonl."
        )
    return kind


def _to_standard_output(text: str) -> None:
    if sys.stdout is None:
        raise InputError("Standard output is closed. Name a file to write with -o.")
    if sys.stdout.isatty():
        text = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)
    if hasattr(sys.stdout, "buffer"):
        # UTF-8 whatever the locale.
        sys.stdout.flush()
        sys.stdout.buffer.write(text.encode(errors="replace"))
    else:
        sys.stdout.write(text)
    sys.stdout.flush()


def _plain(value: Any) -> Any:
    """A cell as a built-in value, with None for anything missing."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, float):
        return value if math.isfinite(value) else None if math.isnan(value) else str(value)
    if value is None or value is pd.NA or value is pd.NaT:
        return None
    return value


def _values(column: pd.Series) -> list:
    if column.dtype.kind == "f" and column.dtype.itemsize < 8:
        # 0.1, not 0.10000000149011612
        column = pd.Series(column.to_numpy(np.float32, na_value=np.nan).astype(str).astype(float))
    return [value if type(value) is str else _plain(value) for value in column.tolist()]


def _rows(frame: pd.DataFrame) -> Iterator[tuple]:
    return zip(*(_values(column) for _, column in frame.items()), strict=True)


_ENCODER = json.JSONEncoder(
    ensure_ascii=False,
    default=lambda value: float(value) if isinstance(value, Decimal) else _text(value),
)


def _text(value: Any) -> str:
    if isinstance(value, list | dict):
        return _ENCODER.encode(value)
    if isinstance(value, bytes) and len(value) > _SHOWN_BYTES:
        return f"({len(value):,} bytes)"
    if isinstance(value, dt.datetime) and value.tzinfo is None and value.time() == dt.time():
        return str(value.date())
    return "" if value is None else str(value)


def _disarmed(value: Any) -> str:
    """With an apostrophe before whatever a spreadsheet would take for a formula."""
    text = value if type(value) is str else _text(_plain(value))
    return "'" + text if _FORMULA.match(text) else text


def _delimited(emit: Callable[[str], object], separator: str) -> Write:
    has_header = False

    def write(frame: pd.DataFrame) -> None:
        nonlocal has_header
        safe = frame.rename(columns=_disarmed)
        for position, (_, column) in enumerate(frame.items()):
            if not (isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiub"):
                safe.isetitem(position, np.array(list(map(_disarmed, _values(column))), object))
        options = {
            "sep": separator,
            "header": not has_header,
            "index": False,
            "lineterminator": "\n",
        }
        text = safe.to_csv(**options)
        # Before Python 3.13, minimal quoting leaves a lone carriage return bare.
        if "\r" in text.replace("\r\n", ""):
            text = safe.to_csv(quoting=csv.QUOTE_ALL, **options)
        emit(text)
        has_header = True

    return write


@contextmanager
def _json(emit: Callable[[str], object], as_array: bool) -> Iterator[Write]:
    between = ""

    def write(frame: pd.DataFrame) -> None:
        nonlocal between
        names = [str(name) for name in frame.columns]
        for row in _rows(frame):
            emit(between + _ENCODER.encode(dict(zip(names, row, strict=True))))
            between = ",\n" if as_array else "\n"

    if as_array:
        emit("[\n")
    yield write
    emit("\n]\n" if as_array else between)


@contextmanager
def _parquet(path: Path) -> Iterator[Write]:
    pa = import_extra("pyarrow", "parquet", "Writing Parquet files")
    pq = import_extra("pyarrow.parquet", "parquet", "Writing Parquet files")
    writer: Any = None

    def array(column: pd.Series) -> Any:
        try:
            cells = pa.array(column, from_pandas=True)
        except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):  # text among numbers
            cells = pa.array(
                [None if v is None else _text(v) for v in _values(column)], pa.string()
            )
        # A batch with no values in this column says nothing of its type.
        return cells.cast(pa.string()) if cells.type == pa.null() and writer is None else cells

    def write(frame: pd.DataFrame) -> None:
        nonlocal writer
        table = pa.table({str(name): array(column) for name, column in frame.items()})
        if index := [name for name in table.column_names if name.startswith("__index_level_")]:
            # So that pandas takes its index, which was passed through, for the index again.
            types = {"pandas_type": "object", "numpy_type": "object", "metadata": None}
            labels = [{"name": None, "field_name": name, **types} for name in index]
            described = {"index_columns": index, "columns": labels, "column_indexes": []}
            table = table.replace_schema_metadata({"pandas": json.dumps(described)})
        writer = writer or stack.enter_context(pq.ParquetWriter(path, table.schema))
        writer.write_table(table.cast(writer.schema))

    with ExitStack() as stack:
        yield write
        if writer is None:
            write(pd.DataFrame())


@contextmanager
def _excel(path: Path) -> Iterator[Write]:
    xlsxwriter = import_extra("xlsxwriter", "excel", "Writing Excel files")
    next_row = 0

    def write_row(cells: Any) -> None:
        nonlocal next_row
        if next_row >= EXCEL_ROWS:
            raise _too_much_for_excel(f"{EXCEL_ROWS - 1:,} rows")
        for column, value in enumerate(cells):
            if value is None or value == "":
                continue
            if isinstance(value, bool):
                sheet.write_boolean(next_row, column, value)
            elif isinstance(value, float | Decimal) or (
                isinstance(value, int) and abs(value) < 1e15
            ):
                sheet.write_number(next_row, column, value)
            elif (
                isinstance(value, dt.date)
                and value.year > 1900
                and not getattr(value, "tzinfo", None)
            ):
                sheet.write_datetime(next_row, column, value, styles[len(_text(value)) > 10])
            elif len(text := _text(value)) > EXCEL_CELL_CHARS:
                raise _too_much_for_excel(f"{EXCEL_CELL_CHARS:,} characters in a cell")
            elif text.startswith("<r>") and text.endswith("</r>"):
                # The library would pass such text through as markup.
                sheet.write_rich_string(next_row, column, text[:1], text[1:2], text[2:])
            else:
                sheet.write_string(next_row, column, text)
        next_row += 1

    def write(frame: pd.DataFrame) -> None:
        if frame.shape[1] > EXCEL_COLUMNS:
            raise _too_much_for_excel(f"{EXCEL_COLUMNS:,} columns")
        if next_row == 0:
            sheet.set_column(0, frame.shape[1] - 1, 18)
            write_row(map(str, frame.columns))
        for row in _rows(frame):
            write_row(row)

    # The rows wait beside the output, so only that disk can fill up. A device has no such place.
    is_device = path.exists() and not path.is_file()
    with scratch_folder(None if is_device else path.parent) as scratch:
        options = {"constant_memory": True, "tmpdir": scratch, "use_zip64": True}
        book = xlsxwriter.Workbook(path, options)
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        styles = [book.add_format({"num_format": f}) for f in ("yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss")]
        try:
            yield write
        except BaseException:
            with suppress(Exception):
                sheet.row_data_fh.close()
            raise
        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None  # the OSError, such as a full disk


def _too_much_for_excel(limit: str) -> InputError:
    return InputError(f"Excel holds at most {limit}. Write .csv or .parquet instead.")
