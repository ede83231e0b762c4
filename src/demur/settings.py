"""Frozen settings objects, their names, and their form as JSON."""

import dataclasses
import difflib
import math
import numbers
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, TypeVar

from demur.errors import InputError


@dataclasses.dataclass(frozen=True)
class Settings:
    """A named set of plain values."""

    name: ClassVar[str]

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, **dataclasses.asdict(self)}


AnySettings = TypeVar("AnySettings", bound=Settings)


def settings_from_json(
    state: Mapping[str, Any], types: Mapping[str, type[AnySettings]]
) -> AnySettings:
    values = {key: frozen(value) for key, value in state.items()}
    return types[values.pop("name")](**values)


def frozen(value: Any) -> Any:
    return tuple(map(frozen, value)) if isinstance(value, list) else value


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if isinstance(value, str) and value in choices:
        return
    close = difflib.get_close_matches(str(value), list(choices), n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise InputError(f"{name} must be one of {', '.join(choices)}; got {value!r}.{hint}")


def check_count(name: str, value: Any, minimum: int = 1) -> None:
    """Refuse anything but None or a whole number of at least `minimum`."""
    if value is None:
        return
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}; got {value!r}.")


def check_range(
    name: str, value: Any, low: float = 0, high: float = math.inf, *, ends: str = "[)"
) -> None:
    """Refuse anything but None or a number in the interval whose brackets are `ends`."""
    if value is None:
        return
    if isinstance(value, numbers.Real):
        number = float(value)
        above = number >= low if ends[0] == "[" else number > low
        below = number <= high if ends[1] == "]" else number < high
        if above and below:
            return
    interval = f"{ends[0]}{low:g}, {high:g}{ends[1]}"
    raise InputError(f"{name} must be a number in {interval}; got {value!r}.")
