"""The state of an unfinished run, on disk."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import filelock

from demur.errors import InputError
from demur.paths import user_path
from demur.settings import check_count
from demur.tensorfile import read_tree, write_tree

FILE_NAME = "checkpoint.demur"
DEFAULT_SECONDS = 60


class Checkpoints:
    """One checkpoint in `folder`, replaced every `every` steps, or by default once a minute.

    With `resume`, `saved` is what the folder holds, if anything.

    Examples:
        >>> import torch
        >>> import demur
        >>> from demur import nn
        >>> x = torch.randn(32, 4)
        >>> ensemble = nn.Ensemble(demur.MLP((16,)), (4,), n_outputs=2, n_members=5)
        >>> trainer = nn.Trainer(
        ...     ensemble,
        ...     nn.Gaussian(),
        ...     demur.EBDE(),
        ...     nn.Recipe(max_steps=20),
        ...     nn.TableSpace.around(x),
        ...     nn.Dataset(x, x.sum(1)),
        ... )
        >>> history = trainer.run(nn.Checkpoints("run", every=10, resume=True))
    """

    def __init__(
        self, folder: str | os.PathLike[str], every: int | None = None, resume: bool = False
    ) -> None:
        check_count("checkpoint_every", every)
        self.path = user_path(folder) / FILE_NAME
        self.every = every
        if self.path.parent.is_file():
            raise InputError(f"The checkpoint folder {folder} is a file.")
        if self.path.exists() and not resume:
            raise InputError(
                f"{folder} already holds a checkpoint. Resume from it, or delete it to start anew."
            )
        self._stamp = self._read_stamp()
        self.saved = read_tree(self.path, "checkpoint") if self.path.exists() else None
        self.label: dict[str, Any] = {}
        """What is written beside the state."""
        self._last_written = time.monotonic()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out of the folder. The lock ends with the process, however that ends."""
        taken = InputError(f"Another run is using {self.path.parent}. Give each its own folder.")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        lock_path = self.path.with_name(".lock")
        try:
            lock = filelock.FileLock(lock_path).acquire(blocking=False)
        except filelock.Timeout:
            raise taken from None
        with lock:
            try:
                if self._read_stamp() != self._stamp:  # written while this run was preparing
                    raise taken
                yield
            finally:
                with suppress(OSError):  # Windows removes it only on release
                    lock_path.unlink()

    def _read_stamp(self) -> tuple[int, int] | None:
        status = self.path.stat() if self.path.exists() else None
        return status and (status.st_ino, status.st_mtime_ns)

    def is_due(self, step: int) -> bool:
        if self.every is not None:
            return step % self.every == 0
        return time.monotonic() - self._last_written > DEFAULT_SECONDS

    def write(self, state: dict[str, Any]) -> None:
        write_tree(self.path, "checkpoint", {**self.label, "state": state})
        self._last_written = time.monotonic()
