"""Settling what spellings with two meanings, such as 1,234 and 03/04/2024, mean in one table.

Deciding from counts over all rows means that no value depends on their order, or on a batch's end.
"""

from collections import Counter
from collections.abc import Mapping
from typing import cast

import numpy as np
import pandas as pd

from demur.columns.date_order import OrderEvidence
from demur.columns.dates import DateColumn
from demur.columns.mark_evidence import ENOUGH, MarkEvidence, settle_marks
from demur.columns.marks import POINT
from demur.columns.notation import Notation
from demur.columns.numbers import NumberColumn

Parser = NumberColumn | DateColumn


class Survey:
    """Sees a table's columns of numbers and dates, in any number of batches."""

    def __init__(self, notation: Notation) -> None:
        self._notation = notation
        self._marks: dict[str, MarkEvidence] = {}
        self._orders: dict[str, OrderEvidence] = {}

    def add(self, name: str, kind: str, cells: pd.Series, is_guessed: bool = False) -> None:
        values = cells.tolist() if cells.dtype.kind == "O" else []
        texts = [value for value in values if isinstance(value, str)]
        if kind == DateColumn.kind:
            self._orders.setdefault(name, OrderEvidence()).add(texts)
        elif kind == NumberColumn.kind:
            evidence = self._marks.setdefault(name, MarkEvidence(may_be_lists=is_guessed))
            evidence.add(texts)
            if self._notation.separator is None:
                # Whatever read this table has turned cells with a decimal point into floats.
                evidence.proofs[POINT] += _count_fractions(cells, values)

    def comma_lead(self, name: str) -> int:
        return self._marks[name].comma_lead

    def may_hold_lists(self, name: str) -> bool:
        return self._marks[name].may_hold_lists()

    def parsers(self, learnt: Mapping[str, Parser] | None = None) -> dict[str, Parser]:
        """One for each column, with this table's marks or order. `learnt` are a model's."""
        learnt = learnt or {}
        whole = {name for name, column in learnt.items() if column.whole}
        parsers: dict[str, Parser] = {}
        for name, marks in settle_marks(self._marks, self._notation, whole).items():
            parsers[name] = NumberColumn(name, learnt[name].unit if name in learnt else "", marks)
        proofs = sum((evidence.proofs for evidence in self._orders.values()), Counter[str]())
        for name, evidence in self._orders.items():
            known = cast(DateColumn, learnt.get(name, DateColumn(name)))
            order = self._notation.date_order or evidence.order(name, proofs, known.date_order)
            evidence.warn_of_assumed_order(name)
            last_year = self._notation.last_year or known.last_year
            if last_year is None and name not in learnt:
                last_year = evidence.last_year(name, order)
            parsers[name] = DateColumn(name, order, last_year)
        return parsers


def _count_fractions(cells: pd.Series, objects: list) -> int:
    """A whole column of floats counts once, so that it cannot outvote the cells of another."""
    if cells.dtype.kind == "f":
        return int((np.abs(np.modf(cells.to_numpy(float, na_value=np.nan))[0]) > 0).any())
    return min(sum(isinstance(value, float) and value % 1 > 0 for value in objects), ENOUGH)
