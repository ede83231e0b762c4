"""Paths as users write them."""

import os
from pathlib import Path


def user_path(path: str | os.PathLike[str]) -> Path:
    """With ~ as the home folder. Neither Python nor cmd.exe does that by itself."""
    try:
        return Path(path).expanduser()
    except (RuntimeError, ValueError):
        return Path(path)  # a name such as ~draft.csv, which is no user's
