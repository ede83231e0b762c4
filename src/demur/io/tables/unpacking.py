"""Standard input, pipes and compressed files as a plain file that can be read more than once."""

import bz2
import gzip
import lzma
import re
import shutil
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

from demur.errors import NO_ROOM, InputError, naming_a_full_disk
from demur.limits import MAX_PACKING_RATIO, MAX_UNPACKED_BYTES
from demur.paths import user_path
from demur.scratch import scratch_folder

_ALWAYS_ALLOWED_BYTES = 128 * 2**20
# zipfile raises a RuntimeError for a password, and for a method that Python lacks.
_DAMAGED = (EOFError, OSError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


@contextmanager
def unpacked(source: str) -> Iterator[Path]:
    """The path of `source`'s plain bytes; "-" is standard input."""
    path = user_path(source)
    if source != "-" and path.is_dir():
        if not parquet_parts(path):
            raise InputError("This is a folder, not a table file.")
        yield path
        return
    if source != "-" and not path.exists():
        raise InputError("There is no such file.")
    with scratch_folder() as folder:
        with naming_a_full_disk(folder.parent):
            plain = _plain_file(source, path, folder)
        yield plain


def _plain_file(source: str, path: Path, folder: Path) -> Path:
    if source == "-" or not path.is_file():
        opened = nullcontext(sys.stdin.buffer) if source == "-" else path.open("rb")
        path = folder / "stream"
        with opened as pipe, path.open("wb") as copy:
            shutil.copyfileobj(pipe, copy)
    try:
        return _decompress(path, folder / "plain")
    except _DAMAGED as error:
        if not isinstance(error, OSError) or error.errno is None:
            raise InputError(f"The compressed file is damaged or cut short ({error}).") from error
        if error.errno in NO_ROOM:
            raise
        raise InputError(f"Cannot read it: {error.strerror}.") from error


def parquet_parts(folder: Path) -> list[Path]:
    """The files of a table that Spark, Dask or Arrow wrote as a folder, perhaps under key=value."""
    parts = []
    for entry in sorted(folder.glob("[!._]*"), key=_counting_order):
        if entry.is_dir() and "=" in entry.name and not entry.is_symlink():
            parts += parquet_parts(entry)
        elif entry.suffix in (".parquet", ".parq", ".pq") and entry.is_file():
            parts.append(entry)
    return parts


def _counting_order(path: Path) -> list[str | int]:
    """So that part.2 comes before part.10."""
    pieces = re.split("([0-9]+)", path.name)
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


def first_bytes(path: Path, count: int) -> bytes:
    with path.open("rb") as file:
        return file.read(count)


def _decompress(path: Path, plain: Path) -> Path:
    magic = first_bytes(path, 10)
    opener = next((opener for start, opener in _OPENERS.items() if re.match(start, magic)), None)
    with path.open("rb") as packed:
        if opener is None or (stream := opener(packed)) is None:
            return path
        with stream, plain.open("wb") as copy:
            while block := stream.read(2**20):
                copy.write(block)
                allowed = max(MAX_PACKING_RATIO * packed.tell(), _ALWAYS_ALLOWED_BYTES)
                if copy.tell() > min(allowed, MAX_UNPACKED_BYTES):
                    raise InputError(
                        f"It unpacks to over {MAX_PACKING_RATIO} times its size or over "
                        f"{MAX_UNPACKED_BYTES >> 30} GiB, the limits. Unpack it first."
                    )
    return plain


def _open_zip(file: IO[bytes]) -> IO[bytes] | None:
    archive = zipfile.ZipFile(file)
    names = archive.namelist()
    if "[Content_Types].xml" in names or "content.xml" in names:
        return None  # a workbook
    names = [name for name in names if not name.endswith("/") and not name.startswith("__MACOSX/")]
    if len(names) != 1:
        raise InputError(f"The zip archive holds {len(names)} files. Unpack the table.")
    return archive.open(names[0])


_OPENERS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh.1AY&SY": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
    rb"PK\x03\x04": _open_zip,
}
