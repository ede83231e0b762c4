"""How a model of images holds up as they are corrupted."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from demur.analysis.corruptions import CorruptedSet, generated_sets, official_sets
from demur.analysis.evaluation import evaluate
from demur.encoding.images.encoder import ImageEncoder
from demur.encoding.images.pictures import within
from demur.encoding.images.resized import as_bytes
from demur.errors import InputError
from demur.estimators.base import Estimator, assessor_of
from demur.randomness import seeded
from demur.tasks.target import labels_of
from demur.tasks.target_values import read_targets
from demur.torch_settings import in_standard_torch

MAX_IMAGES = {"pixels": 1000, "embeddings": 100}
"""Each image is scored 65 times, and embedding is slow."""

KEPT = (
    *("rows", "accuracy", "rmse", "nll", "brier", "ece"),
    *("nll_plain", "brier_plain", "ece_plain", "coverage", "flagged"),
)


@in_standard_torch
def evaluate_corrupted(
    model: Estimator,
    X: Any = None,
    y: Any = None,
    *,
    cifar_c: str | os.PathLike[str] | None = None,
    max_images: int | None = None,
    false_alarm_rate: float | None = None,
    coverage: float = 0.9,
) -> pd.DataFrame:
    """`evaluate`'s figures on corrupted images, with a row for each corruption and severity.

    Without `cifar_c`, the corruptions are demur's own, and the figures are not comparable with
    published ones on CIFAR-C. The index's first level says which: "generated" or "cifar-c".

    Args:
        model: A fitted estimator of images.
        X, y: Test images and their targets, to corrupt.
        cifar_c: Instead, a folder with the official CIFAR-10-C or CIFAR-100-C arrays.
        max_images: Any in each set. By default all of CIFAR-C's, or else up to 1,000, which
            with a pretrained encoder becomes 100.
        false_alarm_rate, coverage: As for `assess`.

    Examples:
        >>> import demur
        >>> from sklearn.datasets import load_digits
        >>> digits = load_digits()
        >>> images, y = digits.images / 16, digits.target
        >>> network = demur.CNN(channels=4)
        >>> model = demur.EnsembleClassifier(network=network, max_steps=20)
        >>> model = model.fit(images[:200], y[:200])
        >>> table = demur.evaluate_corrupted(model, images[200:210], y[200:210])
        >>> list(table.index.names)
        ['source', 'family', 'corruption', 'severity']
    """
    encoder = assessor_of(model).encoder
    if not isinstance(encoder, ImageEncoder):
        raise InputError(f"Corruptions are for images, and this is a model of {encoder.kind}s.")
    if cifar_c is not None:
        source = "cifar-c"
        sets = _official(model, Path(cifar_c), max_images)
    elif X is None or y is None:
        raise InputError("Corrupted figures need images with targets, or a CIFAR-C folder.")
    else:
        count = max_images or MAX_IMAGES[encoder.name]
        source = "generated"
        sets = _generated(encoder, encoder.as_rows(X), y, count)
    rows = {}
    for family, name, severity, images, targets in sets:
        result = evaluate(
            model, images, targets, false_alarm_rate=false_alarm_rate, coverage=coverage
        )
        figures = {key.replace("false_alarm_rate", "flagged"): v for key, v in result.items()}
        rows[source, family, name, severity] = {k: figures[k] for k in KEPT if k in figures}
    table = pd.DataFrame.from_dict(rows, orient="index")
    return table.rename_axis(["source", "family", "corruption", "severity"])


def _generated(encoder: ImageEncoder, images: Any, y: Any, count: int) -> Iterator[CorruptedSet]:
    y, present = read_targets(y, len(images))
    # At random, because a folder lists its images class by class.
    chosen = torch.randperm(len(y), generator=seeded(0))[:count].numpy()
    encoded = encoder.encode([images[row] for row in np.flatnonzero(present)[chosen]]).resized
    readable = [row for row in range(len(chosen)) if row not in encoded.faults]
    if not readable:
        raise InputError(f"None of the images can be read: {encoded.faults[0]}.")
    channels, height, width = encoded.shape
    side = min(float(np.median(encoded.sides[readable])), max(height, width))
    x = encoded.pictures(readable, (channels, *within(height, width, side)))
    return generated_sets(as_bytes(x), y[chosen][readable])


def _official(model: Estimator, folder: Path, limit: int | None) -> Iterator[CorruptedSet]:
    """CIFAR numbers its classes in alphabetical order, so named classes go by position."""
    if (classes := labels_of(assessor_of(model).target)) is None or len(classes) not in (10, 100):
        raise InputError("CIFAR-C needs a classifier of CIFAR's 10 or 100 classes.")
    if all(str(label).isdecimal() for label in classes):
        classes = classes[np.argsort(classes.astype(int))]
    for corrupted in official_sets(folder):
        if corrupted.y.max() + 1 != len(classes) or corrupted.y.min() < 0:
            raise InputError(
                f"The labels in {folder} run to {corrupted.y.max()}, but the model has "
                f"{len(classes)} classes."
            )
        yield corrupted._replace(x=corrupted.x[:limit], y=classes[corrupted.y[:limit]])


def mean_figures(table: pd.DataFrame) -> tuple[dict[str, float], str]:
    """The means of `evaluate_corrupted`'s table, named after whose corruptions they are."""
    prefix = "generated_corruption"
    note = " They are demur's own, so not comparable with CIFAR-C."
    if table.index[0][0] == "cifar-c":
        prefix = "cifar_c"
        note = ""
    notice = f"The {prefix} figures are means over {len(table)} corrupted sets.{note}"
    return {f"{prefix}_{key}": float(mean) for key, mean in table.mean().items()}, notice
