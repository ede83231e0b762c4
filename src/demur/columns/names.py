"""The names of columns, and which spellings of them are the same."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from demur.columns.text import tidy
from demur.errors import InputError
from demur.wording import listed, quoted


def name_key(name: str) -> str:
    """What is left of a column name when case, spaces and underscores are set aside."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", tidy(name)).casefold())


def name_words(name: str) -> list[str]:
    """The lower-case words of a name: "PassengerId" gives ["passenger", "id"]."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def match_names(
    wanted: Iterable[str], offered: Sequence[str], *, known: Iterable[str] = ()
) -> list[int]:
    """Find each wanted name among those offered: exactly, or else case and spaces aside.

    A column that bears another wanted or `known` name exactly never stands in for this one.
    """
    wanted = list(wanted)
    exact = {name: position for position, name in enumerate(offered)}
    if all(name in exact for name in wanted):
        return [exact[name] for name in wanted]
    spoken_for = {*wanted, *known}
    free = [name for name in offered if name not in spoken_for]
    alike: dict[str, list[str]] = {}
    for name in free:
        alike.setdefault(name_key(name), []).append(name)
    positions = []
    absent = []
    for name in wanted:
        found = [name] if name in exact else alike.pop(name_key(name), [])
        if len(found) > 1:
            raise InputError(
                f"The column {quoted(name)} could be {quoted(found[0])} or {quoted(found[1])}. "
                "Spell one of them exactly that way."
            )
        if found:
            positions.append(exact[found[0]])
        else:
            absent.append(name)
    if absent:
        unclaimed = [name for names in alike.values() for name in names]
        raise InputError(_describe_absent(absent, unclaimed, offered))
    return positions


def _describe_absent(absent: list[str], unclaimed: list[str], offered: Sequence[str]) -> str:
    message = f"There is no column {quoted(absent[0])}"
    message += f" (nor {listed(absent[1:])})." if len(absent) > 1 else "."
    by_key = {name_key(name)[:100]: name for name in unclaimed}
    closest = difflib.get_close_matches(name_key(absent[0])[:100], by_key, n=1)
    if closest:
        return f"{message} The closest name is {quoted(by_key[closest[0]])}."
    return f"{message} The columns are {listed(offered, 12)}."


KINDS = ("number", "category", "date", "text", "ignore")


def resolve_kinds(
    kinds: Mapping[Any, str] | None, names: Sequence[str], more_kinds: Collection[str] = ()
) -> dict[str, str]:
    """`kinds` under the table's own spelling of each name. A whole number is a position."""
    resolved = {}
    for key, kind in (kinds or {}).items():
        if kind not in (*KINDS, *more_kinds):
            raise InputError(
                f"The kind of {quoted(key)} must be one of {listed(KINDS)}, not {quoted(kind)}."
            )
        is_position = isinstance(key, int) and str(key) not in names and 0 <= key < len(names)
        resolved[names[key] if is_position else find_name(str(key), names)] = kind
    return resolved


def find_name(wanted: str, offered: Sequence[str]) -> str:
    return offered[match_names([wanted], offered)[0]]
