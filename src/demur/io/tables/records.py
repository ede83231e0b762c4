"""Formats that name and type their own cells: Parquet and JSON Lines."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from demur.encoding.schema.frames import check_width
from demur.encoding.schema.text import quoted
from demur.errors import InputError, import_extra
from demur.io.tables.delimited import read_lines
from demur.io.tables.header import check_distinct
from demur.io.tables.sources import BATCH_CHARS, CellBatch, Source
from demur.io.tables.unpacking import parquet_parts
from demur.limits import MAX_CELL_CHARS, MAX_JSON_ARRAY_BYTES, MAX_UNPACKED_BYTES

_NO_KEY = "__HIVE_DEFAULT_PARTITION__"


class ParquetSource(Source):
    """One file, or a folder of parts with the same columns."""

    def __init__(self, path: Path) -> None:
        super().__init__(has_lines=False)
        self._parquet = import_extra("pyarrow.parquet", "parquet", "Reading Parquet files")
        self._path, self._parts = path, parquet_parts(path) if path.is_dir() else [path]
        if any((path / name).is_dir() for name in ("_delta_log", ".hoodie")):
            raise InputError("This folder may hold deleted rows. Export the table as Parquet.")
        layouts, size = [], 0
        for part in self._parts:
            with self._open(part) as file:
                layouts.append([*file.schema_arrow.names, *self._keys(part)])
                self.stated_rows += file.metadata.num_rows
                groups = map(file.metadata.row_group, range(file.num_row_groups))
                size += sum(group.total_byte_size for group in groups)
            if layouts[-1] != layouts[0]:
                raise InputError(f"{part.name} has other columns than {self._parts[0].name}.")
        if size > MAX_UNPACKED_BYTES:
            raise InputError(f"It unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB, the limit.")
        check_width(len(layouts[0]))
        check_distinct(layouts[0])
        self.names = layouts[0]
        # pandas stores a frame's unnamed index as a column.
        self.index_names = [name for name in self.names if name.startswith("__index_level_")]

    def batches(self) -> Iterator[CellBatch]:
        import pyarrow

        start = 0
        for part in self._parts:
            with self._open(part) as file:
                for batch in file.iter_batches(self.batch_rows(), use_threads=False):
                    keys = [pyarrow.repeat(key, len(batch)) for key in self._keys(part).values()]
                    yield CellBatch([*batch.columns, *keys], np.arange(start, start + len(batch)))
                    start += len(batch)

    def _keys(self, part: Path) -> dict[str, str]:
        """The columns that a part's folders name, as in year=2024/part-0.parquet."""
        folders = (name.partition("=") for name in part.relative_to(self._path).parts[:-1])
        return {key: unquote(value.replace(_NO_KEY, "")) for key, _, value in folders}

    @contextmanager
    def _open(self, part: Path) -> Iterator[Any]:
        import pyarrow

        try:
            with self._parquet.ParquetFile(part, pre_buffer=False, buffer_size=2**16) as file:
                yield file
        except MemoryError:
            raise
        except (pyarrow.ArrowException, OSError, UnicodeError) as error:
            raise InputError(f"The Parquet file is damaged or cut short ({error}).") from error


class JsonSource(Source):
    """One object to a line, or one array of objects. Nested values stay JSON text."""

    def __init__(self, path: Path, encoding: str, is_array: bool) -> None:
        super().__init__(has_lines=not is_array)
        self._path, self._encoding = path, encoding
        self._array: list | None = None
        if is_array:
            if path.stat().st_size > MAX_JSON_ARRAY_BYTES:
                raise InputError(
                    f"A JSON array may have {MAX_JSON_ARRAY_BYTES >> 20} MiB at most. "
                    "Write JSON Lines instead: one object to a line."
                )
            self._array = _parse(path.read_text(encoding, errors="replace").lstrip("\ufeff"), 1)
        names: dict[str, None] = {}
        for _, record, _ in self._records():
            if not record.keys() <= names.keys():
                names |= dict.fromkeys(record)
                check_width(len(names))
        if not names:
            raise InputError("The file is empty.")
        self.names = list(names)

    def batches(self) -> Iterator[CellBatch]:
        held: list[tuple[int, dict]] = []
        chars = 0
        for line, record, size in self._records():
            held.append((line, record))
            chars += size
            if len(held) == self.batch_rows() or chars > BATCH_CHARS:
                yield self._batch(held)
                held, chars = [], 0
        if held:
            yield self._batch(held)

    def _batch(self, held: list[tuple[int, dict]]) -> CellBatch:
        columns = [[_flat(record.get(name)) for _, record in held] for name in self.names]
        return CellBatch(columns, np.array([line for line, _ in held]))

    def _records(self) -> Iterator[tuple[int, dict, int]]:
        """Each record with its line and its length."""
        if self._array is not None:
            for index, record in enumerate(self._array):
                yield index, _checked(record, f"Item {index + 1}"), 0
            return
        for line, text in enumerate(read_lines(self._path, self._encoding), 1):
            if not text.strip():
                continue
            record = _checked(_parse(text.rstrip(), line), f"Line {line}")
            sizes = (len(str(value)) for value in record.values())
            if len(text) > MAX_CELL_CHARS and max(sizes, default=0) > MAX_CELL_CHARS:
                raise InputError(
                    f"Line {line} has a cell of over {MAX_CELL_CHARS:,} characters, the limit."
                )
            yield line, record, len(text)


def _parse(text: str, line: int) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"Line {line + error.lineno - 1} is not valid JSON ({error.msg}). "
            "JSON Lines has one whole object on each line."
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"The JSON from line {line} cannot be read: {error}.") from None


def _object(pairs: list[tuple[str, Any]]) -> dict:
    record = dict(pairs)
    if len(record) < len(pairs):
        [(twice, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {quoted(twice)} stands twice in one object")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_object)


def _checked(record: object, where: str) -> dict:
    if not isinstance(record, dict):
        raise InputError(f'{where} is not an object such as {{"name": 1.5}}.')
    return record


def _flat(value: object) -> object:
    if isinstance(value, str):
        # An escaped half of a surrogate pair could not be written out again.
        return value if value.isascii() else value.encode(errors="replace").decode()
    if isinstance(value, list | dict):
        return _flat(json.dumps(value, ensure_ascii=False))
    return "" if value is None else value
