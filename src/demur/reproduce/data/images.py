"""Fashion-MNIST, and the three sets of characters that serve as its outliers."""

import functools
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torch import Tensor

from demur.encoding.images.space import ImageSpace
from demur.errors import InputError
from demur.io.images import read_idx
from demur.nn import Categorical, Dataset
from demur.randomness import seeded
from demur.reproduce.data.files import DataFiles, Download
from demur.reproduce.problem import Problem, ProblemSource

SIDE = 28
N_CLASSES = 10
DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
FASHION_HOME = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion"
FASHION = {
    name: Download(f"fashion-mnist/{name}-ubyte.gz", f"{FASHION_HOME}/{name}-ubyte.gz", checksum)
    for name, checksum in {
        "train-images-idx3": "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "train-labels-idx1": "md5:25c81989df183df01b3e8a0aad5dffbe",
        "t10k-images-idx3": "md5:bef4ecab320f06d8554ea6380940ec79",
        "t10k-labels-idx1": "md5:bb300cfdad3c16e7a12a480ee83cd310",
    }.items()
}
OUTLIERS = {
    "mnist": Download(
        "mnist/t10k-images-idx3-ubyte.gz",
        "https://storage.googleapis.com/cvdf-datasets/mnist/t10k-images-idx3-ubyte.gz",
        "md5:9fb629c4189551a2d022fa330f9573f3",
    ),
    "kmnist": Download(
        "kmnist/t10k-images-idx3-ubyte.gz",
        "http://codh.rois.ac.jp/kmnist/dataset/kmnist/t10k-images-idx3-ubyte.gz",
        "md5:5c965bf0a639b31b8f53240b1b52f4d7",
    ),
    "omniglot": Download(
        "omniglot/images_evaluation.zip",
        "https://raw.githubusercontent.com/brendenlake/omniglot/master/python/images_evaluation.zip",
        "md5:6b91aef0f799c5bb55b94e3f2daec811",
    ),
}


@functools.lru_cache(maxsize=len(FASHION) + len(OUTLIERS))
def _parse(path: Path, modified: int) -> NDArray[Any]:
    try:
        if path.suffix == ".npz":
            with np.load(path) as arrays:
                return arrays["x"]
        return _read_omniglot(path) if path.suffix == ".zip" else read_idx(path)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read images from {path}: {error}") from error


def _read_omniglot(path: Path) -> NDArray[np.uint8]:
    """Resized, and inverted so that the background is black as in the other sets."""
    images = []
    with zipfile.ZipFile(path) as archive:
        for name in sorted(archive.namelist()):
            if name.endswith(".png") and not name.startswith("__MACOSX"):
                with archive.open(name) as file, Image.open(file) as image:
                    small = image.convert("L").resize((SIDE, SIDE), Image.Resampling.BILINEAR)
                images.append(np.asarray(ImageOps.invert(small)))
    return np.stack(images)


def _pixels(path: Path) -> Tensor:
    array = _parse(path, path.stat().st_mtime_ns)
    if array.dtype != np.uint8 or array.shape[1:] != (SIDE, SIDE) or not len(array):
        raise InputError(
            f"{path} should hold uint8 images of {SIDE}×{SIDE} pixels; "
            f"it holds {array.dtype} of shape {array.shape}."
        )
    return torch.from_numpy(array)


def _encode(pixels: Tensor) -> Tensor:
    """uint8 [N, H, W] -> [N, 1, H, W] in [-1, 1]."""
    return pixels[:, None].float().div_(127.5).sub_(1)


def _read_fashion(files: DataFiles, part: str) -> tuple[Tensor, Tensor]:
    downloads = FASHION[f"{part}-images-idx3"], FASHION[f"{part}-labels-idx1"]
    images, labels = (files.get(d, installed=DEBIAN_FOLDER / Path(d.path).name) for d in downloads)
    x = _pixels(images)
    y = torch.from_numpy(read_idx(labels)).long()
    if y.shape != x.shape[:1] or y.min() < 0 or y.max() >= N_CLASSES:
        raise InputError(f"{labels} should hold one label from 0 to 9 for each image of {images}.")
    return x, y


def _some(n_rows: int, limit: int | None) -> Tensor:
    """The same random rows for every run. Not the first ones: Omniglot is sorted by class."""
    if limit is None:
        return torch.arange(n_rows)
    return torch.randperm(n_rows, generator=seeded(0))[:limit]


@dataclass(frozen=True)
class FashionMNIST(ProblemSource):
    """Pixels in [-1, 1]. A thirtieth of the training images (2,000) is held out to validate.

    Args:
        outliers: The sets to tell from the test images.
        flip: Mirror half of the training images.
        pad: Pad training images with this many black pixels, and crop them at random.
        limit: Use only this many images of each file.
        n_tested: Test on only this many images of the test set and of each set of outliers.
    """

    name = "fashion-mnist"
    outliers: tuple[str, ...] = tuple(OUTLIERS)
    flip: bool = True
    pad: int = 4
    limit: int | None = None
    n_tested: int | None = None

    def __str__(self) -> str:
        return self.name

    def to_json(self) -> dict[str, Any]:
        # Training never sees the outliers or the test set, so other ones need no new run.
        unseen = ("outliers", "n_tested")
        return {key: value for key, value in super().to_json().items() if key not in unseen}

    def load(self, files: DataFiles, seed: int) -> Problem:
        (x, y) = _read_fashion(files, "train")
        (test_x, test_y) = _read_fashion(files, "t10k")
        n_tested = self.n_tested or self.limit
        rows = _some(len(y), self.limit)
        tested = _some(len(test_y), n_tested)
        rows = rows[torch.randperm(len(rows), generator=seeded(seed))]
        parts = rows.tensor_split([max(len(rows) // 30, 1)])
        validation, train = (Dataset(_encode(x[part]), y[part]) for part in parts)
        outliers = {}
        for name in self.outliers:
            pixels = _pixels(files.get(OUTLIERS[name], converted=f"images/{name}_test.npz"))
            outliers[name] = _encode(pixels[_some(len(pixels), n_tested)])
        space = ImageSpace((1, SIDE, SIDE), self.flip, self.pad, fill="black")
        test = Dataset(_encode(test_x[tested]), test_y[tested])
        return Problem(Categorical(N_CLASSES), space, train, validation, test, outliers)
