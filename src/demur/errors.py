"""What demur raises and warns with."""

import importlib
from types import ModuleType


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


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise DemurError(
            f"{purpose} needs the package {module.partition('.')[0]}. "
            f'Install demur with the "{extra}" extra, or with "all".'
        ) from error
