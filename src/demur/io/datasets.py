"""A file or a folder as the inputs and targets of a model."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from demur.encoding.encoder import Encoder
from demur.encoding.images.listing import remember_folder
from demur.encoding.schema.text import name_key, quoted
from demur.errors import InputError
from demur.io.images.folders import holds_images, read_images
from demur.io.tables import ReadOptions, TableFile, open_table
from demur.notes import aligned
from demur.tasks import TASKS, Classification, Task
from demur.tasks.target_column import parsed_as, read_target

Batches = Iterator[tuple[pd.DataFrame, Any]]
"""The columns to pass through, and the inputs to score."""


class TrainingData(NamedTuple):
    X: Any
    y: Any
    task: str
    notices: list[str]
    """How the data was understood."""


@dataclass(frozen=True)
class DataSource(ABC):
    path: Path
    reading: ReadOptions | None = None
    also: Sequence[str] = ()
    """Columns to read beside a model's own, if the file has them."""

    @abstractmethod
    def for_fitting(
        self, target: str | None, task: str | None, kinds: Mapping[str, str]
    ) -> TrainingData: ...

    @abstractmethod
    def inputs(self, encoder: Encoder | None) -> Any:
        """Under the model's column names."""

    @abstractmethod
    def labelled(
        self,
        encoder: Encoder,
        task: Task,
        target: str | None,
        usual: str | None,
        max_rows: int | None = None,
    ) -> tuple[Any, Any]:
        """The inputs, and the targets in the model's own spelling: those called `target`, or else
        any in the `usual` place. A missing one is NaN or None. An unknown label stays as it is.

        Of more than `max_rows` rows, a random sample is read.
        """

    @abstractmethod
    def batches(self, encoder: Encoder, typed: bool) -> AbstractContextManager[tuple[int, Batches]]:
        """How many inputs there are, and the inputs in batches."""


def open_data(
    path: Path | str, reading: ReadOptions | None = None, also: Sequence[str] = ()
) -> DataSource:
    return (ImageSource if holds_images(path) else TableSource)(Path(path), reading, also)


def _needs_target(target: str | None, task: str | None) -> bool:
    if task is None or TASKS[task].has_targets():
        return True
    if target is not None:
        raise InputError(f"--target does not apply to {task}. Leave a column out with --ignore.")
    return False


def _some(n_rows: int, count: int) -> Any:
    return np.sort(np.random.default_rng(0).choice(n_rows, count, replace=False))


class TableSource(DataSource):
    """A table file, which may list images. A frame's index holds the rows' lines in the file."""

    @contextmanager
    def _open(self, encoder: Encoder | None, **options: Any) -> Iterator[TableFile]:
        with open_table(
            self.path,
            self.reading,
            schema=encoder.schema if encoder else None,
            also=self.also,
            **options,
        ) as table:
            if not table.n_rows:
                raise InputError(f"{self.path} has a header but no rows.")
            yield table

    def for_fitting(
        self, target: str | None, task: str | None, kinds: Mapping[str, str]
    ) -> TrainingData:
        needs_target = _needs_target(target, task)
        if needs_target and target is None:
            raise InputError(
                "Say which column to predict, with --target COL. With none, use --task novelty."
            )
        if target and name_key(target) in map(name_key, kinds):
            raise InputError(f"{quoted(target)} is the target. Say what it is with --task.")
        with self._open(
            None, kinds={**kinds, **(parsed_as(target, task) if target else {})}, target=target
        ) as table:
            frame, name, guesses = table.load(), table.target or target, table.understood
        if needs_target and frame.shape[1] < 2:
            raise InputError(f"{self.path} has no column but the target. Is --separator right?")
        notices = [f"Read {len(frame):,} rows and {frame.shape[1]:,} columns from {self.path}."]
        if guesses:
            notices.append(aligned(((a, b, f"({flag})") for a, b, flag in guesses), "  "))
        if name is None:
            return TrainingData(remember_folder(frame, self.path), None, str(task), notices)
        y, chosen, why = read_target(frame, name, task)
        guess = "" if task else f", as it {why} (change with --task classification or regression)"
        del frame[name]
        notices.append(f"Target {quoted(name)}: {chosen}{guess}.")
        return TrainingData(remember_folder(frame, self.path), y, chosen, notices)

    def inputs(self, encoder: Encoder | None) -> pd.DataFrame:
        with self._open(encoder) as table:
            return self._load(table, None)

    def _load(self, table: TableFile, max_rows: int | None) -> pd.DataFrame:
        if max_rows is None or table.n_rows <= max_rows:
            return remember_folder(table.load(), self.path)
        # Only one batch of the file is in memory at a time.
        chosen, parts = _some(table.n_rows, max_rows), []
        for _, values in table.stream():
            parts.append(values.iloc[chosen[(chosen >= 0) & (chosen < len(values))]])
            chosen -= len(values)
        return remember_folder(pd.concat(parts, ignore_index=True), self.path)

    def labelled(
        self,
        encoder: Encoder,
        task: Task,
        target: str | None,
        usual: str | None,
        max_rows: int | None = None,
    ) -> tuple[Any, Any]:
        task.require(y=target is not None)
        name = target or usual
        kinds = {name: task.cell_kind} if name else None
        with self._open(encoder, target=name, kinds=kinds, needs_target=bool(target)) as table:
            frame, name = self._load(table, max_rows), table.target
        if name is None:
            return frame, None
        return frame.drop(columns=name), task.from_cells(frame, name)

    @contextmanager
    def batches(self, encoder: Encoder, typed: bool) -> Iterator[tuple[int, Batches]]:
        def parts() -> Batches:
            for passed, values in table.stream(typed):
                remember_folder(values, self.path)
                for start in range(0, len(values), encoder.batch_size):
                    rows = slice(start, start + encoder.batch_size)
                    yield passed[rows].reset_index(drop=True), values[rows]

        with self._open(encoder) as table:
            yield table.n_rows, parts()


