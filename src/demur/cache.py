"""Where demur keeps what it can fetch or compute again."""

import os
from pathlib import Path


def cache_folder() -> Path:
    if chosen := os.environ.get("DEMUR_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "demur"
