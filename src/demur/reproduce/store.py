"""Finished work on disk, under a key of everything that it depends on."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from demur.errors import InputError
from demur.notices import warn
from demur.tensorfile import read_tree, write_tree

KIND = "result"


class Store:
    """Trees of plain values and tensors in `folder`. Each file also holds its own settings."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, kind: str, settings: dict[str, Any]) -> Path:
        key = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:20]
        return self.folder / f"{kind}-{key}.safetensors"

    def cached(
        self, kind: str, settings: dict[str, Any], compute: Callable[[], dict[str, Any]]
    ) -> dict[str, Any]:
        """What `compute` gives, which is called only if these settings have no result yet."""
        path = self.path(kind, settings)
        if path.exists():
            try:
                return read_tree(path, KIND)["result"]
            except InputError:
                warn(f"{path} cannot be read, so it is computed again.")
        write_tree(path, KIND, {"settings": json.dumps(settings), "result": compute()})
        # Read back, so that a first run and a rerun report the very same values.
        return read_tree(path, KIND)["result"]
