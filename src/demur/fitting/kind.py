"""What demur chooses for one kind of input."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from torch import Tensor

from demur.data.dataset import Dataset
from demur.data.split import Shares
from demur.encoding.encoder import Encoded
from demur.encoding.space import InputSpace, Rows
from demur.fitting.options import Options
from demur.method.plan import Plan
from demur.tasks.target import Target


class InputKind(ABC):
    held_out_shares: ClassVar[Shares]
    too_slow: ClassVar[dict[str, str]] = {}
    """The methods that `compare` runs only when asked, and why."""

    @abstractmethod
    def encode(
        self, data: Dataset, known: Dataset, classes: Tensor | None, options: Options
    ) -> Encoded:
        """All the inputs of `data`, through an encoder that learnt from the rows `known`."""

    def encode_again(
        self, encoded: Any, data: Dataset, known: Dataset, classes: Tensor | None, options: Options
    ) -> Encoded:
        """`encode` with other rows `known`. What learnt from no row may be taken from `encoded`."""
        return self.encode(data, known, classes, options)

    def for_training(
        self, encoded: Any, rows: Dataset, known: Dataset, target: Target | None
    ) -> Encoded:
        """`encoded`, without anything that would tell one of these `rows` its own target."""
        return encoded

    @abstractmethod
    def training_space(self, encoded: Any, known: Dataset, target: Target | None) -> InputSpace:
        """The encoder's space, with the variations to train on."""

    @abstractmethod
    def plan(self, encoder: Any, x: Rows, target: Target | None, options: Options) -> Plan:
        """The defaults for the training rows `x`, with the user's network if there is one."""
