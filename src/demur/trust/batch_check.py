"""Faults that only a whole batch shows: a column that came empty, in other codes or in other units.

Each of its cells may look ordinary alone. But so many rows with one *symptom* are no sample of the
training data, so no promise holds for them, and they are marked.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.stats import binom

from demur.data.structure import Dependence
from demur.encoding.encoder import ColumnView, Encoded
from demur.microaggregation import MIN_ROWS, blurred
from demur.saved import Saved, Tree
from demur.trust.dependence import design_effect
from demur.wording import number

Mask = NDArray[np.bool_]
Counts = Counter[tuple[str, str, str]]
"""By column and symptom: the rows that "have" it, and those that "could". Batches add up."""

SIGNIFICANCE = 1e-6
MIN_BATCH_ROWS = 4
"""No fewer rows can reach that."""
SLACK = 0.02
UNIT_FACTOR = 7.0
"""A little less than the factor between most units."""
SPREAD_FACTOR = 3.0
MIN_DIFFERENT_VALUES = 3
MOST = 0.5
COMMON = 0.1
NEARLY_ALL = 0.98
"""A symptom must be in most of a batch. One that was common is in most of many a sound segment."""
CHANCE_PAIRS = 0.35
"""By chance, half of all pairs of rows have outputs that disagree with their inputs."""

BLANK = "blank"
UNSEEN = "unseen"
SMALL = "small"
LARGE = "large"
FAR = "far"
UNRELATED = "unrelated"
FRACTION = "fraction"


class Symptom(NamedTuple):
    name: str
    has: Mask
    could: Mask
    """The rows that are in a position to have it."""


class Finding(NamedTuple):
    column: str
    symptom: str
    share: float
    rows: Mask
    reason: str


@dataclass(frozen=True)
class Sizes(Saved):
    """Of a column's numbers, zeros aside, to two digits."""

    keys = "small median large spread is_whole"
    small: float
    median: float
    large: float
    spread: float
    is_whole: bool

    @classmethod
    def fit(cls, numbers: NDArray[np.float64]) -> Self | None:
        if len(sizes := _sizes(numbers)) < MIN_ROWS:
            return None
        low, median, high = np.quantile(blurred(sizes), [0.05, 0.5, 0.98])
        small = min(low, median / UNIT_FACTOR)
        large = max(high, median * UNIT_FACTOR)
        spread = _spread(blurred(sizes))
        is_whole = not (sizes % 1).any()
        return cls(_rough(small), _rough(median), _rough(large), _rough(spread), is_whole)

    def symptoms(self, numbers: NDArray[np.float64]) -> Iterator[Symptom]:
        sizes = np.abs(numbers)
        could = sizes > 0
        is_small = could & (sizes < self.small)
        if self.is_whole:
            # Small counts are a part of the data, and not a smaller unit.
            is_small &= sizes % 1 > 0
        yield Symptom(SMALL, is_small, could)
        yield Symptom(LARGE, sizes > self.large, could)

    def may_be_rescaled(self, numbers: NDArray[np.float64], symptom: Symptom) -> bool:
        """A column that is set to one value asks what would be if. One that spreads about as far
        as before has drifted."""
        if len(pd.unique(numbers[symptom.has])) < MIN_DIFFERENT_VALUES:
            return False
        spread = _spread(_sizes(numbers))
        if symptom.name == SMALL:
            return SPREAD_FACTOR * spread <= self.spread
        return spread >= SPREAD_FACTOR * self.spread


def _rough(value: float) -> float:
    return float(f"{value:.1e}")


def _spread(values: NDArray[Any]) -> float:
    return float(np.ptp(np.quantile(values, [0.1, 0.9])))


