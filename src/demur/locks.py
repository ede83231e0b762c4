"""Taking turns, so that of two changes at once neither is lost."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import filelock

# Not kept on their owners, which must stay fit to be copied and pickled.
_locks: WeakValueDictionary[int, Any] = WeakValueDictionary()
_finding = threading.Lock()


@contextmanager
def changing(owner: object) -> Iterator[None]:
    """Other threads that would change `owner` wait for this block."""
    with _finding:
        lock = _locks.setdefault(id(owner), threading.RLock())
    with lock:
        yield


@contextmanager
def changing_file(path: Path, on_wait: Callable[[], None]) -> Iterator[None]:
    """Other processes that would change the file wait for this block, or for this one's end."""
    path = path.resolve()
    # It stays. Were it removed, one who waits and one who comes later would lock different files.
    lock = filelock.FileLock(path.with_name(f".{path.name}.lock"), mode=0o666)
    try:
        held = lock.acquire(blocking=False)
    except filelock.Timeout:
        on_wait()
        held = lock.acquire()
    with held:
        yield
