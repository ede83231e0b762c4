"""What a table's cells prove about the decimal mark, and so what 1.234 and 1,234 mean in it."""

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import islice

from demur.columns.amounts import is_list, split_unit
from demur.columns.marks import AMBIGUOUS, COMMA, POINT, Marks, grouped, normalise, other_mark
from demur.columns.notation import Notation
from demur.errors import InputError
from demur.notices import warn
from demur.wording import quoted

ENOUGH = 200
"""Cells of one sort are counted no further than this."""

_BEFORE = r"^[^0-9\n.,]{0,8}+"
_AFTER = r"(?:[^0-9\n.,]{1,9}[23]?)?$"


def _proof(decimal: str) -> re.Pattern[str]:
    """Cells that are numbers only if `decimal` is the decimal mark."""
    other = other_mark(decimal)
    not_ambiguous = f"(?!{AMBIGUOUS}{_AFTER})"
    whole = grouped(other + " '")
    fraction = f"(?:{whole}|[0-9]*)[{decimal}][0-9]+(?:[eE][-+]?[0-9]+)?"
    return re.compile(f"{_BEFORE}{not_ambiguous}(?:{fraction}|{grouped(other)}){_AFTER}", re.M)


_MARKS = (POINT, COMMA)
_PROOFS = {mark: _proof(mark) for mark in _MARKS}
# 1,234,567 proves the point without showing one, but only by its second comma.
_TWICE = {POINT: re.compile(r"\.[0-9]{3}\."), COMMA: re.compile(r",[0-9]{2,3},")}


_AMBIGUOUS = {m: re.compile(_BEFORE + AMBIGUOUS.replace(".,", m) + _AFTER, re.M) for m in _MARKS}
_SETTLE = 'Settle it with --decimal comma or --decimal point (in Python: decimal="," or ".").'


class MarkEvidence:
    """Counts of one column's cells by mark, seen in any number of batches."""

    def __init__(self, may_be_lists: bool) -> None:
        self.proofs: Counter[str] = Counter()
        self.ambiguous: Counter[str] = Counter()
        self.examples: dict[str, str] = {}  # of ambiguous cells
        self.seen: set[str] = set()
        self._only_lists = may_be_lists  # every cell with a comma may be a list, such as 4,1
        self._only_rising_lists = may_be_lists

    def add(self, texts: Sequence[str]) -> None:
        joined = "\n".join(texts)
        if not joined.isascii():
            joined = "\n".join(map(normalise, texts))
        self.seen.update(mark for mark in _MARKS if mark in joined)
        for mark in _MARKS:
            if mark in joined or _TWICE[other_mark(mark)].search(joined):
                self.proofs[mark] += len(_find(_PROOFS[mark], joined, ENOUGH - self.proofs[mark]))
            if mark in joined and self.proofs[mark] < ENOUGH:
                found = _find(_AMBIGUOUS[mark], joined, ENOUGH - self.ambiguous[mark])
                self.ambiguous[mark] += len(found)
                if found:
                    self.examples.setdefault(mark, found[0].strip())
        if self._only_lists and COMMA in joined:
            with_commas = [text for text in texts if COMMA in text]
            self._only_lists = all(is_list(text, in_order=False) for text in with_commas)
            self._only_rising_lists &= all(map(is_list, with_commas))

    @property
    def comma_lead(self) -> int:
        """How many more cells prove a decimal comma than prove a decimal point."""
        return self.proofs[COMMA] - self.proofs[POINT]

    def may_hold_lists(self, in_order: bool = True) -> bool:
        """Whether all the commas may stand between answers to one question, as in 1,4."""
        only_lists = self._only_rising_lists if in_order else self._only_lists
        return only_lists and self.proofs[COMMA] > 0 and not self.proofs[POINT]

    def is_thin(self, lead: int) -> bool:
        """Whether `lead` proofs are too few to speak for this column's ambiguous cells."""
        return 10 * abs(lead) < self.ambiguous.total()

    def decimal(self, table_lead: int, separator: str) -> str | None:
        """The column's decimal mark, or None if the cells leave it open.

        `table_lead` is the `comma_lead` of all the columns in use. Between the evidence for one
        reading and that for the other lies a gap of refusal, too wide for one cell to cross.
        """
        own = self.comma_lead
        if not self.examples or (abs(own) >= 4 and not self.is_thin(own)):
            return COMMA if own > 0 else POINT
        least_for_comma: float
        if separator == ";":
            least_for_comma = 2 if POINT in self.examples and self.is_thin(1) else 1
            most_for_point = -2
        elif COMMA in self.examples:
            least_for_comma = 2
            most_for_point = -1
        else:
            # Between commas, other columns' commas are as often lists as fractions.
            least_for_comma = math.inf if separator == "," else 4
            most_for_point = 1  # 1.234 is a fraction until the table says otherwise
        if table_lead >= least_for_comma and own > -2:
            return COMMA
        return POINT if table_lead <= most_for_point and own < 2 else None


