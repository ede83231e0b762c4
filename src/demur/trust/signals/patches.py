"""The energy of an image's strangest patches, under members that learnt the good ones'."""

from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from demur.encoding.images.patches import Patches
from demur.ensemble.ensemble import Ensemble
from demur.ensemble.mlp import MLP, BatchedMLP
from demur.likelihood.spherical import Spherical
from demur.saved import Tree
from demur.tasks.target import Target
from demur.trust.signals.base import Observation, OrdinaryRows, Signal

BLOCK = 1024
"""So many patches pass through the members at once."""
PLACES = (
    ("upper left", "top", "upper right"),
    ("left", "centre", "right"),
    ("lower left", "bottom", "lower right"),
)


@dataclass(eq=False)
class PatchEnergy(Signal):
    name = "patches"
    points_at_a_place = True
    ensemble: Ensemble
    centre: Tensor
    scale: float
    n_strangest: int
    """An image's score is the mean over so many patches."""
    rare: float = 0.0
    """What one good patch in a hundred exceeds."""

    def __post_init__(self) -> None:
        # Rounded as the file will hold them, so that saving changes no score.
        self.ensemble.half().float().requires_grad_(False)

    @classmethod
    def fit(cls, rows: OrdinaryRows) -> list[Self]:
        return [] if rows.patches is None else [rows.patches]

    def strangeness(self, embeddings: Tensor) -> Tensor:
        """The root of the energy: [..., D] -> [...]."""
        likelihood = Spherical(self.ensemble.head.weight.shape[2])
        blocks = embeddings.flatten(0, -2).split(BLOCK)
        outputs = (self.ensemble((block.float() - self.centre) / self.scale) for block in blocks)
        return torch.cat(list(map(likelihood.epds, outputs))).sqrt().view(embeddings.shape[:-1])

    def maps(self, patches: Patches, rows: list[int]) -> list[Tensor]:
        return patches.maps(self.strangeness, rows)

    def score(self, seen: Observation) -> Tensor:
        chunk = seen.chunk
        scores = torch.zeros(len(chunk.x), dtype=torch.float64)
        if chunk.patches is None:
            return scores  # A made-up embedding has no picture.
        for place, grid in enumerate(self.maps(chunk.patches, chunk.rows.tolist())):
            if grid.numel():
                scores[place] = grid.flatten().topk(min(self.n_strangest, grid.numel()))[0].mean()
        return scores

    def describe(self, seen: Observation, row: int, target: Target | None) -> str:
        patches = seen.chunk.patches
        image = int(seen.chunk.rows[row])
        grid = self.maps(patches, [image])[0].numpy()
        if np.median(grid) > self.rare:
            return "unlike the training images all over"
        height, width = patches.sizes[image]
        down, across = _strangest_region(grid)
        top, bottom = (round(end * height / grid.shape[0]) for end in (down.start, down.stop))
        left, right = (round(end * width / grid.shape[1]) for end in (across.start, across.stop))
        place = PLACES[3 * (top + bottom) // (2 * height + 1)][
            3 * (left + right) // (2 * width + 1)
        ]
        return f"an unusual region at the {place} (x {left} to {right}, y {top} to {bottom})"

    def to_tree(self) -> Tree:
        layers = cast(BatchedMLP, self.ensemble.bodies).linears
        return {
            "hidden": [layer.weight.shape[2] for layer in layers],
            "weights": {name: weight.half() for name, weight in self.ensemble.state_dict().items()},
            "centre": self.centre,
            "scale": self.scale,
            "n_strangest": self.n_strangest,
            "rare": self.rare,
        }

    @classmethod
    def from_tree(cls, tree: Tree, reference: Any) -> Self:
        n_members, _, n_outputs = tree["weights"]["head.weight"].shape
        ensemble = members(tree["hidden"], len(tree["centre"]), n_outputs, n_members)
        ensemble.load_state_dict(tree["weights"])
        return cls(ensemble, tree["centre"], tree["scale"], tree["n_strangest"], tree["rare"])


def members(hidden: Any, width: int, n_outputs: int, n_members: int, seed: int = 0) -> Ensemble:
    return Ensemble(MLP(tuple(hidden), "silu"), (width,), n_outputs, n_members, seed=seed)


def _strangest_region(grid: Any) -> tuple[slice, slice]:
    """The box round the strangest patch, and those joined to it that stand out half as far."""
    regions, _ = ndimage.label(grid >= (grid.max() + np.median(grid)) / 2, np.ones((3, 3)))
    return ndimage.find_objects(regions)[regions.flat[grid.argmax()] - 1]
