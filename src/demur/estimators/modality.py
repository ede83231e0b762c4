"""All that the estimators need to know about one kind of input."""

from abc import ABC, abstractmethod
from collections.abc import Sized
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from torch import Generator, Tensor

from demur.encoding.encoder import Encoded, Encoder
from demur.encoding.space import Rows
from demur.estimators.options import Options
from demur.estimators.split import CALIBRATION_SHARE, VALIDATION_SHARE
from demur.likelihood import Likelihood
from demur.method import Plan

if TYPE_CHECKING:
    from demur.estimators.model import Model


class Modality(ABC):
    name: str
    held_out_shares = (CALIBRATION_SHARE, VALIDATION_SHARE)
    step_lengths: tuple[float, ...] = (0.2, 0.1, 0.05, 0.02)
    """The stages of the chains that `sample` runs."""

    @abstractmethod
    def recognises(self, X: Any) -> bool:
        """Whether the user's `X` is of this kind."""

    @abstractmethod
    def read(self, X: Any) -> Sized:
        """`X` in the form that the other methods take as `inputs`."""

    def fingerprints(self, inputs: Any) -> NDArray[np.uint64] | None:
        """A hash of each row, if duplicates can be found cheaply."""
        return None

    def unusable(self, inputs: Any) -> dict[int, str]:
        """The rows that a fit should skip, and why."""
        return {}

    @abstractmethod
    def fit_encoder(
        self, inputs: Any, training_rows: NDArray[np.int64], options: Options
    ) -> tuple[Encoder, Encoded]:
        """An encoder that learnt from `training_rows` only, and all of `inputs` through it."""

    def study(
        self, encoder: Any, encoded: Any, rows: Tensor, y: Tensor, options: Options
    ) -> list[str]:
        """Show the encoder the final training `rows` and their targets. Returns notes.

        The detector stores the first of these rows, in this order.
        """
        return []

    @abstractmethod
    def encoder_from_json(self, state: dict[str, Any]) -> Encoder: ...

    @abstractmethod
    def plan(self, encoder: Encoder, likelihood: Likelihood, x: Rows, options: Options) -> Plan:
        """The defaults for the training rows `x`, with `options.network` if there is one."""

    @abstractmethod
    def signals(self, encoder: Encoder, likelihood: Likelihood) -> dict[str, float]:
        """The signals that the default score fuses, and their weights."""

    @abstractmethod
    def reasons(self, model: "Model", encoded: Any, rows: Tensor) -> list[str]:
        """Why each of the readable, flagged `rows` was flagged."""

    @abstractmethod
    def chain_starts(self, model: "Model", count: int, generator: Generator) -> Tensor:
        """Where `sample` starts its chains: [count, ...] on the CPU."""

    def decode(self, model: "Model", x: Tensor) -> Any:
        """The ends of such chains, in the user's form."""
        return model.encoder.decode(x)
