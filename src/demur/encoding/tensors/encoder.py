"""Tensors that reach the network as they are. Only their points, for distances, are made here."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor
from torch.nn import functional
from torch.utils.data import TensorDataset

from demur.encoding.drift_features import Axes, DriftFeature, Features, distribution, main_axes
from demur.encoding.encoder import Encoded, Encoder, Findings, StoredInputs
from demur.encoding.gaussian import GaussianFit
from demur.encoding.scaling import centre_and_scale
from demur.encoding.tensors.items import Form, Items, as_items, is_dataset
from demur.encoding.tensors.space import CODE_TYPES, TensorSpace
from demur.errors import InputError
from demur.microaggregation import blurred, blurred_columns
from demur.randomness import seeded
from demur.saved import Tree
from demur.wording import number

POINT_VALUES = 256
MAX_CORRUPTED_VALUES = 2**25
TRAITS = ("the mean of its values", "the spread of its values")
SLACK = 0.5
"""A trait may leave its range in training by this share of it."""
NO_SAMPLES = "A model of tensors cannot sample. In your own loop, demur.nn.run_chains does."


def sketch(x: Tensor) -> Tensor:
    """[B, ...] -> [B, d]. Measurements are averaged over cells of a grid, and codes are counted."""
    if x.dtype in CODE_TYPES and x.dtype != torch.bool:
        codes = x.flatten(1).long() % POINT_VALUES
        counts = torch.zeros(len(x), POINT_VALUES).scatter_add_(1, codes, torch.ones(codes.shape))
        return counts.sqrt()
    x = x.float()
    for axis, size in enumerate(_grid(x.shape[1:]), 1):
        if size < x.shape[axis]:
            lines = x.movedim(axis, -1)
            pooled = functional.adaptive_avg_pool1d(lines.reshape(-1, lines.shape[-1]), size)
            x = pooled.view(*lines.shape[:-1], size).movedim(-1, axis)
    return x.flatten(1)


def _grid(shape: tuple[int, ...]) -> list[int]:
    """The longest axis is halved first, since a short one is likelier to hold channels."""
    sizes = list(shape)
    while math.prod(sizes) > POINT_VALUES:
        sizes[sizes.index(max(sizes))] = (max(sizes) + 1) // 2
    return sizes


def traits_of(x: Tensor) -> Tensor:
    """[B, 2]. They show inputs in another unit, which a network with normalisation hardly sees."""
    spread, mean = torch.std_mean(x.flatten(1).double(), 1, correction=0)
    return torch.stack([mean, spread], 1)


@dataclass(eq=False)
class TensorEncoder(Encoder):
    name = kind = "tensor"
    noun = "items"
    space: TensorSpace
    centre: Tensor
    """Of each coordinate of a `sketch`."""
    spread: Tensor
    ranges: Tensor | None
    """The lowest and the highest of each trait: [2, 2]. Codes have none."""
    augmented_targets: str | None = None
    """If the training items varied: a digest of all their targets, by which to know them again."""

    @classmethod
    def fit(cls, space: TensorSpace, sketches: Tensor, traits: Tensor) -> Self:
        # All of this is saved, and must not be any one item's values.
        columns = blurred_columns(sketches).double().numpy().T
        centre, spread = torch.tensor([centre_and_scale(values) for values in columns]).T
        usual = float(spread[spread > 0].mean().nan_to_num(1))
        if space.dtype in CODE_TYPES:
            return cls(space, centre, torch.full_like(spread, usual), None)
        # Pixels share one unit, but channels of other data may each have their own.
        spread = spread.where(spread > 0, usual).clamp_min(usual if space.kind == "image" else 0)
        coarse = torch.from_numpy(np.stack([blurred(values) for values in traits.numpy().T]))
        space = TensorSpace(space.shape, space.dtype, float(f"{coarse[1].median():.2g}") or 1.0)
        return cls(space, centre, spread, torch.stack([coarse.amin(1), coarse.amax(1)]))

    @property
    def profile(self) -> str:
        """As with pixels, the network's own features say more than the raw values do."""
        return "pixels"

    def blanks(self, count: int) -> Tensor:
        return torch.zeros(count, *self.space.shape, dtype=self.space.dtype)

    def as_rows(self, inputs: Any) -> Items:
        if is_dataset(inputs):
            return as_items(inputs)
        if isinstance(inputs, Tensor | np.ndarray | list):
            return Items(inputs, range(len(inputs)))
        raise InputError(
            "This model takes a torch Dataset, a DataLoader, or one tensor of inputs; "
            f"got {type(inputs).__name__}."
        )

    def encode(self, inputs: Any) -> "EncodedTensors":
        return EncodedTensors(self, self.as_rows(inputs))

    def points(self, x: Tensor) -> Tensor:
        # asinh keeps one wild coordinate from hiding all others.
        return ((sketch(x) - self.centre) / self.spread).asinh().nan_to_num(0, 100, -100).float()

    def trait_surprise(self, x: Tensor) -> Tensor:
        """[B, 2]."""
        if self.ranges is None:
            return torch.zeros(len(x), len(TRAITS), dtype=torch.float64)
        low, high = self.ranges
        # Inputs that were standardised one by one have no range at all.
        width = (high - low).clamp_min(0.1 * self.space.scale)
        traits = traits_of(x)
        beyond = (low - traits).maximum(traits - high) / width
        return (2 * (beyond - SLACK).clamp_min(0)).log1p()

    def unusual(self, x: Tensor) -> list[str]:
        """The traits of one input that are out of their range, in words."""
        if self.ranges is None:
            return []
        told = self.trait_surprise(x[None])[0] > 0
        found = zip(
            TRAITS, traits_of(x[None])[0].tolist(), *self.ranges.tolist(), told, strict=True
        )
        return [
            f"{name} is {number(value)} (training items: {number(low)} to {number(high)})"
            for name, value, low, high, is_told in found
            if is_told
        ]

    def decode(self, x: Tensor, stored: StoredInputs | None) -> Tensor:
        return x

    def chain_starts(
        self, count: int, generator: Generator, stored: StoredInputs | None, gaussian: GaussianFit
    ) -> Tensor:
        raise InputError(NO_SAMPLES)

    def corrupted(self, inputs: Any, seed: int) -> tuple[Any, str]:
        encoded = self.encode(inputs)
        order = torch.randperm(len(encoded), generator=seeded(seed))
        x = encoded[order[: max(MAX_CORRUPTED_VALUES // math.prod(self.space.shape), 2)]]
        how = "the test items were reordered, and mixed with one another"
        return TensorDataset(self.space.corrupt(x, seeded(seed))), how

    def drift_axes(self, points: Features) -> Axes:
        return [main_axes(points)]

    def drift_view(self, points: Features, axes: Axes) -> Features:
        return points @ np.asarray(axes[0])

    def to_tree(self) -> Tree:
        return {
            "shape": self.space.shape,
            "dtype": str(self.space.dtype).removeprefix("torch."),
            "scale": self.space.scale,
            "centre": self.centre,
            "spread": self.spread,
            "ranges": self.ranges,
            "augmented_targets": self.augmented_targets,
        }

    @classmethod
    def from_tree(cls, tree: Tree, device: torch.device) -> Self:
        if not isinstance(dtype := vars(torch).get(tree["dtype"]), torch.dtype):
            raise ValueError("its inputs have no known type")
        space = TensorSpace(tuple(tree["shape"]), dtype, tree["scale"])
        return cls(space, tree["centre"], tree["spread"], tree["ranges"], tree["augmented_targets"])


class EncodedTensors(Encoded):
    encoder: TensorEncoder
    is_lazy = True

    def __init__(self, encoder: TensorEncoder, items: Items) -> None:
        self.encoder = encoder
        self.given = items
        form = Form(encoder.space.shape, encoder.space.dtype)
        misfits = {
            row: f"item {row} is {own}, and the model takes {form}"
            for row, own in enumerate(items.survey.forms)
            if own is not None and not own.fits(form)
        }
        if misfits and len(misfits.keys() | items.survey.faults.keys()) == len(items):
            raise InputError(f"No item fits this model: {next(iter(misfits.values()))}.")
        self.faults = items.survey.faults | misfits

    def __len__(self) -> int:
        return len(self.given)

    def __getitem__(self, index: Tensor, /) -> Tensor:
        x = self.encoder.blanks(len(index))
        for place, row in enumerate(index.tolist()):
            if row not in self.faults:
                x[place] = self._read(row)
        return x

    def _read(self, row: int) -> Tensor:
        x = self.given.read(row)[0]
        if x.shape != self.encoder.space.shape:
            raise InputError(f"Item {row} has changed its shape, and is now {Form.of(x)}.")
        return x

    def surprise(self, index: Tensor, x: Tensor) -> Tensor:
        return self.encoder.trait_surprise(x).sum(1)

    def reasons(self, rows: Tensor, stored: StoredInputs | None, findings: Findings) -> list[str]:
        return [
            "; ".join([*self.encoder.unusual(self[row][0]), words or "unlike the training items"])
            for row, words in zip(rows.split(1), findings(rows), strict=True)
        ]

    def drift_features(
        self, rows: Tensor, view: Features, axes: Axes, n_old: int
    ) -> list[DriftFeature]:
        change = "the items differ, or come in another mix"
        return [distribution("(values)", values, n_old, change) for values in view.T]

    def fingerprint(self, index: Tensor) -> bytes:
        return self.given.hashes[index.numpy()].tobytes()

    def is_the_training_set(self) -> bool:
        known = self.encoder.augmented_targets
        return known is not None and known == self.given.digest_of_targets

    def identify(self, row: int) -> tuple[str, str, NDArray[np.uint8] | None]:
        if row in self.given.survey.faults:
            # The user's own error may name a file.
            return f"item {row} cannot be read", self.faults[row], None
        return f"item {row}", f"item {row}", None
