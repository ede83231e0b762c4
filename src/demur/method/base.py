"""What every method offers to the training loop."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

from torch import Generator, Tensor

from demur.encoding.space import InputSpace
from demur.ensemble import Ensemble
from demur.errors import InputError
from demur.likelihood import Likelihood
from demur.method.plan import Plan, Recipe
from demur.method.sampling.energy import Energy
from demur.settings import Settings

Value = TypeVar("Value")


@dataclass
class Batch:
    """Inputs [B, ...] and targets [B], and if the method asks, one more batch for each member.

    `learners`, `shown` and `step` are for demur's own loop.

    Examples:
        >>> import torch
        >>> import demur
        >>> from demur import nn
        >>> x = torch.randn(32, 4)
        >>> ensemble = nn.Ensemble(demur.MLP((16,)), (4,), n_outputs=2, n_members=5)
        >>> space = nn.TableSpace.around(x)
        >>> setup = nn.Setup(ensemble, nn.Gaussian(), space, len(x), torch.Generator())
        >>> loss_of = demur.EBDE().bind(setup)
        >>> loss_of(nn.Batch(x, x.sum(1))).backward()
    """

    x: Tensor
    y: Tensor
    member_x: Tensor | None = None
    member_y: Tensor | None = None
    learners: Tensor | None = None
    """Which members may learn from which rows: [M, B]. None lets all."""
    shown: Tensor | None = None
    """Which inputs each member gets to see: [M, B, I]. None shows all."""
    step: int = 0

    def for_learners(self, outputs: Tensor) -> Tensor:
        """`outputs` [M, B, O], through which no gradient reaches a member from its own fold.

        To mask the NLL alone would not do. A term that draws the members together would hand one
        the labels that the others have learnt.
        """
        if self.learners is None:
            return outputs
        return outputs.where(self.learners[..., None], outputs.detach())


def for_kind(values: Mapping[str, Value], space: InputSpace) -> Value:
    """The entry for this kind of input. A kind that has none is treated as a table."""
    return values.get(space.kind, values["table"])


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
    """What a method's loss works with.

    Examples:
        >>> import torch
        >>> import demur
        >>> from demur import nn
        >>> x = torch.randn(32, 4)
        >>> ensemble = nn.Ensemble(demur.MLP((16,)), (4,), n_outputs=2, n_members=5)
        >>> space = nn.TableSpace.around(x)
        >>> setup = nn.Setup(ensemble, nn.Gaussian(), space, len(x), torch.Generator())
        >>> loss_of = demur.EBDE().bind(setup)
        >>> loss_of(nn.Batch(x, x.sum(1))).backward()
    """

    ensemble: Ensemble
    likelihood: Likelihood
    space: InputSpace
    n_rows: int
    generator: Generator
    reduction: Reduction = field(default_factory=Reduction)
    recipe: Recipe | None = None

    def features(self, batch: Batch) -> Tensor:
        """[M, B, H], from the inputs that the batch shows."""
        if batch.shown is None:
            return self.ensemble.features(batch.x)
        return self.ensemble.bodies(batch.x, shown=batch.shown)

    def outputs(self, batch: Batch) -> Tensor:
        """[M, B, O], under the batch's masks."""
        return batch.for_learners(self.ensemble.head(self.features(batch)))

    def outputs_with(self, batch: Batch, synthetic: Tensor) -> tuple[Tensor, Tensor]:
        """`outputs`, and those on made-up inputs."""
        if batch.shown is not None:
            return self.outputs(batch), self.ensemble(synthetic)
        real, made_up = self.ensemble.forward_with_synthetic(batch.x, synthetic)
        return batch.for_learners(real), made_up

    def summed_nll(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Σ over members of the batch-mean negative log-likelihood."""
        return self.likelihood.nll(outputs, y).mean(1).sum()


class Objective(ABC):
    """A method bound to an ensemble: a callable from a batch to the loss, with its own state."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    @abstractmethod
    def __call__(self, batch: Batch) -> Tensor: ...

    def terms(self, batch: Batch) -> dict[str, Tensor]:
        """The parts that sum to the loss. If there are several, training logs their gradients."""
        return {"loss": self(batch)}

    def shortfall(self, x: Tensor) -> str | None:
        """After training on rows like `x`: what the user should be warned that it did not reach."""
        return None

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Take over a copy of what `state_dict` gave."""


class SummedObjective(Objective):
    """A loss that is written as its named terms."""

    def __call__(self, batch: Batch) -> Tensor:
        return total_loss(self.terms(batch))

    @abstractmethod
    def terms(self, batch: Batch) -> dict[str, Tensor]: ...


def total_loss(terms: dict[str, Tensor]) -> Tensor:
    first, *others = terms.values()
    return sum(others, first)


@dataclass(frozen=True)
class Method(Settings, ABC):
    """The settings of a training method."""

    min_members: ClassVar[int] = 2
    shared_head: ClassVar[bool] = False
    batch_per_member: ClassVar[bool] = False
    takes_masks: ClassVar[bool] = False
    """Whether its loss heeds a batch's `learners` and `shown`, as `Setup.outputs` does."""

    def adjust(self, plan: Plan, space: InputSpace, n_rows: int) -> Plan:
        """demur's plan for this data, with this method's own defaults in it."""
        return plan

    def energy_of(self, ensemble: Ensemble, likelihood: Likelihood) -> Energy:
        """The energy that it trains, which `ams` and `sample` use."""
        return Energy(ensemble, likelihood)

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
