"""Images as tensors of pixels, and what every encoder of images shares."""

import math
from abc import abstractmethod
from typing import Any, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor
from torch.nn import functional

from demur.encoding.drift_features import Axes, DriftFeature, Features, distribution, main_axes
from demur.encoding.encoder import Encoded, Encoder, Findings, StoredInputs
from demur.encoding.gaussian import GaussianFit
from demur.encoding.images.listing import images_of
from demur.encoding.images.negatives import broken
from demur.encoding.images.patches import Patches
from demur.encoding.images.pictures import within
from demur.encoding.images.resized import Pixels, Resized, as_bytes
from demur.encoding.images.space import ImageSpace
from demur.encoding.images.traits import TraitRanges
from demur.microaggregation import MIN_ROWS
from demur.randomness import seeded
from demur.saved import Tree

MAX_POINT_VALUES = 800
THUMBNAIL_BYTES = 2**24
MAX_THUMBNAIL_SIDE = 32
"""Too small to read writing or to know a face in a mean of five."""
MAX_CORRUPTED_VALUES = 2**25


class ImageEncoder(Encoder):
    kind = "image"
    noun = "images"
    batch_size = 512
    step_lengths = (0.02, 0.01)
    traits: TraitRanges

    def as_rows(self, inputs: Any) -> Any:
        return images_of(inputs).items

    def standardise(self, kept: Tensor) -> Tensor:
        """What `Resized` keeps, as the network takes it."""
        return kept

    @abstractmethod
    def encode(self, inputs: Any) -> "EncodedImages": ...

    def drift_axes(self, points: Features) -> Axes:
        return [main_axes(points)]

    def drift_view(self, points: Features, axes: Axes) -> Features:
        return points @ np.asarray(axes[0])

    def corrupted(self, inputs: Any, seed: int) -> tuple[Any, str]:
        resized = self.encode(inputs).resized
        order = np.random.default_rng(seed).permutation(len(resized.images))
        x = resized.pictures(order[: MAX_CORRUPTED_VALUES // math.prod(resized.shape)].tolist())
        # A picture that is only turned may be no outlier.
        pictures = as_bytes(broken(x, seeded(seed), turned_share=0))
        return pictures, "the test images were corrupted by warping, shuffled patches and noise"


class EncodedImages(Encoded):
    encoder: ImageEncoder

    def __init__(
        self, encoder: ImageEncoder, resized: Resized, patches: Patches | None = None
    ) -> None:
        self.encoder = encoder
        self.patches = patches
        self.resized = resized
        self.given = resized.images.items
        self.faults = resized.faults

    def __len__(self) -> int:
        return len(self.resized.images)

    def __getitem__(self, index: Tensor, /) -> Tensor:
        return self.encoder.standardise(self.resized[index])

    def surprise(self, index: Tensor, x: Tensor) -> Tensor:
        each = self.encoder.traits.surprise(self.resized.traits[index.numpy()])
        return torch.from_numpy(each.sum(1))

    def reasons(self, rows: Tensor, stored: StoredInputs | None, findings: Findings) -> list[str]:
        reasons = []
        for row, words in zip(rows.tolist(), findings(rows), strict=True):
            phrases = self.encoder.traits.unusual(self.resized.traits[row])
            # Where the defect is matters most, and a caption may be cut short.
            place = 0 if words and self.patches is not None else len(phrases)
            phrases.insert(place, words or "unlike the training images")
            reasons.append("; ".join(phrases))
        return reasons

    def thumbnails(self, rows: Tensor, clusters: Tensor) -> Tensor:
        sizes = clusters.bincount()
        channels, height, width = self.resized.shape
        affordable = max(math.isqrt(THUMBNAIL_BYTES // (len(sizes) * channels)), 16)
        largest = int(self.resized.sides[rows.tolist()].max())
        side = min(affordable, MAX_THUMBNAIL_SIDE, largest, max(height, width))
        shape = (channels, *within(height, width, side))
        # Reading an image again is slow, and five of a larger cluster show it as well.
        members = rows[clusters.argsort(stable=True)].split(sizes.tolist())
        means = (self.resized.pictures(own[:MIN_ROWS].tolist(), shape).mean(0) for own in members)
        return torch.from_numpy(np.concatenate([as_bytes(mean[None]) for mean in means]))

    def drift_features(
        self, rows: Tensor, view: Features, axes: Axes, n_old: int
    ) -> list[DriftFeature]:
        change = "the images look different, or come in another mix"
        return [distribution("(appearance)", values, n_old, change) for values in view.T]

    def fingerprint(self, index: Tensor) -> bytes:
        return self.resized.hashes(index) or super().fingerprint(index)

    def identify(self, row: int) -> tuple[str, str, NDArray[np.uint8]]:
        picture = as_bytes(self.resized.pictures([row]))[0]
        return f"image {row}", self.resized.images.name(row), picture


def mean_thumbnails(stored: StoredInputs, nearest: Tensor) -> Tensor:
    """For the positions [B, k] of points: [B, k', H, W, C], each a mean of five images or more."""
    thumbnails = cast(Tensor, stored.thumbnails)[nearest]
    each = points_per_thumbnail(stored)
    count = nearest.shape[1] // each
    together = thumbnails[:, : count * each].unflatten(1, (count, each))
    return together.float().mean(2).round().to(torch.uint8)


def points_per_thumbnail(stored: StoredInputs) -> int:
    return math.ceil(MIN_ROWS / stored.rows_each)


def point_size(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The height and width of the small copies by which images of `shape` are compared."""
    scale = min(1.0, math.sqrt(MAX_POINT_VALUES / math.prod(shape)))
    return tuple(max(1, int(scale * side)) for side in shape[1:])


def small_copies(x: Tensor, size: Any) -> Tensor:
    return x if x.shape[2:] == size else functional.adaptive_avg_pool2d(x, size)


class PixelEncoder(ImageEncoder):
    name = "pixels"
    similar_by_features = True
    space: ImageSpace

    def __init__(self, space: ImageSpace, traits: TraitRanges, point_size: tuple[int, ...]) -> None:
        self.space = space
        self.traits = traits
        self.point_size = point_size

    def encode(self, inputs: Any) -> EncodedImages:
        return EncodedImages(self, Pixels(images_of(inputs), self.space.shape))

    def decode(self, x: Tensor, stored: StoredInputs | None) -> NDArray[np.uint8]:
        """uint8 [B, H, W, 3], or for grey images [B, H, W]."""
        return as_bytes(x)[..., 0] if x.shape[1] == 1 else as_bytes(x)

    def points(self, x: Tensor) -> Tensor:
        return small_copies(x, self.point_size).flatten(1)

    def chain_starts(
        self, count: int, generator: Generator, stored: StoredInputs | None, gaussian: GaussianFit
    ) -> Tensor:
        small = gaussian.draw(count, generator).unflatten(1, (-1, *self.point_size))
        x = functional.interpolate(small, self.space.shape[1:], mode="bilinear")
        return self.space.clamp(x.float())

    def to_tree(self) -> Tree:
        space = {name: getattr(self.space, name) for name in ("shape", "flip", "pad", "fill")}
        return {"space": space, "traits": self.traits.to_tree(), "point_size": self.point_size}

    @classmethod
    def from_tree(cls, tree: Tree, device: torch.device) -> Self:
        traits = TraitRanges.from_tree(tree["traits"])
        if math.prod(tree["point_size"]) > math.prod(tree["space"]["shape"]):
            raise ValueError("its small copies of images are larger than the images")
        return cls(ImageSpace(**tree["space"]), traits, tuple(tree["point_size"]))