def _find(pattern: re.Pattern[str], text: str, limit: int) -> list[str]:
    return [found[0] for found in islice(pattern.finditer(text), max(limit, 0))]


def settle_marks(
    columns: Mapping[str, MarkEvidence], notation: Notation, whole: Collection[str] = ()
) -> dict[str, Marks]:
    """Each column's marks. A model knows that those in `whole` hold whole numbers."""
    decimals = dict.fromkeys(columns, notation.decimal or POINT)
    if notation.decimal is None:
        voters = _without_lists(columns, notation)
        leads = [evidence.comma_lead for evidence in voters.values()]
        is_divided = min(leads, default=0) <= -2 and max(leads) >= 2
        lead = 0 if is_divided else notation.comma_lead + sum(leads)
        for name, evidence in voters.items():
            decimals[name] = _decimal(name, evidence, lead, notation, name in whole)
    settled = {}
    for name, decimal in decimals.items():
        other = other_mark(decimal)
        is_grouped = other in columns[name].seen and notation.thousands in (None, other)
        settled[name] = Marks(decimal, other if is_grouped else "")
    return settled


def _without_lists(
    columns: Mapping[str, MarkEvidence], notation: Notation
) -> Mapping[str, MarkEvidence]:
    """Cells such as 1,4 are fractions only where the rest of the table suggests that."""
    others = {name: seen for name, seen in columns.items() if not seen.may_hold_lists()}
    lead = notation.comma_lead + sum(evidence.comma_lead for evidence in others.values())
    are_lists = lead < 0 or (lead <= 1 and notation.separator in (",", None))
    return others if are_lists else columns


def _decimal(
    name: str, evidence: MarkEvidence, lead: int, notation: Notation, is_whole: bool
) -> str:
    examples = evidence.examples
    if len(examples) == 1 and not evidence.proofs.total() and notation.thousands is not None:
        return next(iter(examples))  # it is not the thousands mark
    mark = evidence.decimal(lead, notation.separator or "")
    if mark is None and len(examples) == 1 and is_whole:
        return other_mark(next(iter(examples)))
    if mark is None:
        raise _ambiguity(name, examples.get(COMMA) or examples[POINT], notation)
    if mark == COMMA and POINT in examples and evidence.is_thin(max(lead, evidence.comma_lead)):
        warn(
            f"The column {quoted(name)} is read with {quoted(examples[POINT])} in the thousands, "
            f"which few cells prove. {_SETTLE}"
        )
    elif lead < evidence.comma_lead and evidence.may_hold_lists(in_order=False):
        warn(
            f"The column {quoted(name)} is read with decimal commas, unlike others. If it holds "
            "labels, use --category; if numbers, confirm it with --number."
        )
    return mark


def _ambiguity(name: str, cell: str, notation: Notation) -> InputError:
    digits = split_unit(cell)[0]
    as_whole, as_fraction = ("point", "comma") if COMMA in cell else ("comma", "point")
    advice = (
        f"Use --decimal {as_whole} for the first or --decimal {as_fraction} for the second "
        '(in Python: decimal="." or ",").'
    )
    if notation.separator is None:
        advice = 'Read the file with demur.read_table(path, decimal="." or ","), or give numbers.'
    return InputError(
        f"In the column {quoted(name)}, the table does not settle whether {quoted(cell)} is "
        f"{re.sub('[.,]', '', digits)} or the fraction {digits.replace(COMMA, POINT)}. {advice}"
    )
