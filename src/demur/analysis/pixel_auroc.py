"""How well anomaly maps find the pixels that masks mark as defects."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from demur.analysis.anomaly_maps import AnomalyMaps, Map
from demur.analysis.masks import read_mask
from demur.encoding.encoder import Encoded
from demur.errors import InputError
from demur.trust.assessor import Assessor

N_BINS = 8192
HIGHEST = 100.0
MAX_SIDE = 1024
"""A map has no finer detail than this."""
MAX_MARKED = 0.75
"""Masks that mark more of all their pixels are black on white."""


class PixelCounts:
    """How many good pixels and faulty ones have each value of a map, so that memory stays flat."""

    def __init__(self) -> None:
        self.counts = np.zeros((2, N_BINS), np.int64)

    def add(self, values: Map, is_faulty: NDArray[np.bool_] | None = None) -> None:
        bins = (np.log1p(values) * (N_BINS / np.log1p(HIGHEST))).astype(int).clip(0, N_BINS - 1)
        if is_faulty is not None:
            bins += N_BINS * is_faulty
        self.counts += np.bincount(bins.ravel(), minlength=2 * N_BINS).reshape(2, N_BINS)

    @property
    def auroc(self) -> float:
        truth, bins = self.counts.nonzero()
        return float(roc_auc_score(truth, bins, sample_weight=self.counts[truth, bins]))


def pixel_auroc(
    model: Assessor,
    inliers: Encoded,
    outliers: Mapping[str, Encoded],
    masks: Mapping[str, Sequence[Any]],
) -> float:
    """The chance that a pixel of a defect outranks any other pixel, of good and faulty images."""
    counts = PixelCounts()
    good = cast(AnomalyMaps, AnomalyMaps.of(model, inliers))
    for row in range(len(good.patches.images)):
        if size := good.size(row, MAX_SIDE):
            counts.add(good.at(row, size))
    n_of_good_images = counts.counts.sum()
    for name, encoded in outliers.items():
        maps = replace(good, patches=encoded.patches)
        for row, mask in enumerate(masks[name]):
            if mask is not None and (size := maps.size(row, MAX_SIDE)):
                is_faulty = read_mask(mask, size, maps.patches.images.name(row))
                counts.add(maps.at(row, size), is_faulty)
    n_marked = counts.counts[1].sum()
    if not 0 < n_marked < MAX_MARKED * (counts.counts.sum() - n_of_good_images):
        found = "nearly every pixel" if n_marked else "no pixel"
        raise InputError(f"The masks mark {found}. A defect must be white, and all else black.")
    return counts.auroc
