"""Each network with its data, and outliers of the same shape."""

import re
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from benchmarks.networks import models
from demur.io.images import read_idx
from demur.reproduce.data.files import DataFiles
from demur.reproduce.data.images import DEBIAN_FOLDER, FASHION

N_TRAINING = 5000
N_TEST = 5000
N_OUTLIERS = 1000
N_TOKENS = 14
PICTURES = ("fashion", "kmnist", "mnist", "omniglot")


class Data(NamedTuple):
    """Pictures are uint8 [N, H, W]. All else is what the network takes."""

    x: torch.Tensor
    y: torch.Tensor
    test_x: torch.Tensor
    test_y: torch.Tensor
    outliers: dict[str, torch.Tensor]


def shuffled(x, y):
    order = np.random.default_rng(0).permutation(len(x))
    return torch.as_tensor(x[order]), torch.as_tensor(y[order]).long()


@cache
def read_pictures(data: Path, name: str):
    if name != "fashion":
        with np.load(data / "images" / f"{name}_test.npz") as arrays:
            return shuffled(arrays["x"], arrays["y"])
    downloads = FASHION["t10k-images-idx3"], FASHION["t10k-labels-idx1"]
    paths = [DataFiles(data).get(d, installed=DEBIAN_FOLDER / Path(d.path).name) for d in downloads]
    return shuffled(*map(read_idx, paths))


def cut(x, y, outliers) -> Data:
    n_training = min(N_TRAINING, len(x) // 2)
    test = slice(n_training, n_training + N_TEST)
    few = {name: rows[:N_OUTLIERS] for name, rows in outliers.items()}
    return Data(x[:n_training], y[:n_training], x[test], y[test], few)


def pictures(name: str, data: Path) -> Data:
    """The other sets of pictures are the outliers."""
    outliers = {other: read_pictures(data, other)[0] for other in PICTURES if other != name}
    return cut(*read_pictures(data, name), outliers)


def picture_rows(name: str, data: Path) -> Data:
    """Each picture as a sequence of 14 steps, with two rows of pixels in each."""
    x, y, test_x, test_y, outliers = pictures(name, data)

    def steps(pixels):
        return pixels.reshape(len(pixels), 14, -1) / 255

    return Data(steps(x), y, steps(test_x), test_y, {k: steps(v) for k, v in outliers.items()})


def with_novel_classes(x, y, n_known: int, **outliers) -> Data:
    x, y = shuffled(x, y)
    return cut(x[y < n_known], y[y < n_known], {"new classes": x[y >= n_known], **outliers})


def pen_strokes(data: Path) -> Data:
    """Eight positions of the pen for each digit. 7, 8 and 9 are the outliers."""
    table = pd.read_csv(data / "tables" / "pendigits.csv").to_numpy()
    points = table[:, :-1].reshape(-1, 8, 2).astype(np.float32) / 50 - 1
    return with_novel_classes(points, table[:, -1], 7)


def requests(data: Path) -> Data:
    """CLINC150's requests as word numbers, where 0 pads and 1 is any rare word."""
    table = pd.read_csv(data / "text" / "clinc150.csv.gz")
    words = [re.findall(r"\w+", text.lower())[:N_TOKENS] for text in table.text]
    common = Counter(word for text in words for word in text).most_common(models.N_WORDS - 2)
    numbers = {word: number for number, (word, _) in enumerate(common, 2)}
    tokens = np.array([[numbers.get(w, 1) for w in t] + [0] * (N_TOKENS - len(t)) for t in words])
    in_scope = (table.intent != "oos").to_numpy()
    codes = pd.factorize(table.intent[in_scope], sort=True)[0]
    others = {"out of scope": torch.as_tensor(tokens[~in_scope])}
    return with_novel_classes(tokens[in_scope], codes, 50, **others)


class Case(NamedTuple):
    network: Callable
    load: Callable[[Path], Data]
    held_out: bool


CASES = {
    "BatchNorm CNN, KMNIST": Case(models.batch_norm, partial(pictures, "kmnist"), False),
    "plain CNN, Fashion-MNIST": Case(models.convolutional, partial(pictures, "fashion"), False),
    "GRU, pen strokes": Case(models.Recurrent, pen_strokes, False),
    "transformer, words": Case(models.text_transformer, requests, False),
    "GroupNorm CNN, Fashion-MNIST": Case(models.group_norm, partial(pictures, "fashion"), True),
    "vision transformer, KMNIST": Case(
        models.vision_transformer, partial(pictures, "kmnist"), True
    ),
    "BatchNorm MLP, MNIST": Case(models.dense_batch_norm, partial(pictures, "mnist"), True),
    "LSTM, rows of KMNIST": Case(models.lstm, partial(picture_rows, "kmnist"), True),
}
