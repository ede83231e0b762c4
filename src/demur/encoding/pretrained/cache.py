"""Embeddings on disk, under a hash of the encoder and the input."""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar

import numpy as np
from numpy.typing import NDArray

from demur.cache import cache_folder
from demur.notices import warn

FILE_NAME = "embeddings.sqlite"
MAX_ENTRIES = 200_000
"""Beyond this, the oldest go."""
KEY_PREFIX = b"checked "
"""Other releases share the file, and know nothing of checksums."""


_is_in_use: ContextVar[bool] = ContextVar("is_in_use", default=True)


@contextmanager
def uncached() -> Iterator[None]:
    """The block's inputs leave no trace on the disk."""
    token = _is_in_use.set(False)
    try:
        yield
    finally:
        _is_in_use.reset(token)


def _with_checksum(key: bytes, value: bytes) -> bytes:
    return value + zlib.crc32(key + value).to_bytes(4, "little")


class EmbeddingCache:
    """Only its owner can read it. Several processes may share it.

    A damaged entry counts as absent. If the file fails, the cache turns itself off with a warning.
    """

    def __init__(self, enabled: bool) -> None:
        self.path = cache_folder() / FILE_NAME
        self.enabled = enabled and _is_in_use.get()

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
                found = database.execute(query, [KEY_PREFIX + key for key in keys]).fetchall()
        except (sqlite3.Error, OSError) as error:
            self._give_up(error)
            return {}
        return {
            key.removeprefix(KEY_PREFIX): np.frombuffer(value[:-4], "<f4")
            for key, value in found
            if isinstance(value, bytes) and value == _with_checksum(key, value[:-4])
        }

    def add(self, embeddings: dict[bytes, NDArray[np.float32]]) -> None:
        if not (self.enabled and embeddings):
            return
        values = {KEY_PREFIX + key: own.astype("<f4").tobytes() for key, own in embeddings.items()}
        rows = [(key, _with_checksum(key, value)) for key, value in values.items()]
        oldest = "DELETE FROM embedding WHERE rowid <= (SELECT max(rowid) FROM embedding) - ?"
        try:
            with closing(self._connect()) as database, database:
                database.executemany("INSERT OR REPLACE INTO embedding VALUES (?, ?)", rows)
                database.execute(oldest, (MAX_ENTRIES,))
        except (sqlite3.Error, OSError) as error:
            self._give_up(error)
