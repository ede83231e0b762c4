"""A file or a folder as the inputs and targets of a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from demur.columns.names import match_names, name_key
from demur.data.table_file import TableFile, open_table
from demur.data.tables import load_table
from demur.encoding.encoder import Encoder
from demur.encoding.images.filing import TESTS, is_inspection_set
from demur.encoding.images.listing import remember_folder
from demur.errors import InputError
from demur.io.images.folders import holds_images, read_images
from demur.io.tables.options import ReadOptions
from demur.notices import log
from demur.paths import user_path
from demur.tasks.target import (
    CLASSIFICATION,
    MULTI_TARGET,
    NOVELTY,
    REGRESSION,
    Target,
    check_applies,
)
from demur.tasks.target_column import read_target
from demur.wording import aligned, listed, quoted

Batches = Iterator[tuple[pd.DataFrame, Any]]
"""The columns to pass through, and the inputs to score."""


class TrainingData(NamedTuple):
    X: Any
    y: Any
    task: str


@dataclass(frozen=True)
class DataSource(ABC):
    path: Path
    reading: ReadOptions
    extra_columns: Sequence[str] = ()
    """To read beside a model's own, if the file has them."""

    @abstractmethod
    def for_fitting(
        self, targets: Sequence[str], task: str | None, kinds: Mapping[str, str]
    ) -> TrainingData: ...

    @abstractmethod
    def inputs(self, encoder: Encoder | None = None) -> Any:
        """Under the model's column names."""

    @abstractmethod
    def labelled(
        self,
        encoder: Encoder,
        target: Target | None,
        asked: Sequence[str],
        usual: Sequence[str],
        max_rows: int | None = None,
    ) -> tuple[Any, Any]:
        """The inputs, and the targets in the model's own spelling.

        The targets are those `asked` for by name, or else any under the `usual` names. A missing
        one is NaN or None. Of more than `max_rows` rows, a random sample is read.
        """

    @abstractmethod
    def batches(
        self, encoder: Encoder, typed: bool
    ) -> AbstractContextManager[tuple[int, Callable[[], Batches]]]:
        """How many inputs there are, and what reads them in batches, as often as need be."""


def open_data(
    path: Path | str, reading: ReadOptions | None = None, extra_columns: Sequence[str] = ()
) -> DataSource:
    source = ImageSource if holds_images(path) else TableSource
    return source(Path(path), reading or ReadOptions(), extra_columns)


def _needs_target(targets: Sequence[str], task: str | None) -> bool:
    if task == NOVELTY and targets:
        raise InputError(f"--target does not apply to {task}. Leave a column out with --ignore.")
    return task != NOVELTY


def _check_reads_files(encoder: Encoder | None) -> None:
    if encoder is not None and encoder.kind == "tensor":
        raise InputError("This model was fitted on a torch Dataset, so only Python can feed it.")


def _sample(n_rows: int, max_rows: int | None) -> Any:
    """Which rows to read, or None for all."""
    if max_rows is None or n_rows <= max_rows:
        return None
    return np.sort(np.random.default_rng(0).choice(n_rows, max_rows, replace=False))


def _check_asked(target: Target | None, asked: Sequence[str]) -> None:
    check_applies(target, y=bool(asked))
    if target is not None and len(asked) not in (0, count := len(target.names) or 1):
        raise InputError(f"This model has {count} target(s), so give --target {count} time(s).")


def _in_order(asked: Sequence[str], own: Sequence[str]) -> list[str]:
    """A column that has the name of one of a model's `own` targets is that one."""
    if not (asked and own):
        return list(asked)
    by_key = {name_key(name): name for name in asked}
    others = iter(name for name in asked if name_key(name) not in map(name_key, own))
    return [by_key.get(name_key(name)) or next(others, name) for name in own]


def _only(targets: Sequence[str]) -> str | None:
    if len(targets) > 1:
        raise InputError("For several targets, list the images and their targets in a table.")
    return next(iter(targets), None)


