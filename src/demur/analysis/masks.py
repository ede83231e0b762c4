"""Finding and reading the masks that mark the defects in images."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from demur.encoding.images.collection import Images, as_images
from demur.encoding.images.pictures import UnreadableError, open_picture
from demur.errors import InputError
from demur.io.images.folders import read_images
from demur.notices import silenced, warn
from demur.paths import user_path

MAX_LABEL = 32
"""A mask with no higher value numbers its regions. In any other, dim pixels are compression's."""
_MASK_ENDING = re.compile(r"[-_. ](mask|gt|label|seg)s?$", re.IGNORECASE)


def read_mask(mask: Any, size: tuple[int, int], image: str) -> NDArray[np.bool_]:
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
        with user_path(mask).open("rb") as file, open_picture(file) as image:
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
