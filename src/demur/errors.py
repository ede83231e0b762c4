"""What demur raises and warns with."""

import importlib
import sys
import warnings
from pathlib import Path
from types import ModuleType


class DemurError(Exception):
    """A problem that the user can mend. The command line prints it and exits with status 2."""


class InputError(DemurError, ValueError):
    """Data, a file or a setting that demur cannot use."""


class DivergenceError(DemurError, RuntimeError):
    """Training blew up, and going on more gently did not help."""


class DemurWarning(UserWarning):
    """The result stands, but it may not be what the user expects."""


class EmptyColumnWarning(DemurWarning):
    """A column that the model needs has no values in the rows to score."""

    def __init__(self, column: str) -> None:
        super().__init__(column)
        self.column = column

    def __str__(self) -> str:
        return (
            f"Column {self.column!r} is empty in every row. Predictions are made without it, "
            "and the promised coverage does not hold for them."
        )


def warn(message: str | DemurWarning) -> None:
    """Issue a `DemurWarning` that points at the first caller outside this package."""
    package, frame, level = str(Path(__file__).parent), sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, DemurWarning, stacklevel=level)


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise DemurError(
            f"{purpose} needs the package {module.partition('.')[0]}. "
            f'Install demur with the "{extra}" extra, or with "all".'
        ) from error