def _one_target(frame: pd.DataFrame, name: str, task: str | None) -> tuple[pd.Series, str]:
    y, chosen, why = read_target(frame, name, task)
    guess = "" if task else f", as it {why} (change with --task classification or regression)"
    log(f"Target {quoted(name)}: {chosen}{guess}.")
    return y, chosen


def _several(frame: pd.DataFrame, names: Sequence[str], task: str | None) -> tuple[Any, str]:
    if task == CLASSIFICATION:
        raise InputError("Only regression takes several targets. Fit a classifier for each.")
    columns = {}
    for name in names:
        columns[name], chosen, why = read_target(frame, name, task)
        if chosen != REGRESSION:
            raise InputError(
                f"Several targets must all be numbers, but {quoted(name)} {why}. Fit a model for "
                "each, or if they are numbers, add --task regression."
            )
    log(f"Targets {listed(list(names))}: {MULTI_TARGET}.")
    return pd.DataFrame(columns), REGRESSION


class TableSource(DataSource):
    """A table file, which may list images. A frame's index holds the rows' lines in the file."""

    def _check_rows(self, n_rows: int) -> None:
        if not n_rows:
            raise InputError(f"{self.path} has a header but no rows.")

    @contextmanager
    def _open(
        self, encoder: Encoder, kinds: Mapping[str, str] | None = None, targets: Sequence[str] = ()
    ) -> Iterator[TableFile]:
        _check_reads_files(encoder)
        extra = {**dict.fromkeys([*self.extra_columns, *encoder.extra_columns]), **(kinds or {})}
        with open_table(self.path, encoder.schema, self.reading, extra, targets) as table:
            self._check_rows(table.n_rows)
            yield table

    def for_fitting(
        self, targets: Sequence[str], task: str | None, kinds: Mapping[str, str]
    ) -> TrainingData:
        if _needs_target(targets, task) and not targets:
            raise InputError(
                "Say which column to predict, with --target COL. With none, use --task novelty."
            )
        for target in targets:
            if name_key(target) in map(name_key, kinds):
                raise InputError(f"{quoted(target)} is the target. Say what it is with --task.")
        if task == REGRESSION:
            kinds = {**kinds, **dict.fromkeys(targets, "number")}
        frame, names, understood = load_table(self.path, self.reading, kinds, targets)
        self._check_rows(len(frame))
        if names and frame.shape[1] <= len(names):
            raise InputError(f"{self.path} has no column but the target. Is --separator right?")
        log(f"Read {len(frame):,} rows and {frame.shape[1]:,} columns from {self.path}.")
        if understood:
            log(aligned(((what, guess, f"({flag})") for what, guess, flag in understood), "  "))
        if not names:
            return TrainingData(frame, None, NOVELTY)
        y, chosen = (
            _one_target(frame, names[0], task) if len(names) == 1 else _several(frame, names, task)
        )
        for name in names:
            del frame[name]
        return TrainingData(frame, y, chosen)

    def inputs(self, encoder: Encoder | None = None) -> pd.DataFrame:
        if encoder is None:
            frame = load_table(self.path, self.reading).frame
            self._check_rows(len(frame))
            return frame
        with self._open(encoder) as table:
            return remember_folder(table.load(), self.path)

    def labelled(
        self,
        encoder: Encoder,
        target: Target | None,
        asked: Sequence[str],
        usual: Sequence[str],
        max_rows: int | None = None,
    ) -> tuple[Any, Any]:
        _check_asked(target, asked)
        names = _in_order(asked, target.names if target else ()) or list(usual)
        kinds = dict.fromkeys(names, target.column_kind) if target else {}
        with self._open(encoder, kinds, asked) as table:
            frame = remember_folder(table.load(_sample(table.n_rows, max_rows)), self.path)
        if target is None or not any(name in frame for name in names):
            return frame, None
        match_names(names, list(frame.columns))
        y = target.from_cells(frame, names if target.names else names[0])
        return frame.drop(columns=names), y

    @contextmanager
    def batches(self, encoder: Encoder, typed: bool) -> Iterator[tuple[int, Callable[[], Batches]]]:
        def parts() -> Batches:
            for passed, values in table.stream(typed):
                remember_folder(values, self.path)
                for start in range(0, len(values), encoder.batch_size):
                    rows = slice(start, start + encoder.batch_size)
                    yield passed[rows].reset_index(drop=True), values[rows]

        with self._open(encoder) as table:
            yield table.n_rows, parts


