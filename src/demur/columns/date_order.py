"""What a column's cells say about the order of day and month, and what they leave open."""

import re
from collections import Counter
from collections.abc import Iterable

from demur.columns.centuries import latest_year, this_year
from demur.columns.date_spellings import DAY_FIRST, MONTH_FIRST, YEAR_FIRST, date_parts
from demur.errors import InputError
from demur.notices import warn
from demur.wording import option_hint, quoted

_MAY_BE_OPEN = re.compile(r"^(?!\d{4}-)(?:.*\d(?:[-/., ].*|\w{3,9})\d\d|.{1,12}\D\d\d\s*$)", re.S)
_OPTION = f'--date-order {DAY_FIRST} or {MONTH_FIRST} (in Python: date_order="{DAY_FIRST}")'


class OrderEvidence:
    """Counts of cells, seen in any number of batches."""

    def __init__(self) -> None:
        self.proofs: Counter[str] = Counter()  # by the order that they prove
        self._n_ambiguous = 0
        self._examples: dict[str, str] = {}
        self._assumed: str | None = None  # an order that little or nothing proves
        # Of cells such as 24-03-15, either end may be the year.
        self._starts: set[int] = set()
        self._ends: set[int] = set()
        self._short_years: set[int] = set()  # of other spellings

    def add(self, values: Iterable[object]) -> None:
        for value, count in Counter(v for v in values if isinstance(v, str)).items():
            # Most text is no date, and a year in front leaves nothing open.
            parts = date_parts(value) if _MAY_BE_OPEN.search(value[:80]) else {}
            if parts and len(parts["year"]) == 2:
                self._examples.setdefault("short year", value)
                if len(parts.get("first", "")) == 2:
                    self._starts.add(int(parts["first"]))
                    self._ends.add(int(parts["year"]))
                else:
                    self._short_years.add(int(parts["year"]))
            if "first" not in parts:
                continue
            first = int(parts["first"])
            following = int(parts["next"])
            if min(first, following) <= 12 < max(first, following) <= 31:
                order = DAY_FIRST if first > 12 else MONTH_FIRST
                self.proofs[order] += count
                self._examples.setdefault(order, value)
            elif first != following and max(first, following) <= 12:
                self._n_ambiguous += count
                self._examples.setdefault("dotted" if parts["mark"] == "." else "ambiguous", value)

    def order(
        self, name: str, neighbours: Counter[str] | None = None, learnt: str | None = None
    ) -> str | None:
        """The column's order, or None if it needs none. One cell never overturns the rest.

        `neighbours` are the proofs of all the columns in use, and `learnt` is the model's order.
        """
        if learnt == YEAR_FIRST and "short year" in self._examples:
            return YEAR_FIRST
        if learnt == YEAR_FIRST:
            learnt = None
        if learnt is None and not self._short_years and self._may_start_with_years():
            raise InputError(
                f"In the column {quoted(name)}, {quoted(self._examples['short year'])} may start "
                f"with its year. If it does, use {option_hint('date-order', YEAR_FIRST)}; if not, "
                f"--date-order {DAY_FIRST} or {MONTH_FIRST}."
            )
        proofs = self.proofs
        if self._n_ambiguous and proofs.total() < 2 and neighbours:
            proofs = neighbours
        likely = max(DAY_FIRST, MONTH_FIRST, key=lambda order: proofs[order])
        n_for = proofs[likely]
        n_against = proofs.total() - n_for
        if n_against > 1 or (n_against and n_for < 4):
            raise self._refusal(name)
        if not self._n_ambiguous:
            return likely if n_for else None
        is_firm = n_for > 1 and 4 * n_for >= self._n_ambiguous
        # Nobody puts the month first between points.
        usual = learnt if "ambiguous" in self._examples else DAY_FIRST
        if is_firm or (n_for and likely == usual):
            return likely
        if usual is not None and (not n_for or (n_for == 1 and self._n_ambiguous >= 10)):
            likely = usual
        elif usual is not None or not n_for:
            raise self._refusal(name)
        is_thin = self._n_ambiguous > (n_for if n_for < 2 else 20 * n_for)
        if is_thin and "ambiguous" in self._examples:
            self._assumed = likely
        return likely

    def warn_of_assumed_order(self, name: str) -> None:
        """Once `order` has been settled or given."""
        if self._assumed:
            warn(
                f"In the column {quoted(name)}, {quoted(self._examples['ambiguous'])} is read "
                f"{self._assumed}, with few cells or none to prove it. Settle it with {_OPTION}."
            )

    def last_year(self, name: str, order: str | None) -> int | None:
        """The latest year that the column's years of two digits stand for, if it has any."""
        if "short year" not in self._examples:
            return None
        years = self._short_years | (self._starts if order == YEAR_FIRST else self._ends)
        found = f"In the column {quoted(name)}, years of two digits"
        example = f"One is {quoted(self._examples['short year'])}."
        option = option_hint("last-year", this_year())
        if (last := latest_year(name, years)) is None:
            raise InputError(
                f"{found} may lie far in the past or far in the future. {example} "
                f"Name the latest year that they can stand for, as in {option}."
            )
        warn(
            f"{found} are taken for {last - 99} to {last}. To change that, name the latest year, "
            f"as in {option}. If the year stands first, use --date-order {YEAR_FIRST}."
        )
        return last

    def _may_start_with_years(self) -> bool:
        """Whether cells such as 24-03-15 end like days, and start with only a few numbers."""
        end_like_days = all(1 <= end <= 31 for end in self._ends)
        # Monthly figures are dated on the first or the last day.
        start_like_years = not self._starts <= {1, 28, 29, 30, 31}
        is_narrow = 3 * len(self._starts) <= len(self._ends)
        return end_like_days and start_like_years and is_narrow and not self.proofs[MONTH_FIRST]

    def _refusal(self, name: str) -> InputError:
        cells = {key: quoted(cell) for key, cell in self._examples.items()}
        if len(self.proofs) == 2:
            return InputError(
                f"The column {quoted(name)} has the day first in {cells[DAY_FIRST]} but the month "
                f"first in {cells[MONTH_FIRST]}. Spell its dates one way, or say which is right "
                f"with {_OPTION}."
            )
        return InputError(
            f"In the column {quoted(name)}, too little says whether "
            f"{cells.get('ambiguous') or cells['dotted']} has the day or the month first. "
            f"Say which with {_OPTION}."
        )
