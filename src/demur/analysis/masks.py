"""How well anomaly maps find the pixels that masks mark as defects."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from sklearn.metrics import roc_auc_score

from demur.analysis.anomaly_maps import AnomalyMaps, Map
from demur.encoding.encoder import Encoded
from demur.encoding.images.collection import Images, as_images
from demur.encoding.images.pictures import FORMATS, UnreadableError, within
from demur.errors import InputError
from demur.io.images.folders import read_images
from demur.notices import silenced, warn
from demur.paths import user_path
from demur.trust.assessor import Assessor

N_BINS = 8192
HIGHEST = 100.0
MAX_SIDE = 1024
"""A map has no finer detail than this."""
MAX_MARKED = 0.75
"""Masks that mark more of all their pixels are black on white."""
MAX_LABEL = 32
"""A mask with no higher value numbers its regions. In any other, dim pixels are compression's."""
_MASK_ENDING = re.compile(r"[-_. ](mask|gt|label|seg)s?$", re.IGNORECASE)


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
        if good.grid(row).numel():
            counts.add(good.at(row, _counted_size(good, row)))
    n_of_good_images = counts.counts.sum()
    for name, encoded in outliers.items():
        maps = replace(good, patches=encoded.patches)
        for row, mask in enumerate(masks[name]):
            if mask is not None and maps.grid(row).numel():
                size = _counted_size(maps, row)
                counts.add(
                    maps.at(row, size), _read_mask(mask, size, maps.patches.images.name(row))
                )
    n_marked = counts.counts[1].sum()
    if not 0 < n_marked < MAX_MARKED * (counts.counts.sum() - n_of_good_images):
        found = "nearly every pixel" if n_marked else "no pixel"
        raise InputError(f"The masks mark {found}. A defect must be white, and all else black.")
    return counts.auroc


def _counted_size(maps: AnomalyMaps, row: int) -> tuple[int, int]:
    size = maps.patches.sizes[row]
    return within(*size, min(max(size), MAX_SIDE))


def _read_mask(mask: Any, size: tuple[int, int], image: str) -> NDArray[np.bool_]:
    try:
        picture, (height, width) = Images([mask]).read(0)
    except UnreadableError as error:
        raise InputError(f"The mask of {image} is of no use: {error}.") from error
    if abs(np.log(height * size[1] / (width * size[0]))) > 0.02 + 1 / min(*size, height, width):
        raise InputError(f"The mask of {image} has another shape than it: {width}×{height}.")
    values = _painted(mask)
    if values is None:
        values = picture.max(2)
    top = int(values.max())
    is_faulty = values > (0 if top <= MAX_LABEL else top // 4)
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int)
        for new, old in zip(size, (height, width), strict=True)
    )
    return is_faulty[np.ix_(rows, columns)]


def _painted(mask: Any) -> NDArray[np.uint8] | None:
    """The opacity of a mask that is drawn on a transparent layer, which would read as white."""
    if isinstance(mask, str | os.PathLike):
        with Image.open(user_path(mask), formats=[f for f in FORMATS if f in Image.OPEN]) as image:
            return _painted(image)
    if isinstance(mask, Image.Image) and mask.has_transparency_data:
        mask = np.asarray(mask.convert("RGBA"))
    has_alpha = isinstance(mask, np.ndarray) and mask.shape[2:] in ((2,), (4,))
    return mask[..., -1] if has_alpha and not mask[..., -1].all() else None


def masks_for(outliers: Mapping[str, Images], masks: Any) -> dict[str, Sequence[Any]]:
    """For each set of `outliers`: each image's mask, or None. `masks` is as `evaluate` takes it."""
    if not outliers:
        raise InputError("Masks go with faulty images. Give those with --outliers (outliers=).")
    if isinstance(masks, str | os.PathLike):
        return _found_in(masks, outliers)
    if not isinstance(masks, Mapping):
        masks = dict.fromkeys(outliers, masks) if len(outliers) == 1 else {}
    given = {str(name): as_images(own).items for name, own in masks.items()}
    if any(len(given.get(name, ())) != len(images) for name, images in outliers.items()):
        raise InputError(
            "masks takes a folder, or a mask for each outlier: in one list, or for several sets of "
            "outliers, in a dict with the same names."
        )
    return {name: list(given[name]) for name in outliers}


def _found_in(folder: Any, outliers: Mapping[str, Images]) -> dict[str, Sequence[Any]]:
    by_name = defaultdict(list)
    with silenced():
        for path in map(Path, read_images(folder).images):
            for stem in {path.stem, _MASK_ENDING.sub("", path.stem)}:
                by_name[stem].append(path)
    kinds = {path.parent.name for paths in by_name.values() for path in paths}
    found = {
        name: [_mask_of(item, by_name, kinds) for item in outliers[name].items] for name in outliers
    }
    missing = [
        outliers[name].name(row) for name in found for row, own in enumerate(found[name]) if not own
    ]
    if len(missing) == sum(map(len, found.values())):
        raise InputError(
            f"{folder} has no mask for {missing[0]}, or for any other outlier. A mask has its "
            "image's name, which may end in _mask."
        )
    if missing:
        warn(
            f"{len(missing):,} outlier(s) have no mask, and do not count for the pixel AUROC.",
            f"The first is {missing[0]}.",
        )
    return dict(found)


def _mask_of(image: Any, by_name: Mapping[str, list[Path]], kinds: set[str]) -> Path | None:
    """Kinds of defect often number their images alike, so the folder's name counts too."""
    if not isinstance(image, str | os.PathLike):
        return None
    image = Path(image).absolute()
    named = [path for path in by_name.get(image.stem, ()) if path.absolute() != image]
    if image.parent.name in kinds:
        named = [path for path in named if path.parent.name == image.parent.name]
    if len(named) > 1:
        raise InputError(f"Both {named[0]} and {named[1]} could be the mask of {image}.")
    for path in named:
        own = path.absolute().parent.with_name(image.parent.name)
        if own.is_dir() and own not in (path.absolute().parent, image.parent):
            raise InputError(
                f"{path} seems to be of another kind of defect than {image}. See {own}."
            )
    return next(iter(named), None)
