"""Langevin steps on any energy."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from demur.encoding.space import InputSpace
from demur.randomness import normal

Gradient = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Langevin:
    """x ← x − step_size · clip(∇E(x)) + noise · ε, `n_steps` times (Algorithm 2 of Kwon 2022).

    This samples exp(−E) only if noise = √(2 · step_size); the thesis sets the two apart.
    With `normalise`, each row's gradient is first scaled to a root mean square of 1, so that
    `step_size` is the length of a step. With `clamp`, chains stay inside the space's box.

    Examples:
        >>> import torch
        >>> import demur
        >>> from demur import nn
        >>> x = torch.randn(32, 4)
        >>> ensemble = nn.Ensemble(demur.MLP((16,)), (4,), n_outputs=2, n_members=5)
        >>> energy = nn.Energy(ensemble, nn.Gaussian())
        >>> langevin = nn.Langevin(n_steps=10, step_size=0.1, noise=0.01)
        >>> space = nn.TableSpace.around(x)
        >>> langevin.run(energy.gradient, x, space, torch.Generator()).shape
        torch.Size([32, 4])
    """

    n_steps: int
    step_size: float
    noise: float
    clip: float | None = None
    normalise: bool = False
    clamp: bool = False

    def run(self, gradient: Gradient, x: Tensor, space: InputSpace, generator: Generator) -> Tensor:
        for _ in range(self.n_steps):
            direction = self._direction(space.restrict(gradient(x)), space)
            noise = space.restrict(normal(generator, *x.shape).to(x))
            x = x.add(direction, alpha=-self.step_size).add_(noise, alpha=self.noise)
            if self.clamp:
                x = space.clamp(x)
        return x

    def _direction(self, gradient: Tensor, space: InputSpace) -> Tensor:
        if self.clip is not None:
            gradient = gradient.clamp(-self.clip, self.clip)
        if not self.normalise:
            return gradient
        rows = gradient.flatten(1)
        n_movable = rows.shape[1] if space.movable is None else space.movable.to(rows).sum()
        length = torch.linalg.vector_norm(rows, dim=1, keepdim=True).clamp_min(1e-30)
        return (rows / length * n_movable**0.5).view_as(gradient)
