"""What demur tells its caller beside a result.

By default a warning is a `DemurWarning`, and a note is a record of the logger "demur". Where they
go is set for each thread or task, so that calls side by side keep their notices apart.
"""

import logging
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from demur.errors import DemurWarning
from demur.wording import printable


@dataclass(frozen=True)
class Notice:
    """Something that demur found, chose or assumed.

    Attributes:
        message: The text, in whole sentences.
        is_warning: Whether the result may not be what you expect.
        example: A sentence that quotes one of your rows. A model file never holds it.

    Examples:
        >>> import demur
        >>> print(demur.Notice("Skipped 2 rows.", True, "The first is row 7."))
        Skipped 2 rows. The first is row 7.
    """

    message: str
    is_warning: bool = False
    example: str = ""

    def __str__(self) -> str:
        return f"{self.message} {self.example}".rstrip()


_LOGGER = logging.getLogger("demur")
_is_verbose: ContextVar[bool] = ContextVar("is_verbose", default=False)
_collected: ContextVar[list[Notice] | None] = ContextVar("collected", default=None)
_recorded: ContextVar[tuple[list[Notice], ...]] = ContextVar("recorded", default=())


def warn(message: str, example: str = "") -> None:
    issue(Notice(message, True, example))


def note(message: str) -> None:
    issue(Notice(message))


def log(message: str) -> None:
    """Say what is going on. Unlike a notice, this is neither collected nor kept with a model."""
    if _is_verbose.get():
        sys.stderr.write(printable(message) + "\n")
    else:
        _LOGGER.info(message)


def issue(notice: Notice) -> None:
    for recorded in _recorded.get():
        recorded.append(notice)
    if (collected := _collected.get()) is not None:
        collected.append(notice)
    elif notice.is_warning:
        warnings.warn(str(notice), DemurWarning, stacklevel=_depth_in_package())
    else:
        log(str(notice))


def _depth_in_package() -> int:
    """So that a warning points at the user's own line."""
    package = str(Path(__file__).parent)
    frame = sys._getframe(1)
    depth = 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame = frame.f_back
        depth += 1
    return depth


@contextmanager
def _setting(variable: ContextVar[Any], value: Any) -> Iterator[Any]:
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)


def collect_notices() -> AbstractContextManager[list[Notice]]:
    """Gather the notices of a block in a list, instead of showing them.

    Unlike `warnings.catch_warnings`, this is safe in threads: each gets its own notices.

    Examples:
        >>> import demur
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> model = demur.EnsembleRegressor(max_steps=50, random_state=0).fit(X[:300], y[:300])
        >>> with demur.collect_notices() as notices:
        ...     result = model.assess(X[300:].assign(bmi=None))
        >>> print(notices[0])
        Column 'bmi' is empty in every row. ...
    """
    return _setting(_collected, [])


@contextmanager
def recording() -> Iterator[list[Notice]]:
    """Keep a copy of the block's notices, which still go where they would have gone."""
    notices: list[Notice] = []
    with _setting(_recorded, (*_recorded.get(), notices)):
        yield notices


def showing(verbose: bool) -> AbstractContextManager[bool]:
    """With `verbose`, the block's notes go to standard error instead of the logger."""
    return _setting(_is_verbose, verbose)


def is_showing() -> bool:
    return _is_verbose.get()


@contextmanager
def silenced() -> Iterator[list[Notice]]:
    """The block's notices go to this list alone."""
    with collect_notices() as notices, _setting(_recorded, ()):
        yield notices


@contextmanager
def ignoring_warnings(module: str = "", message: str = "") -> Iterator[None]:
    """Ignore a library's warnings, by patterns for their `module` and their `message`.

    `warnings.catch_warnings` would put back another thread's filters, and hide its warnings.
    """
    filters: Any = warnings.filters
    own = ("ignore", re.compile(message), Warning, re.compile(module), 0)
    filters.insert(0, own)
    try:
        yield
    finally:
        with suppress(ValueError):
            filters.remove(own)
