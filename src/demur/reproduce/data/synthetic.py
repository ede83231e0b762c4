"""The thesis's made-up data sets, on a line and in the plane."""

import math
from dataclasses import dataclass

import torch
from sklearn.datasets import make_moons
from torch import Generator, Tensor

from demur.nn import Categorical, Dataset, Gaussian, TableSpace
from demur.randomness import integers, normal, seeded, uniform
from demur.reproduce.data.files import DataFiles
from demur.reproduce.problem import Problem, ProblemSource, inputs_of

BOX = 3.0
GAP = 0.3
"""An outlier is at least this far from every training point."""

N_BLOBS = 5
BLOB_RING = 1.5
BLOB_SPREAD = 0.2
MOON_NOISE = 0.1
RING_NOISE = 0.1


def distance_to(points: Tensor, data: Tensor) -> Tensor:
    """From each of `points` [B, D] to the nearest of `data` [N, D]: [B]."""
    return torch.cdist(points, data, compute_mode="donot_use_mm_for_euclid_dist").amin(1)


def _far_from(data: Tensor, n_candidates: int, generator: Generator) -> Tensor:
    candidates = BOX * (2 * uniform(generator, n_candidates, data.shape[1]) - 1)
    return candidates[distance_to(candidates, data) >= GAP]


@dataclass(frozen=True)
class TwoClusters(ProblemSource):
    """y = 0, on 20 points from each of U(−1.25, −0.75) and U(0.75, 1.25).

    The thesis prints the first as U(−1.25, 0.75), which would leave no gap between the two.
    It gives no `variance_floor`. These targets have no noise, so the variances end on that floor.
    """

    name = "two-clusters"
    variance_floor: float = 1e-3

    def __str__(self) -> str:
        return self.name

    def load(self, files: DataFiles, seed: int) -> Problem:
        generator = seeded(seed)

        def draw(each: int) -> Dataset:
            x = torch.tensor([[-1.25], [0.75]]) + uniform(generator, 2, each) / 2
            return Dataset(x.view(-1, 1), torch.zeros(2 * each))

        train = draw(20)
        test = draw(200)
        x = inputs_of(train)
        far = _far_from(x, 2000, generator)
        regions = {"left": far < -1, "middle": far.abs() < 1, "right": far > 1}
        outliers = {name: far[inside[:, 0]] for name, inside in regions.items()}
        likelihood = Gaussian(self.variance_floor)
        return Problem(likelihood, TableSpace.around(x), train, None, test, outliers)


@dataclass(frozen=True)
class Plane(ProblemSource):
    """Points whose `shape` is "two-moons", "five-blobs" or "two-rings", and outliers in [−3, 3]².

    The thesis gives no noise level or centres. The moons are scikit-learn's, centred, and the
    blobs lie on a ring. The two rings, of radius 1 and 2, are not the thesis's.
    """

    name = "plane"
    shape: str
    n_points: int = 1000
    n_candidates: int = 10_000

    def __str__(self) -> str:
        return self.shape

    def load(self, files: DataFiles, seed: int) -> Problem:
        generator = seeded(seed)
        shapes = {"two-moons": self._moons, "five-blobs": self._blobs, "two-rings": self._rings}
        draw = shapes[self.shape]
        (x, y) = draw(generator)
        test = Dataset(*draw(generator))
        outliers = {"far": _far_from(x, self.n_candidates, generator)}
        likelihood = Categorical(int(y.max()) + 1)
        return Problem(likelihood, TableSpace.around(x), Dataset(x, y), None, test, outliers)

    def _moons(self, generator: Generator) -> tuple[Tensor, Tensor]:
        state = int(integers(generator, 2**31))
        x, y = make_moons(self.n_points, noise=MOON_NOISE, random_state=state)
        return torch.from_numpy(x - (0.5, 0.25)).float(), torch.from_numpy(y).long()

    def _blobs(self, generator: Generator) -> tuple[Tensor, Tensor]:
        y = torch.arange(self.n_points) % N_BLOBS
        angle = 2 * math.pi * y / N_BLOBS
        centres = BLOB_RING * torch.stack([angle.sin(), angle.cos()], 1)
        return centres + BLOB_SPREAD * normal(generator, self.n_points, 2), y

    def _rings(self, generator: Generator) -> tuple[Tensor, Tensor]:
        y = torch.arange(self.n_points) % 2
        angle = 2 * math.pi * uniform(generator, self.n_points)
        on_ring = (1 + y[:, None]) * torch.stack([angle.sin(), angle.cos()], 1)
        return on_ring + RING_NOISE * normal(generator, self.n_points, 2), y
