"""Files that appear whole or not at all."""

import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from demur.errors import DemurError, InputError, naming_a_full_disk
from demur.paths import user_path
from demur.scratch import scratch_folder

_PAUSES = (0.05, 0.2, 0.75, 2.0)
"""Seconds between tries to replace a file. A virus scanner holds one only for a moment."""


@contextmanager
def replacing(path: str | os.PathLike[str], is_private: bool = False) -> Iterator[Path]:
    """Yield a temporary path to write to, which takes the place of `path` if the block succeeds.

    A new file that `is_private` can be read by its owner alone.
    """
    path = user_path(path)
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder.")
    with naming_a_full_disk(path):
        if path.exists() and not path.is_file():
            # Renaming onto a device or a pipe would destroy it.
            yield path
        elif (descriptor := _open_descriptor(path)) is not None:
            with scratch_folder() as folder:
                yield (partial := folder / "output")
                with partial.open("rb") as written, open(descriptor, "wb", closefd=False) as stream:
                    shutil.copyfileobj(written, stream)
        else:
            with _replacing_file(path.resolve(), is_private) as partial:
                yield partial


@contextmanager
def _replacing_file(final: Path, is_private: bool) -> Iterator[Path]:
    final.parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(final.parent) as folder:
        partial = folder / f"partial{final.suffix}"
        if is_private or final.exists():
            partial.touch(0o600)  # a private file stays private while it is being written
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        with suppress(OSError):  # there is no old file, or the file system has no modes
            shutil.copymode(final, partial)
            if hasattr(os, "chown"):
                os.chown(partial, -1, final.stat().st_gid)
        _put_in_place(partial, final)


def _put_in_place(partial: Path, final: Path) -> None:
    """Windows refuses to replace a file that is open. The new one may have taken hours to make."""
    for pause in (0, *_PAUSES):
        time.sleep(pause)
        with suppress(PermissionError):
            partial.replace(final)
            return
    kept = final.with_name(f"new-{secrets.token_hex(2)}-{final.name}")
    partial.rename(kept)
    raise DemurError(
        f"Cannot replace {final}: it is open in another program, or protected. "
        f"The new file is kept as {kept}."
    )


def _open_descriptor(path: Path) -> int | None:
    """The stream that `path` stands for, as in `-o /dev/stdout >> log`. It must be appended to."""
    named = [int(path.name)] if path.parent.name == "fd" and path.name.isdecimal() else []
    for descriptor in (*named, 1, 2):
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None
