"""Files that appear whole or not at all."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from demur.errors import InputError


@contextmanager
def replacing(path: str | os.PathLike[str], is_private: bool = False) -> Iterator[Path]:
    """Yield a temporary path to write to, which takes the place of `path` if the block succeeds.

    A new file that `is_private` can be read by its owner alone.
    """
    if Path(path).is_dir():
        raise InputError(f"Cannot write {path}: it is a folder.")
    if Path(path).exists() and not Path(path).is_file():
        # Renaming onto a device or a pipe would destroy it.
        yield Path(path)
        return
    if (descriptor := _open_descriptor(Path(path))) is not None:
        with tempfile.TemporaryDirectory(prefix="demur-") as folder:
            yield (partial := Path(folder, "output"))
            with partial.open("rb") as written, open(descriptor, "wb", closefd=False) as stream:
                shutil.copyfileobj(written, stream)
        return
    final = Path(path).resolve()
    final.parent.mkdir(parents=True, exist_ok=True)
    partial = final.with_name(f".partial-{secrets.token_hex(4)}{final.suffix}")
    try:
        if is_private or final.exists():
            partial.touch(0o600)  # a private file stays private while it is being written
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        with suppress(OSError):  # there is no old file, or the file system has no modes
            shutil.copymode(final, partial)
            if hasattr(os, "chown"):
                os.chown(partial, -1, final.stat().st_gid)
        partial.replace(final)
    finally:
        partial.unlink(missing_ok=True)


def _open_descriptor(path: Path) -> int | None:
    """The stream that `path` stands for, as in `-o /dev/stdout >> log`. It must be appended to."""
    named = [int(path.name)] if path.parent.name == "fd" and path.name.isdecimal() else []
    for descriptor in (*named, 1, 2):
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None
