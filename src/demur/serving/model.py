"""The model that is being served, and its replacement when its file changes."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from demur.analysis.interface import InputColumn, example_results, input_columns
from demur.errors import DemurError
from demur.estimators.base import Estimator, assessor_of, rate_for
from demur.notices import silenced
from demur.storage.description import describe_file
from demur.torch_settings import in_standard_torch
from demur.trust.assessor import Assessor

LOGGER = logging.getLogger("demur.serve")
SECONDS_BETWEEN_LOOKS = 0.5


@dataclass(frozen=True)
class Served:
    """One version of the model. A request keeps the one that it began with."""

    model: Assessor
    usual_rate: float
    facts: dict[str, Any]
    columns: list[InputColumn]
    example: pd.DataFrame
    """The results for a made-up input."""

    @classmethod
    @in_standard_torch
    def open(cls, path: Path, load: Callable[[Path], Estimator]) -> "Served":
        """It is tried out here, so that no request is the first to find a fault, or has to wait."""
        estimator = load(path)
        model = assessor_of(estimator)
        rate = rate_for(estimator, None)
        with silenced():
            example = example_results(model, model.alarm_request(rate))
        return cls(model, rate, describe_file(path)[0], input_columns(model), example)


class WatchedModel:
    def __init__(self, path: Path, load: Callable[[Path], Estimator]) -> None:
        self.path = path
        self._load = load
        self._seen = self._stamp()
        self.served = Served.open(path, load)
        self.version = 1
        self.is_stale = False
        """Whether the file is another one by now, which cannot be opened."""

    def _stamp(self) -> tuple[int, ...] | None:
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def look(self) -> None:
        """A file that is still being copied fails to open, and is tried again as it grows."""
        if (stamp := self._stamp()) == self._seen:
            return
        self._seen = stamp
        try:
            self.served = Served.open(self.path, self._load)
        except Exception as error:
            # Whatever is wrong with it, the service must go on.
            cause = error if isinstance(error, DemurError) else type(error).__name__
            LOGGER.warning("Keeping the old model. %s", cause)
            self.is_stale = True
            return
        self.version += 1
        self.is_stale = False
        LOGGER.info("Now serving the new %s.", self.path)

    @contextmanager
    def watching(self) -> Iterator[None]:
        stopped = threading.Event()

        def watch() -> None:
            while not stopped.wait(SECONDS_BETWEEN_LOOKS):
                self.look()

        thread = threading.Thread(target=watch, name="demur-watcher", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()
