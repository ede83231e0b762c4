"""What is predicted, and all that follows from that."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Generator, Tensor

from demur.errors import InputError
from demur.likelihood import Likelihood
from demur.method import Plan
from demur.notes import Notes
from demur.saved import Saved

Params = Mapping[str, Any]
"""An estimator's arguments, of which a task reads its own."""


@dataclass(frozen=True)
class Prediction:
    """What a predictor makes of B inputs, in float64 on the CPU and in the task's coding."""

    value: Tensor
    """Probabilities [B, K], or means [B]."""
    aleatoric: Tensor
    epistemic: Tensor
    failed: Tensor | None = None
    """Where the predictor overflowed, so that `value` only stands in."""
    members: Tensor | None = None
    """An ensemble's outputs [M, B, O]."""
    features: Tensor | None = None
    """[M, B, H]."""
    temperature: float = 1.0
    """What `members` were scaled by."""
    chosen: Tensor | None = None
    """Each row's class, where that need not be the likeliest."""

    @property
    def summary(self) -> tuple[Tensor, ...]:
        """What is kept of many rows."""
        parts = self.value, self.aleatoric, self.epistemic
        return parts if self.chosen is None else (*parts, self.chosen)

    @classmethod
    def of_summary(cls, parts: Sequence[Tensor], **more: Any) -> Self:
        value, aleatoric, epistemic, *chosen = parts
        return cls(value, aleatoric, epistemic, chosen=next(iter(chosen), None), **more)

    def take(self, rows: Tensor) -> "Prediction":
        """Some of the rows, as `outcomes` takes them."""
        members = None if self.members is None else self.members[:, rows]
        parts = [part[rows] for part in self.summary]
        return Prediction.of_summary(parts, members=members, temperature=self.temperature)


class Outcomes(NamedTuple):
    """Predictions beside the true targets."""

    figures: dict[str, float]
    rows: pd.DataFrame
    """The `target`, `prediction`, `loss` and `uncertainty` of each row."""
    reliability: pd.DataFrame
    """For rows that are about as uncertain: what was claimed, what came, and their count."""
    confusion: pd.DataFrame | None = None
    """How often each true class (a row) was predicted as each class."""


class Wording(NamedTuple):
    """How reports speak of a task."""

    score: str
    """The key of the main figure."""
    sets: str
    error: str
    claimed: str
    actual: str
    in_per_cent: bool
    loss: str
    remedy: str
    """What to try if the model is no better than a constant."""


