"""Multi-layer perceptrons, with all members in each matrix product."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from demur.ensemble.base import BatchedLinear, Bodies, Network
from demur.ensemble.conditioning import Conditioning, find_scaling
from demur.ensemble.expansion import Expansion, Matrix, balanced, quantile_edges, telling_contrasts
from demur.errors import InputError
from demur.microaggregation import blurred_columns
from demur.settings import check_choice, check_count

LEAK = 0.01
# Only these operators step back through an activation in place. `torch` has no function for it.
aten = torch.ops.aten

Scratch = defaultdict[object, Tensor]
"""Tensors to write results into, which start empty."""


class Activation(NamedTuple):
    apply: Callable[[Tensor], Tensor]
    pull_back: Callable[[Tensor, Tensor], Tensor]
    """Overwrites a gradient, given the tensor that `apply` was called on, and may have changed."""


ACTIVATIONS = {
    "relu": Activation(
        torch.relu_, lambda g, z: aten.threshold_backward.grad_input(g, z, 0, grad_input=g)
    ),
    "leaky-relu": Activation(
        lambda z: functional.leaky_relu_(z, LEAK),
        lambda g, z: aten.leaky_relu_backward.grad_input(g, z, LEAK, True, grad_input=g),
    ),
    "silu": Activation(
        functional.silu, lambda g, z: aten.silu_backward.grad_input(g, z, grad_input=g)
    ),
}


@dataclass(frozen=True)
class MLP(Network):
    """A multi-layer perceptron. Images are flattened.

    Args:
        hidden: The width of each hidden layer.
        activation: "relu", "leaky-relu" or "silu".
        bins: Give each column up to this many piecewise-linear quantile bins beside its raw value.
        contrasts: Also give it the small differences between columns that predict the target.
        edges: The edges of each column's bins. They come from the training data unless given.
        axes: The contrasts, each a constant and then the columns' weights. Likewise.
        gains: Draw in long tails, centre every input, and learn a gain for each member and column.
            Bins are then placed as if all classes were equally common.
        columns: For the gains, the column that each coordinate belongs to. By default, its own.
        scaling: For the gains, how each input is bent and centred. From the data unless given.

    Examples:
        >>> import demur
        >>> model = demur.EnsembleRegressor(network=demur.MLP((50, 50), activation="silu"))
        >>> model.network.hidden
        (50, 50)
    """

    name = "mlp"
    hidden: tuple[int, ...] = (128, 128, 128)
    activation: str = "relu"
    bins: int = 0
    contrasts: bool = False
    edges: Matrix | None = field(default=None, repr=False)
    axes: Matrix | None = field(default=None, repr=False)
    gains: bool = False
    columns: tuple[int, ...] | None = field(default=None, repr=False)
    scaling: Matrix | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.hidden, tuple | list) or not self.hidden:
            raise InputError(f"hidden must list layer widths, like (50, 50); got {self.hidden!r}.")
        for width in self.hidden:
            check_count("A layer's width", width)
        object.__setattr__(self, "hidden", tuple(map(int, self.hidden)))
        check_choice("activation", self.activation, ACTIVATIONS)
        check_count("bins", self.bins, minimum=0)

    def adapted(self, x: Tensor, y: Tensor | None = None) -> Self:
        edges = self.edges
        axes = self.axes
        if self.bins and edges is None:
            # Edges are saved, and must not be any one row's values.
            blurred = blurred_columns(x.flatten(1))
            edges = quantile_edges(balanced(blurred, y) if self.gains else blurred, self.bins)
        if self.contrasts and axes is None and y is not None:
            axes = telling_contrasts(x.flatten(1), y)
        found = replace(self, edges=edges, axes=axes)
        if self.gains and self.scaling is None:
            return replace(found, scaling=find_scaling(x.flatten(1), found._expansion()))
        return found

    def to_json(self) -> dict[str, Any]:
        """Without gains, as files held it before there were any."""
        later = () if self.gains else ("gains", "columns", "scaling")
        return {name: value for name, value in super().to_json().items() if name not in later}

    def bodies(self, input_shape: tuple[int, ...], n_members: int, generator: Generator) -> Bodies:
        needs = (self.bins, self.edges), (self.contrasts, self.axes), (self.gains, self.scaling)
        if any(asked and found is None for asked, found in needs):
            raise InputError(
                "Bins, contrasts and gains come from the data: pass `network.adapted(x, y)`."
            )
        return BatchedMLP(self, math.prod(input_shape), n_members, generator)

    def _expansion(self) -> Expansion | None:
        edges = self.edges or ()
        axes = self.axes or ()
        return Expansion(edges, axes) if any(edges) or axes else None


class BatchedMLP(Bodies):
    has_modes = False

    def __init__(self, settings: MLP, n_inputs: int, n_members: int, generator: Generator) -> None:
        super().__init__()
        self.activation = settings.activation
        self.expansion = settings._expansion()
        columns = torch.tensor(settings.columns or range(n_inputs))
        if len(columns) != n_inputs or columns.min() < 0 or columns.max() >= n_inputs:
            raise InputError(f"columns must number the column of each of {n_inputs} coordinates.")
        if self.expansion is not None:
            contrasts = columns.max() + 1 + torch.arange(len(settings.axes or ()))
            columns = torch.cat([columns, columns[self.expansion.column], contrasts])
        self.conditioning = None
        if settings.gains and settings.scaling is not None:
            if len(settings.scaling) != len(columns):
                raise InputError(f"scaling must have a row for each of {len(columns)} inputs.")
            self.conditioning = Conditioning(settings.scaling, columns, n_members)
        self.layers = nn.ModuleList(
            BatchedLinear(n_members, fan_in, fan_out, generator)
            for fan_in, fan_out in itertools.pairwise((len(columns), *settings.hidden))
        )
        self.width = settings.hidden[-1]

    @property
    def linears(self) -> list[BatchedLinear]:
        return list(self.layers)  # type: ignore[arg-type]

    def inputs(self, x: Tensor) -> Tensor:
        """What all members make of flat rows, before their gains and weights."""
        x = x if self.expansion is None else self.expansion(x)
        return x if self.conditioning is None else self.conditioning(x)

    def forward(self, x: Tensor, per_member: bool = False, shown: Tensor | None = None) -> Tensor:
        """`shown` is from `Conditioning.draw_shown`."""
        hidden = self.inputs(x.flatten(2 if per_member else 1))
        factors = None if self.conditioning is None else self.conditioning.factors()
        if shown is not None:
            hidden = hidden * shown
        for layer in self.layers:
            hidden = ACTIVATIONS[self.activation].apply(layer(hidden, factors))
            factors = None
        return hidden

    def forward_by_hand(
        self, x: Tensor, scratch: Scratch
    ) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """The features, and a function from a gradient at them to the gradient at `x`.

        Unlike autograd, this builds no graph and works in place. Call it without gradients.
        It knows nothing of gains.
        """
        activation = ACTIVATIONS[self.activation]
        layers = self.linears
        expanded = x.flatten(1) if self.expansion is None else self.expansion(x.flatten(1))
        hidden = expanded
        sums = []
        for layer in layers:
            inputs = hidden.expand(len(layer.weight), -1, -1)
            sums.append(torch.baddbmm(layer.bias, inputs, layer.weight, out=scratch[layer, "sum"]))
            hidden = activation.apply(sums[-1])

        def pull_back(gradient: Tensor) -> Tensor:
            for layer in reversed(layers):
                gradient = activation.pull_back(gradient, sums.pop())
                gradient = torch.bmm(gradient, layer.weight.mT, out=scratch[layer, "gradient"])
            gradient = gradient.sum(0)
            if self.expansion is not None:
                gradient = self.expansion.pull_back(gradient, expanded)
            return gradient.reshape(x.shape)

        return hidden, pull_back

    def member_weights(self) -> Tensor:
        return torch.cat([weights.flatten(1) for weights in self.parameters()], 1)


def conditioning_of(bodies: Bodies) -> Conditioning | None:
    return bodies.conditioning if isinstance(bodies, BatchedMLP) else None