@dataclass(frozen=True)
class UsualColumn(Saved):
    keys = "name sizes shares effects"
    name: str
    sizes: Sizes | None
    shares: dict[str, float]
    """Of the training rows that had each symptom. Others are not looked for."""
    effects: dict[str, float]
    """How many rows tell as much of each as one would, if rows did not depend on one another."""

    @classmethod
    def fit(cls, name: str, view: ColumnView, dependence: Dependence) -> Self:
        column = cls(name, None if view.numbers is None else Sizes.fit(view.numbers), {}, {})
        for symptom in column.symptoms(view):
            if not symptom.could.any():
                continue
            has = torch.from_numpy(symptom.has[symptom.could])
            column.shares[symptom.name] = round(float(has.double().mean()), 3)
            column.effects[symptom.name] = 1.0
            if has.any():
                rows = dependence.take(torch.from_numpy(symptom.could))
                effect = design_effect(has, rows.groups, rows.times is not None)
                column.effects[symptom.name] = round(effect, 1)
        return column

    def symptoms(self, view: ColumnView) -> Iterator[Symptom]:
        every = np.ones(len(view.is_blank), bool)
        yield Symptom(BLANK, view.is_blank, every)
        if view.is_unseen is not None:
            yield Symptom(UNSEEN, view.is_unseen, every)
        if view.is_far is not None:
            yield Symptom(FAR, view.is_far, every)
        if view.agreement is not None:
            yield Symptom(UNRELATED, view.agreement <= 0, ~np.isnan(view.agreement))
        if view.numbers is not None and self.sizes is not None:
            yield from self.sizes.symptoms(view.numbers)

    def is_too_common(self, symptom: str, n_have: int, n_could: int) -> bool:
        if symptom not in self.shares or n_have < MIN_BATCH_ROWS:
            return False
        share = self.shares[symptom]
        least = MOST if share < COMMON else NEARLY_ALL
        if n_have < (CHANCE_PAIRS if symptom == UNRELATED else least) * n_could:
            return False
        chance = min(1.5 * share + SLACK, (1 + share) / 2)
        effect = self.effects[symptom]
        return bool(binom.sf(n_have // effect - 1, n_could // effect, chance) < SIGNIFICANCE)

    def reason(self, symptom: str, share: float) -> str:
        if symptom == UNRELATED:
            return f"{self.name} no longer follows the inputs, as if it were for other rows"
        here = f"{share:.0%} of this batch"
        before = f"{self.shares[symptom]:.0%} of the training rows"
        if symptom in (SMALL, LARGE) and self.sizes is not None:
            how = "smaller" if symptom == SMALL else "larger"
            return (
                f"{self.name} may be in other units: it is far {how} than the usual "
                f"{number(self.sizes.median)} in {here}, and was in {before}"
            )
        what = {BLANK: "missing", UNSEEN: "a rare or new category", FAR: "at odds with the inputs"}
        return f"{self.name} is {what[symptom]} in {here}, and was in {before}"


def _sizes(numbers: NDArray[np.float64]) -> NDArray[np.float64]:
    sizes = np.abs(numbers)
    return sizes[sizes > 0]


def may_show_faults(encoded: Encoded) -> bool:
    """So that a single row does not wait for a check that can find nothing."""
    schema = encoded.encoder.schema
    has_percents = schema is not None and any(column.unit == "%" for column in schema.numeric)
    return has_percents or len(encoded) >= MIN_BATCH_ROWS


@dataclass(frozen=True)
class BatchCheck:
    columns: list[UsualColumn]

    @classmethod
    def fit(cls, views: Mapping[str, ColumnView], dependence: Dependence) -> Self:
        """Rows in time come oldest first."""
        return cls([UsualColumn.fit(name, view, dependence) for name, view in views.items()])

    def _symptoms(self, views: Mapping[str, ColumnView]) -> Iterator[tuple[UsualColumn, Symptom]]:
        for column in self.columns:
            if (view := views.get(column.name)) is None:
                continue
            if view.bare is not None:
                sizes = np.abs(view.bare)
                yield column, Symptom(FRACTION, (sizes > 0) & (sizes <= 1), sizes > 0)
            yield from ((column, symptom) for symptom in column.symptoms(view))

    def count(self, views: Mapping[str, ColumnView]) -> Counts:
        counts: Counts = Counter()
        for column, symptom in self._symptoms(views):
            n_have = int(symptom.has.sum())
            if symptom.name in (SMALL, LARGE) and column.sizes is not None:
                n_have *= column.sizes.may_be_rescaled(
                    np.asarray(views[column.name].numbers), symptom
                )
            counts[column.name, symptom.name, "have"] = n_have
            counts[column.name, symptom.name, "could"] = int(symptom.could.sum())
        return counts

    def findings(self, views: Mapping[str, ColumnView], counts: Counts | None) -> list[Finding]:
        """`counts` are those of a whole file, if `views` are of a part of it."""
        if counts is None:
            counts = self.count(views)
        found = []
        for column, symptom in self._symptoms(views):
            n_have = counts[column.name, symptom.name, "have"]
            n_could = counts[column.name, symptom.name, "could"]
            if symptom.name == FRACTION and 0 < n_have == n_could:
                reason = (
                    f"{column.name} was in per cent, and this may be a fraction: add the % sign"
                )
            elif column.is_too_common(symptom.name, n_have, n_could):
                reason = column.reason(symptom.name, n_have / n_could)
            else:
                continue
            rows = symptom.has if symptom.name in (BLANK, UNSEEN) else symptom.could
            if symptom.name == UNRELATED:
                rows = np.ones_like(rows)
            found.append(Finding(column.name, symptom.name, n_have / n_could, rows, reason))
        return [finding for finding in found if finding.rows.any()]

    def accepting(self, findings: list[Finding]) -> "BatchCheck":
        """With these findings as usual from now on."""
        columns = []
        for column in self.columns:
            own = (f for f in findings if f.column == column.name and f.symptom in column.shares)
            shares = {finding.symptom: round(finding.share, 3) for finding in own}
            columns.append(replace(column, shares=column.shares | shares))
        return BatchCheck(columns)

    def to_tree(self) -> Tree:
        return {"columns": [column.to_tree() for column in self.columns]}

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        return cls([UsualColumn.from_tree(column) for column in tree["columns"]])
