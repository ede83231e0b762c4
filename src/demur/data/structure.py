"""How rows depend on one another: in groups, or in time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.arrays import without_tensors
from demur.columns.frames import as_frame, place
from demur.columns.index import has_column, with_times_of_index
from demur.columns.learning import with_precision
from demur.columns.names import find_name
from demur.columns.notation import Notation
from demur.columns.reading import with_date_order
from demur.columns.schema import parser_from_json, parser_to_json
from demur.columns.survey import Parser
from demur.columns.text import cell_text, distinct
from demur.columns.typed import TypedColumn, type_column
from demur.errors import InputError
from demur.saved import Saved, Tree
from demur.tasks.target_column import parse_quantities
from demur.wording import quoted


class Fact(NamedTuple):
    """One value for each row, beside its inputs."""

    cells: pd.DataFrame
    """With one column."""
    column: str | None
    """Its name among the inputs, if it is there."""

    @property
    def values(self) -> pd.Series:
        return self.cells.iloc[:, 0]


def named_frame(X: Any) -> pd.DataFrame | None:
    """`as_frame`, if `X` has columns that can be named."""
    return as_frame(X) if hasattr(X, "columns") or isinstance(X, dict) else None


def read_fact(frame: pd.DataFrame | None, given: Any, argument: str, n_rows: int) -> Fact:
    """What an argument holds: a column of `frame` by its name, or an array."""
    if isinstance(given, str):
        if frame is None:
            raise InputError(
                f"{argument} names the column {quoted(given)}, but X has no named columns."
            )
        name = find_name(given, list(frame.columns))
        return Fact(frame[[name]], name)
    given = without_tensors(given)
    values = given if isinstance(given, pd.Series | pd.Index) else np.asarray(given)
    if values.shape != (n_rows,):
        raise InputError(
            f"{argument} must be a column's name, or hold one value for each of the {n_rows:,} "
            f"rows; its shape is {values.shape}."
        )
    cells = pd.Series(values).reset_index(drop=True)
    own_name = getattr(given, "name", None)
    if frame is not None and isinstance(own_name, str) and own_name in frame:
        own = Fact(frame[[own_name]], own_name)
        if own.values.astype(object).equals(cells.astype(object)):
            return own
    return Fact(cells.to_frame(argument), None)


def _refuse(fact: Fact, faulty: NDArray[np.bool_], fault: str) -> None:
    if faulty.any():
        raise InputError(
            f"{place(fact.cells, int(faulty.argmax()))} {fault} in {quoted(fact.values.name)} "
            f"({faulty.sum():,} row(s) in all). Fill it in, or leave the row out."
        )


class Coded(NamedTuple):
    codes: NDArray[np.int64]
    """Each row's group, or the rank of its time."""
    name: Callable[[int], str]
    """A code as the user writes it."""
    times: NDArray[np.float64] | None = None
    """Each row's time as a number, by which batches can be compared."""


@dataclass(frozen=True)
class Grouping(Saved):
    keys = "column"
    column: str | None

    def read(self, fact: Fact) -> Coded:
        positions, values = distinct(fact.values)
        labels = np.array([*(cell_text(value) or None for value in values), None])
        codes, names = pd.factorize(labels[positions])
        _refuse(fact, codes < 0, "has no group")
        return Coded(codes, names.__getitem__)


@dataclass(frozen=True)
class Timeline:
    column: str | None
    parser: Parser

    @classmethod
    def fit(cls, fact: Fact, notation: Notation, typed: TypedColumn | None = None) -> Self:
        """`typed` is the column, if it is among the inputs and so has been typed already."""
        name = str(fact.values.name)
        if typed is None or typed.parser is None:
            typed = type_column(name, fact.values, None, notation, may_be_ids=True)
        if typed.parser is None:
            raise InputError(
                f"time must be dates or numbers, but {quoted(name)} holds labels such as "
                f"{quoted(fact.values.iloc[0])}."
            )
        parser = with_precision(typed.parser, typed.read()[0])
        return cls(fact.column, with_date_order(parser, fact.cells))

    def read(self, fact: Fact) -> Coded:
        times = self.parser.read(fact.values)[0]
        _refuse(fact, np.isnan(times), "has no time that can be read")
        distinct_times, ranks = np.unique(times, return_inverse=True)
        return Coded(ranks, lambda rank: self.parser.show(distinct_times[rank]), times)

    def to_tree(self) -> Tree:
        return {"column": self.column, "parser": parser_to_json(self.parser)}

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        return cls(tree["column"], parser_from_json(tree["parser"]))


