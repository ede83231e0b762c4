"""The replay buffer that makes chains persistent."""

from typing import Any

import torch
from torch import Generator, Tensor

from demur.method.base import Objective, Setup
from demur.randomness import integers, uniform


class ReplayBuffer:
    """Where earlier chains ended: `samples` [capacity, ...]."""

    def __init__(self, samples: Tensor) -> None:
        self.samples = samples

    def draw(self, fresh: Tensor, ratio: float, generator: Generator) -> tuple[Tensor, Tensor]:
        """Starts, each replayed with probability `ratio` and otherwise `fresh`, and their slots."""
        capacity = len(self.samples)
        n_chains = len(fresh)
        # A run of neighbouring slots cannot name one twice, which would make `store` a race.
        first = integers(generator, capacity, 1)
        slots = (first + torch.arange(n_chains, device=first.device)) % capacity
        replayed = uniform(generator, n_chains, *[1] * (fresh.ndim - 1)) < ratio
        return torch.where(replayed, self.samples[slots], fresh), slots

    def store(self, slots: Tensor, ends: Tensor) -> None:
        capacity = len(self.samples)
        self.samples[slots[:capacity]] = ends[:capacity]


class ContrastiveObjective(Objective):
    """A loss whose state is a replay buffer, which its first batch fills."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.buffer: ReplayBuffer | None = None

    def state_dict(self) -> dict[str, Any]:
        return {} if self.buffer is None else {"buffer": self.buffer.samples}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        samples = state.get("buffer")
        device = self.setup.ensemble.device
        self.buffer = None if samples is None else ReplayBuffer(samples.to(device, copy=True))
