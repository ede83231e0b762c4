"""How a model of one kind of input is fitted."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sized
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from demur.encoding.encoder import Encoded
from demur.encoding.space import Rows
from demur.encoding.structure import Structure
from demur.fitting.options import Options
from demur.fitting.sample import Sample
from demur.fitting.split import Shares
from demur.method import Plan
from demur.notes import Notes


class Context(NamedTuple):
    """What is known of the rows beside their inputs."""

    sample: Sample
    structure: Structure
    weight_column: str | None
    has_targets: bool


class InputKind(ABC):
    """Holds the user's inputs, read."""

    held_out_shares: ClassVar[Shares]
    too_slow: ClassVar[dict[str, str]] = {}
    """The methods that `compare` runs only when asked, and why."""

    def __init__(self, given: Any, inputs: Any, options: Options, notes: Notes) -> None:
        self.given, self.inputs, self.options, self.notes = given, inputs, options, notes

    @staticmethod
    @abstractmethod
    def read(X: Any, options: Options, notes: Notes) -> Sized | None:
        """The user's `X` as `inputs`, which scikit-learn can index, or None if of another kind."""

    @property
    def columns(self) -> Mapping[str, str] | None:
        """The part of `options.columns` that applies to `inputs`."""
        return None

    @abstractmethod
    def fingerprints(self) -> NDArray[np.uint64] | None:
        """A hash of each row, if duplicates can be found cheaply."""

    @abstractmethod
    def append(self, more: Any, unneeded: Collection[str]) -> None:
        """Put `more` inputs after these. They may lack the columns that are `unneeded`."""

    def check_like(self, others: Iterable[Any]) -> None:  # noqa: B027
        """Refuse other inputs that no model of these could read."""

    def unusable(self) -> dict[int, str]:
        """The rows that a fit should skip, and why."""
        return {}

    @abstractmethod
    def encode(
        self, context: Context, training: NDArray[np.int64], strata: Tensor | None
    ) -> Encoded:
        """All inputs, through an encoder that learnt from the rows `training` and their strata.

        The detector stores the first of these rows, in this order.
        """

    @abstractmethod
    def plan(self, encoder: Any, x: Rows, has_targets: bool) -> Plan:
        """The defaults for the training rows `x`, with `options.network` if there is one."""
