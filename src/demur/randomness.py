"""Random draws from an explicit generator, on the generator's device."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Generator, Tensor


def derive_seed(*parts: int) -> int:
    """A seed that is independent of those derived from other parts."""
    return int(np.random.SeedSequence([len(parts), *parts]).generate_state(1, np.uint64)[0]) >> 1


def seeded(seed: int, device: torch.device | str = "cpu") -> Generator:
    return Generator(device).manual_seed(seed)


def uniform(generator: Generator, *shape: int) -> Tensor:
    return torch.rand(shape, generator=generator, device=generator.device)


def normal(generator: Generator, *shape: int) -> Tensor:
    return torch.randn(shape, generator=generator, device=generator.device)


def integers(generator: Generator, high: int, *shape: int) -> Tensor:
    return torch.randint(high, shape, generator=generator, device=generator.device)


def draw_by_weight(weights: Tensor, offset: float) -> Tensor:
    """Systematic resampling: as many rows, each within one of its share, and with an `offset` that
    is uniform in [0, 1), exactly its share on average."""
    ends = (weights / weights.max()).double().cumsum(0)
    picks = (torch.arange(len(ends)).double() + offset) * (ends[-1] / len(ends))
    return torch.searchsorted(ends, picks, right=True).clamp_max(len(ends) - 1)


def global_generator(device: torch.device) -> Generator:
    """The generator that dropout and `nn.Module` initialisers draw from on `device`."""
    if device.type == "cuda":
        torch.cuda.init()
        index = torch.cuda.current_device() if device.index is None else device.index
        return torch.cuda.default_generators[index]
    return torch.default_generator


@contextmanager
def borrowed_global_state(seed: int, device: torch.device | str = "cpu") -> Iterator[None]:
    """Seed torch's global generator for the block, and then give the caller's state back."""
    generator = global_generator(torch.device(device))
    state = generator.get_state()
    generator.manual_seed(seed)
    try:
        yield
    finally:
        generator.set_state(state)
