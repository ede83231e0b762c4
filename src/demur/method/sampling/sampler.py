"""Run chains by the fastest route that applies."""

import importlib.util

import torch
from torch import Generator, Tensor

from demur.encoding.space import InputSpace
from demur.ensemble.mlp import BatchedMLP
from demur.likelihood.categorical import Categorical
from demur.likelihood.gaussian import VARIANCE_FLOOR, Gaussian
from demur.method.sampling import bfloat16
from demur.method.sampling.energy import Energy
from demur.method.sampling.langevin import Langevin
from demur.settings import check_choice

PRECISIONS = ("float32", "bfloat16")

# Above this many multiplications in a product of the widest layer, the arithmetic outweighs
# PyTorch's overhead, and its threads win. A rule, not a timing, so that a seed gives one model.
COMPILED_UP_TO = 1_500_000
# Shorter chains never earn back the time that it takes to load the compiler.
COMPILED_FROM_STEPS = 5


def _widest(bodies: BatchedMLP, energy: Energy) -> int:
    return max(max(layer.weight.shape[1:]) for layer in (*bodies.linears, energy.ensemble.head))


def can_compile(energy: Energy, langevin: Langevin, x: Tensor) -> bool:
    bodies = energy.ensemble.bodies
    likelihood = energy.likelihood
    if type(likelihood) not in (Categorical, Gaussian):
        return False
    if isinstance(likelihood, Gaussian) and likelihood.variance_floor != VARIANCE_FLOOR:
        return False  # The compiled chain has the default floor built in.
    return (
        energy.has_closed_gradient
        and isinstance(bodies, BatchedMLP)
        and bodies.expansion is None
        and bodies.activation != "silu"
        and not (langevin.normalise or langevin.clamp or energy.ensemble.shared_head)
        and (x.device.type, x.dtype) == ("cpu", torch.float32)
        and langevin.n_steps >= COMPILED_FROM_STEPS
        and len(x) * _widest(bodies, energy) ** 2 <= COMPILED_UP_TO
        and importlib.util.find_spec("numba") is not None
    )


def run_chains(
    energy: Energy,
    langevin: Langevin,
    x: Tensor,
    space: InputSpace,
    generator: Generator,
    precision: str = "float32",
) -> Tensor:
    """Where chains that start at `x` [B, ...] end. No gradient flows through them.

    A `precision` of "bfloat16" applies to MLPs without bins, under the KL EPDS.

    Examples:
        >>> import torch
        >>> import demur
        >>> from demur import nn
        >>> x = torch.randn(32, 4)
        >>> ensemble = nn.Ensemble(demur.MLP((16,)), (4,), n_outputs=2, n_members=5)
        >>> energy = nn.Energy(ensemble, nn.Gaussian())
        >>> langevin = nn.Langevin(n_steps=10, step_size=0.1, noise=0.01)
        >>> space = nn.TableSpace.around(x)
        >>> nn.run_chains(energy, langevin, x, space, torch.Generator()).shape
        torch.Size([32, 4])
    """
    check_choice("precision", precision, PRECISIONS)
    if precision == "bfloat16" and bfloat16.is_possible(energy):
        return langevin.run(bfloat16.rounded_gradient(energy), x, space, generator)
    if can_compile(energy, langevin, x):
        from demur.method.sampling.compiled import run_compiled

        return run_compiled(energy, langevin, x, space, generator)
    return langevin.run(energy.gradient, x, space, generator)
