"""Folders for work in progress. One that a killed process left is removed by the next process."""

import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock

_PREFIX = ".demur-partial-"
_LOCK = ".demur-lock"
_STARTED = ".demur-started"
# The second is raised where a file system has no locks. Nothing is then swept.
_NO_LOCK = (OSError, NotImplementedError)


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """An empty folder in `parent`, or a private one in the temporary folder."""
    # On Windows, a file would keep a private folder's permissions when it is moved out.
    mode = 0o700 if parent is None else 0o777
    parent = parent or Path(tempfile.gettempdir())
    _sweep(parent)
    folder = parent / f"{_PREFIX}{secrets.token_hex(6)}"
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        folder.mkdir(mode)
        with suppress(*_NO_LOCK):
            stack.enter_context(filelock.FileLock(folder / _LOCK, timeout=0))
            # Until now, a free lock did not mean that the folder was abandoned.
            (folder / _STARTED).touch()
        yield folder


def _sweep(parent: Path) -> None:
    """The system frees a process's locks however it ends."""
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(*_NO_LOCK):
            if (folder / _STARTED).exists() and not folder.is_symlink():
                with filelock.FileLock(folder / _LOCK, timeout=0):
                    pass
                shutil.rmtree(folder)
