"""Rows that another model cannot answer. They are set aside, so that the others are not lost."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from demur.errors import InputError

Rows = NDArray[np.int64]
T = TypeVar("T")
N_PROBED = 16


class FaultyRowsError(InputError):
    """`faults` say what is wrong with each, by its position among the user's inputs."""

    def __init__(self, faults: Mapping[int, str], first_place: str) -> None:
        super().__init__(f"For {first_place}, {next(iter(faults.values()))}.")
        self.faults = faults


def set_aside(attempt: Callable[[Rows], T], rows: Rows) -> tuple[T | None, list[FaultyRowsError]]:
    """`attempt` on those of `rows` that it takes, if any, and its errors for the others."""
    errors: list[FaultyRowsError] = []
    while len(rows):
        try:
            return attempt(rows), errors
        except FaultyRowsError as error:
            errors.append(error)
            rows = rows[~np.isin(rows, list(error.faults))]
    return None, errors


def faults_of(errors: list[FaultyRowsError]) -> dict[int, str]:
    return {row: fault for error in errors for row, fault in error.faults.items()}


def raising_rows(call: Callable[[Rows], object], rows: Rows, n_given: int) -> dict[int, Exception]:
    """Those of `rows` on which `call` raises. None are to blame if it raises on every input."""

    def error_on(some: Rows) -> Exception | None:
        try:
            call(some)
        except Exception as error:
            return error
        return None

    def search(some: Rows) -> dict[int, Exception]:
        if (error := error_on(some)) is None:
            return {}
        if len(some) == 1:
            return {int(some[0]): error}
        first, second = np.array_split(some, 2)
        return search(first) | search(second)

    probed = np.linspace(0, n_given - 1, N_PROBED).astype(np.int64)
    if n_given >= N_PROBED and all(map(error_on, probed[:, None])):
        return {}
    return search(rows)
