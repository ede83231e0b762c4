"""What every method offers to the training loop."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from torch import Generator, Tensor

from demur.encoding.space import InputSpace
from demur.ensemble import Ensemble
from demur.errors import InputError
from demur.likelihood import Likelihood
from demur.method.plan import Plan
from demur.settings import Settings


class Batch(NamedTuple):
    """Inputs [B, ...] and targets [B], and if the method asks, one more batch for each member."""

    x: Tensor
    y: Tensor
    member_x: Tensor | None = None
    member_y: Tensor | None = None


class Reduction:
    """Sums over the processes that share a batch. This default is a single process."""

    size = 1

    def total(self, part: Tensor) -> Tensor:
        """The sum of every process's `part`.

        Its gradient is such that the mean of the processes' gradients is that of the sum.
        """
        return part


@dataclass(frozen=True)
class Setup:
    """What a method's loss works with."""

    ensemble: Ensemble
    likelihood: Likelihood
    space: InputSpace
    n_rows: int
    generator: Generator
    reduction: Reduction = field(default_factory=Reduction)

    def summed_nll(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Σ over members of the batch-mean negative log-likelihood."""
        return self.likelihood.nll(outputs, y).mean(1).sum()


class Objective(ABC):
    """A method bound to an ensemble: a callable from a batch to the loss, with its own state."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    @abstractmethod
    def __call__(self, batch: Batch) -> Tensor: ...

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Take over a copy of what `state_dict` gave."""


@dataclass(frozen=True)
class Method(Settings, ABC):
    """The settings of a training method."""

    min_members: ClassVar[int] = 2
    shared_head: ClassVar[bool] = False
    batch_per_member: ClassVar[bool] = False

    def adjust(self, plan: Plan, space: InputSpace, n_rows: int) -> Plan:
        """demur's plan for this data, with this method's own defaults in it."""
        return plan

    def bind(self, setup: Setup) -> Objective:
        """The loss of this method on `setup.ensemble`."""
        if setup.ensemble.n_members < self.min_members:
            raise InputError(
                f"{self.name} works on the members' differences, so it needs at least "
                f"{self.min_members} members. Use deep-ensemble for a single network."
            )
        if setup.ensemble.shared_head != self.shared_head:
            raise InputError(f"{self.name} needs an Ensemble with shared_head={self.shared_head}.")
        return self._objective(setup)

    @abstractmethod
    def _objective(self, setup: Setup) -> Objective: ...