class ImageSource(DataSource):
    """A folder of images, one image, or a file of arrays."""

    def _read(
        self, encoder: Encoder | None, target: str | None = None, part: str = TESTS
    ) -> tuple[Any, Any]:
        """Of an inspection set, only one `part`."""
        _check_reads_files(encoder)
        if encoder is not None and encoder.schema is not None:
            raise InputError(
                f"This model was trained on a table, and {self.path} is not a table file."
            )
        path = user_path(self.path)
        images, labels = read_images(path / part if is_inspection_set(path) else path, target)
        if not len(images):
            raise InputError(f"{self.path} holds no images.")
        return images, labels

    def for_fitting(
        self, targets: Sequence[str], task: str | None, kinds: Mapping[str, str]
    ) -> TrainingData:
        if task is None and not targets and is_inspection_set(user_path(self.path)):
            log(f"{self.path} has only good images to train on, so the task is novelty.")
            task = NOVELTY
        needs_target = _needs_target(targets, task)
        images, labels = self._read(None, _only(targets), "" if needs_target else "train")
        found = f"Found {len(images):,} images in {self.path}"
        if not needs_target:
            log(f"{found}.")
            return TrainingData(images, None, NOVELTY)
        if labels is None:
            raise InputError(
                f"The images in {self.path} have no labels. Put each class in a subfolder, list "
                "paths and targets in a table, or name an array of labels with --target. "
                "If all of them are good examples, use --task novelty."
            )
        if not self.path.is_dir():
            y, task, _ = read_target(pd.DataFrame({"label": labels}), "label", task)
            labels = y.to_numpy()
        what = "quantities" if task == REGRESSION else f"{pd.Series(labels).nunique():,} classes"
        log(f"{found}, labelled with {what} (see --task).")
        return TrainingData(images, labels, task or CLASSIFICATION)

    def inputs(self, encoder: Encoder | None = None) -> Any:
        return self._read(encoder)[0]

    def labelled(
        self,
        encoder: Encoder,
        target: Target | None,
        asked: Sequence[str],
        usual: Sequence[str],
        max_rows: int | None = None,
    ) -> tuple[Any, Any]:
        _check_asked(target, asked)
        images, labels = self._read(encoder, _only(asked))
        if (rows := _sample(len(images), max_rows)) is not None:
            images = [images[row] for row in rows]
            labels = None if labels is None else labels[rows]
        if target is None or target.names or labels is None:
            return images, None
        if self.path.is_dir():
            try:
                target.from_cells(pd.DataFrame({"label": labels}), "label")
            except InputError:
                return images, None  # The folders' names are not meant as targets.
        return images, labels

    @contextmanager
    def batches(self, encoder: Encoder, typed: bool) -> Iterator[tuple[int, Callable[[], Batches]]]:
        def parts() -> Batches:
            for start in range(0, len(images), encoder.batch_size):
                part = images[start : start + encoder.batch_size]
                yield places(part, start), part

        images = self.inputs(encoder)
        yield len(images), parts


def places(images: Any, start: int = 0) -> pd.DataFrame:
    """A column that says which image each row is about."""
    if isinstance(images, np.ndarray):
        return pd.DataFrame({"image": np.arange(start, start + len(images))})
    return pd.DataFrame({"path": [spelled(path or "") for path in images]})


def spelled(path: Path | str) -> str:
    """A name that is not UTF-8 could not be written."""
    return str(path).encode(errors="backslashreplace").decode()
