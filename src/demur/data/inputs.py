"""The user's inputs, read: a typed table, images, or the items of a Dataset."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import _safe_indexing

from demur.columns.frames import as_frame, is_unnamed
from demur.columns.learning import TypedTable
from demur.columns.names import match_names, resolve_kinds
from demur.columns.typed import TypedColumn
from demur.encoding.images.collection import Images, is_images
from demur.encoding.images.filing import are_filed_as_good
from demur.encoding.images.listing import image_column, images_of
from demur.encoding.table.calendar import CalendarBlock
from demur.encoding.table.encoder import BLOCKS
from demur.encoding.table.series import SeriesBlock
from demur.encoding.table.text import as_text_column
from demur.encoding.tensors.items import Items
from demur.errors import InputError
from demur.notices import log
from demur.wording import quoted


class Inputs(ABC):
    kind: ClassVar[str]
    given: Any
    """As the user gave them."""
    rows: Any
    """In a form for `take_rows`. Any reference inputs come last."""
    columns: Mapping[str, str] | None = None
    """The kinds that were named for a table's columns."""

    @abstractmethod
    def hashes(self, only_used: bool) -> NDArray[np.uint64] | None:
        """A hash of each row, if duplicates can be found cheaply."""

    @property
    def typed(self) -> Any:
        """As an encoder takes them."""
        return self.rows

    def faults(self) -> dict[int, str]:
        """The rows that a fit should skip, and why."""
        return {}

    def without_known_faults(self, rows: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Which of `rows` a detector of novelty may learn as good."""
        return np.ones(len(rows), bool)


@dataclass
class TableInputs(Inputs):
    kind = "table"
    given: Any
    rows: pd.DataFrame
    table: TypedTable
    columns: Mapping[str, str] = field()

    @property
    def typed(self) -> pd.DataFrame:
        return self.table.frame

    def with_columns(self, changed: Mapping[str, TypedColumn]) -> "TableInputs":
        table = replace(self.table, columns={**self.table.columns, **changed})
        return replace(self, table=table)

    def hashes(self, only_used: bool) -> NDArray[np.uint64] | None:
        """Never of a row number, which would set every row apart."""
        used = self.table.used_kinds()
        names = [
            name
            for name, column in self.table.columns.items()
            if name in used or (column.guess.kind == "category" and not only_used)
        ]
        frame = self.table.frame[names or list(self.table.frame)]
        try:
            return pd.util.hash_pandas_object(frame, index=False).to_numpy()
        except (TypeError, UnicodeError):
            return None  # A cell is a list or the like, which reading the column will name.


class ImageInputs(Inputs):
    kind = "image"

    def __init__(self, given: Any, rows: Any) -> None:
        self.given = given
        self.rows = rows
        self.images = Images(rows)

    def hashes(self, only_used: bool) -> NDArray[np.uint64]:
        return self.images.survey.hashes

    def faults(self) -> dict[int, str]:
        faults = self.images.survey.faults
        if len(faults) == len(self.images):
            raise InputError(f"None of the {len(faults):,} images can be read: {faults[0]}.")
        return faults

    def without_known_faults(self, rows: NDArray[np.int64]) -> NDArray[np.bool_]:
        return are_filed_as_good([self.rows[row] for row in rows])


@dataclass
class TensorInputs(Inputs):
    kind = "tensor"
    given: Any
    rows: Items

    def hashes(self, only_used: bool) -> NDArray[np.uint64]:
        return self.rows.hashes

    def faults(self) -> dict[int, str]:
        return self.rows.survey.faults


def take_rows(rows: Any, positions: Any) -> Any:
    """Some of `Inputs.rows`."""
    return rows.take(positions) if isinstance(rows, Items) else _safe_indexing(rows, positions)


def find_images(X: Any, columns: Mapping[str, str] | None) -> Any:
    """The images that `X` holds or lists, or None for a table."""
    if hasattr(X, "columns") and not isinstance(X, pd.DataFrame):
        X = as_frame(X)
    if isinstance(X, pd.DataFrame) and (name := image_column(X, columns or ())) is not None:
        others = " The other columns are not used (to use only those, --ignore this one)."
        log(f"Column {quoted(name)} lists images.{others if X.shape[1] > 1 else ''}")
        return images_of(X, name).items
    if not is_images(X) or (columns and isinstance(X, pd.DataFrame)):
        return None
    if columns:
        raise InputError("columns describes a table, but these inputs are images.")
    return images_of(X).items


def unnamed_table(X: Any) -> pd.DataFrame:
    """An array, a list of rows, or flat texts."""
    name = getattr(X, "name", None)
    return as_frame(as_text_column(X, name if isinstance(name, str) and name else "text"))


def named_kinds(X: Any, frame: pd.DataFrame, columns: Mapping[str, str] | None) -> dict[str, str]:
    if not columns and as_text_column(X, "") is not X:
        # Flat texts are text, however often they repeat.
        return {frame.columns[0]: "text"}
    return resolve_kinds(
        columns, list(frame.columns), BLOCKS.keys() - {CalendarBlock.kind, SeriesBlock.kind}
    )


def with_more_rows(
    frame: pd.DataFrame, more: Any, unneeded: Collection[str | None]
) -> pd.DataFrame:
    """`more` may lack the columns that are `unneeded`."""
    more = as_frame(as_text_column(more, frame.columns[0]))
    if is_unnamed(more) and more.shape[1] == frame.shape[1]:
        more = more.set_axis(frame.columns, axis=1)
    names = [name for name in frame if name not in unneeded]
    more = more.iloc[:, match_names(names, list(more.columns))].set_axis(names, axis=1)
    longer = pd.concat([frame, more], ignore_index=True)
    longer.attrs = frame.attrs
    return longer
