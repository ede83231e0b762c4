"""Standard input, pipes and compressed files as a plain file that can be read more than once."""

import bz2
import gzip
import lzma
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from demur.errors import InputError
from demur.limits import MAX_PACKING_RATIO, MAX_UNPACKED_BYTES

_ALWAYS_ALLOWED_BYTES = 128 * 2**20
# zipfile raises a RuntimeError for a password, and for a method that Python lacks.
_DAMAGED = (EOFError, OSError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


@contextmanager
def unpacked(source: str) -> Iterator[Path]:
    """The path of `source`'s plain bytes; "-" is standard input."""
    path = Path(source).expanduser()
    if source != "-" and path.is_dir():
        if not parquet_parts(path):
            raise InputError("This is a folder, not a table file.")
        yield path
        return
    if source != "-" and not path.exists():
        raise InputError("There is no such file.")
    with tempfile.TemporaryDirectory(prefix="demur-") as folder:
        if source == "-" or not path.is_file():
            spooled = Path(folder, "stream")
            opened = nullcontext(sys.stdin.buffer) if source == "-" else path.open("rb")
            with opened as pipe, spooled.open("wb") as copy:
                shutil.copyfileobj(pipe, copy)
            path = spooled
        try:
            plain = _decompress(path, Path(folder, "plain"))
        except _DAMAGED as error:
            if isinstance(error, OSError) and error.errno is not None:
                raise InputError(f"Cannot read it: {error.strerror}.") from error
            raise InputError(f"The compressed file is damaged or cut short ({error}).") from error
        yield plain


def parquet_parts(folder: Path) -> list[Path]:
    """The files of a table that Spark, Dask or Arrow wrote as a folder, perhaps under key=value."""
    parts = []
    for entry in sorted(folder.glob("[!._]*")):
        if entry.is_dir() and "=" in entry.name and not entry.is_symlink():
            parts += parquet_parts(entry)
        elif entry.suffix in (".parquet", ".parq", ".pq") and entry.is_file():
            parts.append(entry)
    return parts


def first_bytes(path: Path, count: int) -> bytes:
    with path.open("rb") as file:
        return file.read(count)


def _decompress(path: Path, plain: Path) -> Path:
    magic = first_bytes(path, 10)
    if magic.startswith(b"\x1f\x8b"):
        stream: Any = gzip.open(path)  # noqa: SIM115
    elif magic.startswith(b"BZh") and magic.endswith(b"1AY&SY"):
        stream = bz2.open(path)  # noqa: SIM115
    elif magic.startswith(b"\xfd7zXZ\0"):
        stream = lzma.open(path)  # noqa: SIM115
    elif magic.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            if "[Content_Types].xml" in names or "content.xml" in names:
                return path  # a workbook
            names = [n for n in names if not n.endswith("/") and not n.startswith("__MACOSX/")]
            if len(names) != 1:
                raise InputError(f"The zip archive holds {len(names)} files. Unpack the table.")
            stream = archive.open(names[0])
    else:
        return path
    allowed = MAX_PACKING_RATIO * path.stat().st_size
    allowed = min(max(allowed, _ALWAYS_ALLOWED_BYTES), MAX_UNPACKED_BYTES)
    with stream, plain.open("wb") as copy:
        packed_file = getattr(stream, "fileobj", None)
        while block := stream.read(2**20):
            copy.write(block)
            # Where the position in the packed file is known, a bomb shows at once.
            so_far = MAX_PACKING_RATIO * packed_file.tell() if packed_file else allowed
            if copy.tell() > min(allowed, max(so_far, _ALWAYS_ALLOWED_BYTES)):
                raise InputError(
                    f"It unpacks to over {MAX_PACKING_RATIO} times its size or over "
                    f"{MAX_UNPACKED_BYTES >> 30} GiB, the limits. Unpack it first."
                )
    return plain
