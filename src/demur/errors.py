"""What demur raises and warns with."""

import errno
import importlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NO_MEMORY = re.compile("can't allocate memory|not enough memory|out of memory|bad_alloc")


class DemurError(Exception):
    """A problem that the user can mend. The command line prints it and exits with status 2.

    Examples:
        >>> import demur
        >>> try:
        ...     demur.load("absent.demur")
        ... except demur.DemurError as error:
        ...     print(error)
        Cannot read the model absent.demur: ...
    """


class InputError(DemurError, ValueError):
    """Data, a file or a setting that demur cannot use.

    Examples:
        >>> import demur
        >>> demur.read_table("absent.csv")
        Traceback (most recent call last):
        demur.errors.InputError: absent.csv: There is no such file.
    """


class DivergenceError(DemurError, RuntimeError):
    """Training blew up, and going on more gently did not help.

    Examples:
        >>> import demur
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> demur.EnsembleRegressor(learning_rate=1e30, max_steps=20, random_state=0).fit(X, y)
        Traceback (most recent call last):
        demur.errors.DivergenceError: Training diverged at step ...
    """


class DemurWarning(UserWarning):
    """The result stands, but it may not be what the user expects.

    Examples:
        >>> import warnings
        >>> import demur
        >>> with warnings.catch_warnings(action="error", category=demur.DemurWarning):
        ...     demur.EnsembleRegressor().fit([[1.0], [2.0]], [3.0, None])
        Traceback (most recent call last):
        demur.errors.DemurWarning: Skipped 1 row(s) with no target.
    """


def is_out_of_memory(error: BaseException) -> bool:
    """torch says so with a RuntimeError, and the system with an OSError."""
    if isinstance(error, RuntimeError):
        return bool(_NO_MEMORY.search(str(error)))
    return isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM


@contextmanager
def naming_a_full_disk(place: str | os.PathLike[str]) -> Iterator[None]:
    """The error of a failed write names no file, or a temporary one. Make it name `place`."""
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise OSError(error.errno, os.strerror(error.errno), os.fspath(place)) from error


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise DemurError(
            f"{purpose} needs the package {module.partition('.')[0]}. "
            f'Install demur with the "{extra}" extra, or with "all".'
        ) from error