@dataclass(frozen=True)
class Weighting(Saved):
    keys = "column"
    column: str | None

    def read(self, fact: Fact, notation: Notation) -> NDArray[np.float64]:
        weights = parse_quantities("sample_weight", fact.values, notation)[0]
        if (faulty := ~((weights >= 0) & np.isfinite(weights))).any():
            row = int(faulty.argmax())
            raise InputError(
                f"{place(fact.cells, row)}: a sample weight must be a number of at least zero; "
                f"got {quoted(fact.values.iloc[row])}."
            )
        if not weights.any():
            raise InputError("Every sample weight is zero, so no row counts.")
        return weights

    def find(self, X: Any, n_rows: int, given: Any) -> NDArray[np.float64]:
        """From the argument, or else from the column that the fit had."""
        if given is None and not has_column(X, self.column):
            where = f"the column {quoted(self.column)}, or " if self.column else ""
            raise InputError(
                f"This model was fitted with weights, so these rows need theirs: {where}"
                "sample_weight=."
            )
        given = self.column if given is None else given
        return self.read(read_fact(named_frame(X), given, "sample_weight", n_rows), Notation())


@dataclass(frozen=True)
class Dependence(Saved):
    """Each row's group, the rank of its time, and its weight. Independent rows have none."""

    keys = "groups times weights"
    groups: Tensor | None = None
    times: Tensor | None = None
    weights: Tensor | None = None

    @classmethod
    def of(cls, groups: Any, times: Any, weights: Any = None) -> Self:
        """From arrays."""
        if weights is not None and len(np.unique(weights)) < 2:
            weights = None
        parts = (groups, times, weights)
        return cls(*(None if part is None else torch.tensor(part) for part in parts))

    @property
    def codes(self) -> Tensor | None:
        """The groups or the times, whichever there are."""
        return self.times if self.groups is None else self.groups

    def take(self, which: Any) -> "Dependence":
        parts = (self.groups, self.times, self.weights)
        return Dependence(*(None if part is None else part[which] for part in parts))


@dataclass(frozen=True)
class Structure(Saved):
    """Where a model finds the groups, the times and the weights of new rows."""

    keys = "groups time weights"
    groups: Grouping | None = None
    time: Timeline | None = None
    weights: Weighting | None = None

    @property
    def kind(self) -> str:
        """What the fit split by: "groups", "time", or "" for neither."""
        if self.groups is not None:
            return "groups"
        return "" if self.time is None else "time"

    @property
    def column(self) -> str | None:
        source = self.groups or self.time
        return None if source is None else source.column

    def find(self, X: Any, n_rows: int, groups: Any = None, time: Any = None) -> Coded | None:
        """From the argument, or else from the column that the fit had, if `X` has it."""
        for name, value in {"groups": groups, "time": time}.items():
            if value is not None and name != self.kind:
                raise InputError(f"This model was not fitted with {name}. Pass it to fit first.")
        given = time if groups is None else groups
        wanted = time if isinstance(time, str) else self.column
        if self.time is not None and wanted is not None:
            is_own_date = wanted == self.column and self.time.parser.kind == "date"
            X = with_times_of_index(X, wanted, takes_any_dates=is_own_date)
        if given is None and not has_column(X, self.column):
            return None
        fact = read_fact(named_frame(X), self.column if given is None else given, self.kind, n_rows)
        if self.groups is not None:
            return self.groups.read(fact)
        if self.time is not None and (given is None or fact.column == self.column):
            return self.time.read(fact)
        return Timeline.fit(fact, Notation()).read(fact)

    def dependence(self, X: Any, n_rows: int, groups: Any, time: Any) -> Dependence:
        """For a model's promises. Rows without times are taken to be in order."""
        found = self.find(X, n_rows, groups, time)
        if self.time is not None:
            return Dependence.of(None, np.arange(n_rows) if found is None else found.codes)
        if self.groups is not None and found is None:
            where = f"the column {quoted(self.column)}, or " if self.column else ""
            raise InputError(
                f"This model was fitted on groups, so these rows need theirs: {where}groups=."
            )
        return Dependence.of(None if found is None else found.codes, None)
