"""Formats that name and type their own cells: Parquet and JSON Lines."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from demur.columns.frames import check_width
from demur.errors import InputError, import_extra
from demur.io.tables.delimited import read_lines
from demur.io.tables.header import check_distinct
from demur.io.tables.sources import BATCH_CHARS, CellBatch, Source
from demur.io.tables.unpacking import parquet_parts
from demur.limits import MAX_CELL_CHARS, MAX_JSON_ARRAY_BYTES, MAX_UNPACKED_BYTES
from demur.wording import quoted

# pandas and Dask store a frame's unnamed index as a column.
_UNNAMED_INDEX = ("__index_level_", "__null_dask_index__")
FENCE = re.compile(r"^```\w*[ \t\r]*$", re.M)
"""A line that Markdown sets around code."""


class ParquetSource(Source):
    """One file, or a folder of parts with the same columns."""

    def __init__(self, path: Path) -> None:
        super().__init__(has_lines=False)
        arrow = import_extra("pyarrow.dataset", "parquet", "Reading Parquet files")
        import pyarrow as pa

        if any((path / name).is_dir() for name in ("_delta_log", ".hoodie")):
            raise InputError("This folder may hold deleted rows. Export the table as Parquet.")
        parts = parquet_parts(path) if path.is_dir() else [path]
        # Folders such as year=2024 name more columns. They are read as text, as 007 may be.
        folders = parts[0].relative_to(path).parts[:-1]
        keys = pa.schema([(folder.partition("=")[0], pa.string()) for folder in folders])
        # Spark's time stamps would be read in nanoseconds, which wrap around outside 1677 to 2262.
        reading = arrow.ParquetReadOptions(coerce_int96_timestamp_unit="us")
        with _blaming_the_file():
            self._dataset = arrow.dataset(
                list(map(str, parts)),
                format=arrow.ParquetFileFormat(reading, pre_buffer=False, use_buffered_stream=True),
                partitioning=arrow.partitioning(keys, flavor="hive"),
                partition_base_dir=str(path),
            )
            self.names = self._dataset.schema.names
            check_width(len(self.names))
            check_distinct(self.names)
            schema = self._dataset.schema
            size = 0
            for part, fragment in zip(parts, self._dataset.get_fragments(), strict=True):
                keys_here = arrow.get_partition_keys(fragment.partition_expression)
                if {*fragment.physical_schema.names, *keys_here} != set(self.names):
                    raise InputError(f"{part.name} has other columns than {parts[0].name}.")
                schema = _wide_enough(schema, fragment.physical_schema, part.name)
                self.stated_rows += fragment.metadata.num_rows
                size += sum(group.total_byte_size for group in fragment.row_groups)
            self._dataset = arrow.FileSystemDataset(
                list(self._dataset.get_fragments()), schema, self._dataset.format
            )
        self._row_bytes = size // max(self.stated_rows, 1)
        if size > MAX_UNPACKED_BYTES:
            raise InputError(f"It unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB, the limit.")
        self.index_names = [name for name in self.names if name.startswith(_UNNAMED_INDEX)]

    def batch_rows(self) -> int:
        return min(super().batch_rows(), 1 + BATCH_CHARS // (1 + self._row_bytes))

    def batches(self) -> Iterator[CellBatch]:
        start = 0
        one_at_a_time = {"batch_readahead": 0, "fragment_readahead": 0, "use_threads": False}
        with _blaming_the_file():
            for batch in self._dataset.to_batches(batch_size=self.batch_rows(), **one_at_a_time):
                if len(batch):
                    yield CellBatch(batch.columns, np.arange(start, start + len(batch)))
                start += len(batch)


def _wide_enough(schema: Any, other: Any, part_name: str) -> Any:
    """Types that hold both. pandas writes whole numbers as floats only in a part with a blank."""
    import pyarrow as pa

    try:
        return pa.unify_schemas([schema, other], promote_options="permissive")
    except (pa.ArrowTypeError, pa.ArrowInvalid) as error:
        raise InputError(
            f"{part_name} has other types than the parts before it ({error}). "
            "Write all parts with the same types."
        ) from error


@contextmanager
def _blaming_the_file() -> Iterator[None]:
    import pyarrow

    try:
        yield
    except MemoryError:
        raise
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"The Parquet file is damaged or cut short ({error}).") from error


class JsonSource(Source):
    """One object to a line, or one array of objects. Nested values stay JSON text."""

    def __init__(self, path: Path, encoding: str, is_array: bool) -> None:
        super().__init__(has_lines=not is_array)
        self._path = path
        self._encoding = encoding
        self._array: list | None = None
        if is_array:
            if path.stat().st_size > MAX_JSON_ARRAY_BYTES:
                raise InputError(
                    f"A JSON array may have {MAX_JSON_ARRAY_BYTES >> 20} MiB at most. "
                    "Write JSON Lines instead: one object to a line."
                )
            text = path.read_text(encoding, errors="replace").lstrip("\ufeff")
            self._array = _parse(FENCE.sub("", text), 1)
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
                held = []
                chars = 0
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
            if not text.strip() or FENCE.match(text):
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
