"""The IDX format of MNIST and its relatives."""

import gzip
import math
import os
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from demur.errors import InputError
from demur.limits import MAX_ARRAY_BYTES
from demur.paths import user_path

TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
BLOCK_BYTES = 2**24


def _open(path: Path) -> IO[bytes] | gzip.GzipFile:
    with path.open("rb") as file:
        packed = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if packed else path.open("rb")


def _is_magic(start: bytes) -> bool:
    return len(start) == 4 and start[:2] == b"\0\0" and start[2] in TYPES and 1 <= start[3] <= 4


def is_idx(path: Path) -> bool:
    try:
        with _open(path) as file:
            return _is_magic(file.read(4))
    except (OSError, EOFError, zlib.error):
        return False


def read_idx(path: str | os.PathLike[str]) -> NDArray[Any]:
    """The array in an IDX file, which may be compressed with gzip."""
    try:
        with _open(user_path(path)) as file:
            return _read(file, path)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {cause}.") from error


def _read(file: IO[bytes] | gzip.GzipFile, path: object) -> NDArray[Any]:
    magic = file.read(4)
    if not _is_magic(magic):
        raise InputError(f"{path} is not an IDX file.")
    sizes = file.read(4 * magic[3])
    if len(sizes) < 4 * magic[3]:
        raise InputError(f"{path} is truncated: it ends inside its header.")
    shape = np.frombuffer(sizes, ">u4").tolist()
    dtype = np.dtype(TYPES[magic[2]])
    n_bytes = math.prod(shape) * dtype.itemsize
    if n_bytes > MAX_ARRAY_BYTES:
        raise InputError(
            f"{path} declares {n_bytes:,} bytes, above the limit of {MAX_ARRAY_BYTES // 2**30} GiB "
            "for one array. Use a folder of images, which is read a batch at a time."
        )
    # Block by block, so that a false header cannot claim memory that the file does not fill.
    data = bytearray()
    while len(data) <= n_bytes and (block := file.read(BLOCK_BYTES)):
        data += block
    if len(data) != n_bytes:
        fault = "truncated" if len(data) < n_bytes else "damaged"
        raise InputError(f"{path} is {fault}: its data do not match its shape, {shape}.")
    return np.frombuffer(data, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)
