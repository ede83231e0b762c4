"""Embeddings on disk, under a hash of the encoder and the input."""

import sqlite3
from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from demur.cache import cache_folder
from demur.notices import warn

FILE_NAME = "embeddings.sqlite"
MAX_ENTRIES = 200_000
"""Beyond this, the oldest go."""


class EmbeddingCache:
    """Only its owner can read it. Several processes may share it.

    If it fails, it turns itself off with a warning.
    """

    def __init__(self, enabled: bool) -> None:
        self.path = cache_folder() / FILE_NAME
        self.enabled = enabled

    def _connect(self) -> sqlite3.Connection:
        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        # Embeddings give much of a text or an image away. SQLite's journal gets the same mode.
        if not self.path.exists():
            self.path.touch(0o600)
        if self.path.stat().st_mode & 0o077:
            self.path.chmod(0o600)
        database = sqlite3.connect(self.path, timeout=30)
        try:
            database.execute("CREATE TABLE IF NOT EXISTS embedding (key BLOB UNIQUE, value BLOB)")
        except sqlite3.Error:
            database.close()
            raise
        return database

    def _give_up(self, error: Exception) -> None:
        self.enabled = False
        warn(f"Embeddings are not cached, because {self.path} cannot be used: {error}.")

    def find(self, keys: list[bytes]) -> dict[bytes, NDArray[np.float32]]:
        if not self.enabled:
            return {}
        query = f"SELECT key, value FROM embedding WHERE key IN ({','.join('?' * len(keys))})"
        try:
            with closing(self._connect()) as database:
                found = database.execute(query, keys).fetchall()
        except (sqlite3.Error, OSError) as error:
            self._give_up(error)
            return {}
        return {key: np.frombuffer(value, "<f4") for key, value in found}

    def add(self, embeddings: dict[bytes, NDArray[np.float32]]) -> None:
        if not (self.enabled and embeddings):
            return
        rows = [(key, value.astype("<f4").tobytes()) for key, value in embeddings.items()]
        oldest = "DELETE FROM embedding WHERE rowid <= (SELECT max(rowid) FROM embedding) - ?"
        try:
            with closing(self._connect()) as database, database:
                database.executemany("INSERT OR IGNORE INTO embedding VALUES (?, ?)", rows)
                database.execute(oldest, (MAX_ENTRIES,))
        except (sqlite3.Error, OSError) as error:
            self._give_up(error)
