"""What demur raises and warns with."""

import importlib
from types import ModuleType


class DemurError(Exception):
    """A problem that the user can mend. The command line prints it and exits with status 2."""


class InputError(DemurError, ValueError):
    """Data, a file or a setting that demur cannot use."""


class DivergenceError(DemurError, RuntimeError):
    """Training blew up, and going on more gently did not help."""


class DemurWarning(UserWarning):
    """The result stands, but it may not be what the user expects."""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise DemurError(
            f"{purpose} needs the package {module.partition('.')[0]}. "
            f'Install demur with the "{extra}" extra, or with "all".'
        ) from error
