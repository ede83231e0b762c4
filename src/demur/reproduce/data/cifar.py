"""CIFAR-100 (Krizhevsky 2009), from its binary archive or from NumPy files."""

import tarfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.errors import InputError
from demur.nn import Categorical, Dataset, ImageSpace
from demur.reproduce.data.files import DataFiles, Download
from demur.reproduce.problem import Problem, ProblemSource

ARCHIVE = Download(
    "cifar/cifar-100-binary.tar.gz",
    "https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz",
    "md5:03b5dce01913d631647c71ecec9e9cb8",
)
SHAPE = (32, 32, 3)
N_CLASSES = 100
RECORD_BYTES = 2 + 32 * 32 * 3
"""A coarse label, a fine label, and the red, green and blue planes."""

MEAN = (0.5071, 0.4865, 0.4409)
SPREAD = (0.2673, 0.2564, 0.2762)

Labelled = tuple[NDArray[np.uint8], NDArray[np.int64]]


class Standardised:
    """uint8 images [N, H, W, 3] as rows whose channels have the training set's mean 0, spread 1."""

    def __init__(self, pixels: NDArray[np.uint8]) -> None:
        self.pixels = pixels

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, index: Tensor, /) -> Tensor:
        x = torch.from_numpy(self.pixels[index.numpy()]).movedim(3, 1).contiguous() / 255
        return x.sub_(torch.tensor(MEAN).view(3, 1, 1)).div_(torch.tensor(SPREAD).view(3, 1, 1))


def read_cifar100(files: DataFiles, part: str) -> Labelled:
    """The images [N, 32, 32, 3] and fine labels of the "train" or "test" part."""
    path = files.get(ARCHIVE, converted=f"cifar/cifar100_{part}.npz")
    try:
        if path.suffix == ".npz":
            with np.load(path) as arrays:
                x = arrays["x"]
                y = arrays["y"]
        else:
            x, y = _read_archive(path, part)
    except (OSError, ValueError, KeyError, EOFError, tarfile.TarError, zlib.error) as error:
        raise InputError(f"Cannot read CIFAR-100 from {path}: {error}") from error
    fits = x.dtype == np.uint8 and x.shape[1:] == SHAPE and y.shape == x.shape[:1] and len(y)
    if not (fits and np.isin(y, np.arange(N_CLASSES)).all()):
        raise InputError(f"{path} should hold uint8 images [N, 32, 32, 3] with labels 0 to 99.")
    return x, y.astype(np.int64)


def _read_archive(path: Path, part: str) -> tuple[NDArray[Any], NDArray[Any]]:
    with tarfile.open(path) as archive:
        file = archive.extractfile(f"cifar-100-binary/{part}.bin")
        records = np.frombuffer(file.read() if file else b"", np.uint8).reshape(-1, RECORD_BYTES)
    return records[:, 2:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), records[:, 1]


@dataclass(frozen=True)
class CIFAR100(ProblemSource):
    """All training images train, so a run keeps its last weights.

    Args:
        pad: Reflect training images by this many pixels and crop them at random. Half are mirrored.
        limit: Use only this many images of each part.
        classes: Use only the classes from the first of these numbers up to, but not, the second.
        per_class: Train on only this many images of each class. The others join the test set.
    """

    name = "cifar-100"
    pad: int = 4
    limit: int | None = None
    classes: tuple[int, int] = (0, N_CLASSES)
    per_class: int | None = None

    def __str__(self) -> str:
        return self.name

    def to_json(self) -> dict[str, Any]:
        # Runs on the whole set keep the key that they had before it could be cut this way.
        whole = {"classes": (0, N_CLASSES), "per_class": None}
        return {k: v for k, v in super().to_json().items() if k not in whole or v != whole[k]}

    def parts(self, files: DataFiles) -> tuple[Labelled, Labelled]:
        """The training and the test images, with labels from 0."""
        (x, y), (test_x, test_y) = (self._chosen(files, part) for part in ("train", "test"))
        if self.per_class is None:
            return (x, y), (test_x, test_y)
        trains = np.zeros(len(y), bool)
        for label in np.unique(y):
            trains[np.flatnonzero(y == label)[: self.per_class]] = True
        test = np.concatenate([test_x, x[~trains]]), np.concatenate([test_y, y[~trains]])
        return (x[trains], y[trains]), test

    def _chosen(self, files: DataFiles, part: str) -> Labelled:
        (x, y) = read_cifar100(files, part)
        (first, end) = self.classes
        rows = np.flatnonzero((first <= y) & (y < end))[: self.limit]
        return x[rows], y[rows] - first

    def load(self, files: DataFiles, seed: int) -> Problem:
        train, test = (Dataset(Standardised(x), torch.from_numpy(y)) for x, y in self.parts(files))
        space = ImageSpace((3, 32, 32), flip=True, pad=self.pad, fill="reflect")
        return Problem(Categorical(len(range(*self.classes))), space, train, None, test)