class Task(Saved, ABC):
    """`y` is an array of the user's targets, or a tensor of encoded ones."""

    name: ClassVar[str]
    wording: ClassVar[Wording]
    cell_kind: ClassVar[str]
    """How a file's target column is parsed."""
    options: ClassVar[frozenset[str]]
    """The arguments that apply to it, of those that do not apply to every task."""
    signal_weights: ClassVar[dict[str, dict[str, float]]]
    """The signals that the default score fuses: for each of the encoders' `signals`, and under
    "plain" for a predictor without members."""
    stores_validation_rows: ClassVar[bool] = False
    """Whether they join the stored rows, once the signals' scales are set."""

    @classmethod
    def has_targets(cls) -> bool:
        return "y" in cls.options

    @classmethod
    def require(cls, **asked: object) -> None:
        """Refuse, by name, any option that is asked for and does not apply."""
        for option, is_asked in asked.items():
            if is_asked and option not in cls.options:
                raise InputError(f"{option} does not apply to {cls.name}.")

    @property
    @abstractmethod
    def likelihood(self) -> Likelihood: ...

    @property
    def labels(self) -> NDArray[Any] | None:
        """What the positions in `results` stand for."""
        return None

    @classmethod
    @abstractmethod
    def clean(cls, y: Any) -> Any:
        """The user's targets as a file's would be read, so that both give one model."""

    @classmethod
    @abstractmethod
    def fit(cls, y: NDArray[Any], training: NDArray[Any], params: Params, notes: Notes) -> Self:
        """The task for the targets `y`, of which `training` may be learnt from."""

    @classmethod
    def describe(cls, y: Any) -> str:
        return "quantities"

    @classmethod
    def to_withhold(cls, y: pd.Series) -> Any:
        """A target whose rows can stand for outliers, if there is one."""
        return None

    @abstractmethod
    def from_cells(self, frame: pd.DataFrame, name: str) -> pd.Series:
        """A file's column as targets for this model."""

    @abstractmethod
    def encode(self, y: NDArray[Any]) -> Tensor: ...

    def knows(self, y: NDArray[Any]) -> NDArray[np.bool_]:
        """Which targets `encode` would take."""
        return np.ones(len(y), bool)

    def learnable(self, y: NDArray[Any]) -> NDArray[np.bool_]:
        return np.ones(len(y), bool)

    def row_weights(self, y: NDArray[Any], params: Params) -> NDArray[np.float64] | None:
        """How much each row should count in training, if that depends on its target."""
        return None

    def adjust(self, plan: Plan) -> Plan:
        """The defaults for a kind of input, changed to suit this task."""
        return plan

    def strata(self, y: Tensor) -> Tensor | None:
        """Whole numbers [N] that say which rows belong together, if targets can tell."""
        return None

    @abstractmethod
    def summarise(self, members: Tensor, temperature: float) -> tuple[Tensor, Tensor, Tensor]:
        """A prediction's value and its two uncertainties, from outputs [M, B, O]."""

    def condense(self, members: Tensor) -> Tensor:
        """As little of the outputs [M, B, O] as `outcomes` needs."""
        return members

    def tuned(self, prediction: Prediction, y: Tensor, n_validation: int) -> Self:
        """This task with whatever it takes from the validation rows, and then some training
        rows."""
        return self

    @abstractmethod
    def errors(self, prediction: Prediction, y: Tensor, generator: Generator) -> dict[str, Tensor]:
        """What calibration keeps of each held-out row. Always its `loss`, and its "conformity": a
        threshold that is enough to cover it."""

    @abstractmethod
    def covered(self, prediction: Prediction, y: Tensor, threshold: Any) -> Tensor:
        """Whether each target is in the interval or set that `results` gives."""

    @abstractmethod
    def loss(self, prediction: Prediction, y: Tensor) -> Tensor: ...

    @abstractmethod
    def bias_statistics(self, prediction: Prediction, y: Tensor) -> Tensor:
        """[B, S], whose weighted sum `correction` takes."""

    @abstractmethod
    def correction(self, statistics: Tensor) -> Tensor:
        """What undoes a bias. Zeros change nothing, and corrections may be averaged."""

    @abstractmethod
    def corrected(self, prediction: Prediction, correction: Tensor) -> Prediction: ...

    @abstractmethod
    def results(self, prediction: Prediction, threshold: Any) -> dict[str, Tensor]:
        """The task's part of `assess`, in operations that an exported graph can hold."""

    def quantile(self, prediction: Prediction, position: float, side: int) -> Tensor:
        """`side` is 1 if targets that tie with it must be at or below it, or else -1."""
        raise InputError(f"quantiles does not apply to {self.name}.")

    def columns(self, results: dict[str, Tensor], probabilities: bool = False) -> dict[str, Any]:
        """`results` as the user sees them."""
        return {name: values.numpy() for name, values in results.items()}

    @abstractmethod
    def size(self, results: dict[str, Tensor]) -> dict[str, float]:
        """How large the intervals or label sets are, on average."""

    @abstractmethod
    def outcomes(self, prediction: Prediction, y: NDArray[Any]) -> tuple[Outcomes, Tensor]:
        """With the encoded targets. Those that the model cannot predict count as errors."""

    def error(self, mean_loss: Any) -> Any:
        return mean_loss

    @abstractmethod
    def skill(self, figures: Any) -> tuple[float, float, str]:
        """The error, that of the best constant guess, and both in words."""

    @abstractmethod
    def in_words(self, signal: str, members: Tensor, temperature: float) -> str:
        """What a signal says of one input with the outputs [M, O], or ""."""

    @abstractmethod
    def caption(self, members: Tensor, temperature: float) -> str:
        """The prediction from the outputs [M, O], as text."""

    @abstractmethod
    def explained_outputs(self, members: Tensor) -> Tensor:
        """Which of the outputs [M, B, O] stands for each member's prediction: [M, B]."""
