"""Files that appear whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from demur.errors import InputError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path to write to, which takes the place of `path` if the block succeeds."""
    if Path(path).is_dir():
        raise InputError(f"Cannot write {path}: it is a folder.")
    if Path(path).exists() and not Path(path).is_file():
        # Renaming onto a device or a pipe would destroy it.
        yield Path(path)
        return
    final = Path(path).resolve()
    final.parent.mkdir(parents=True, exist_ok=True)
    partial = final.with_name(f".partial-{secrets.token_hex(4)}{final.suffix}")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(final)
    finally:
        partial.unlink(missing_ok=True)
