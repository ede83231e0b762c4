"""Paths as users write them."""

import os
from pathlib import Path


def user_path(path: str | os.PathLike[str]) -> Path:
    """With ~ as the home folder. Neither Python nor cmd.exe does that by itself."""
    # Path.expanduser would raise on a file named like ~draft.csv.
    return Path(os.path.expanduser(path))  # noqa: PTH111