class ImageSource(DataSource):
    """A folder of images, one image, or a file of arrays."""

    def _read(self, encoder: Encoder | None, target: str | None = None) -> tuple[Any, Any]:
        if encoder is not None and encoder.schema is not None:
            raise InputError(
                f"This model was trained on a table, and {self.path} is not a table file."
            )
        images, labels = read_images(self.path, target)
        if not len(images):
            raise InputError(f"{self.path} holds no images.")
        return images, labels

    def for_fitting(
        self, target: str | None, task: str | None, kinds: Mapping[str, str]
    ) -> TrainingData:
        needs_target, (images, labels) = _needs_target(target, task), self._read(None, target)
        if not needs_target:
            return TrainingData(
                images, None, str(task), [f"Found {len(images):,} images in {self.path}."]
            )
        if labels is None:
            raise InputError(
                f"The images in {self.path} have no labels. Put each class in a subfolder, list "
                "paths and targets in a table, or name an array of labels with --target. "
                "If all of them are good examples, use --task novelty."
            )
        if not self.path.is_dir():
            y, task, _ = read_target(pd.DataFrame({"label": labels}), "label", task)
            labels = y.to_numpy()
        task = task or Classification.name
        found = f"Found {len(images):,} images in {self.path}, labelled with"
        notice = f"{found} {TASKS[task].describe(labels)} (see --task)."
        return TrainingData(images, labels, task, [notice])

    def inputs(self, encoder: Encoder | None) -> Any:
        return self._read(encoder)[0]

    def labelled(
        self,
        encoder: Encoder,
        task: Task,
        target: str | None,
        usual: str | None,
        max_rows: int | None = None,
    ) -> tuple[Any, Any]:
        task.require(y=target is not None)
        images, labels = self._read(encoder, target)
        labels = labels if task.has_targets() else None
        if max_rows is not None and len(images) > max_rows:
            rows = _some(len(images), max_rows)
            images, labels = [images[row] for row in rows], None if labels is None else labels[rows]
        if labels is not None and self.path.is_dir():
            try:
                task.from_cells(pd.DataFrame({"label": labels}), "label")
            except InputError:
                return images, None  # The folders' names are not meant as targets.
        return images, labels

    @contextmanager
    def batches(self, encoder: Encoder, typed: bool) -> Iterator[tuple[int, Batches]]:
        images, size = self.inputs(encoder), encoder.batch_size
        parts = ((start, images[start : start + size]) for start in range(0, len(images), size))
        yield len(images), ((places(part, start), part) for start, part in parts)


def places(images: Any, start: int = 0) -> pd.DataFrame:
    """A column that says which image each row is about."""
    if isinstance(images, np.ndarray):
        return pd.DataFrame({"image": np.arange(start, start + len(images))})
    # A name that is not UTF-8 could not be written.
    names = [str(path or "").encode(errors="backslashreplace").decode() for path in images]
    return pd.DataFrame({"path": names})
