"""The user's images, in whatever form they came, read one at a time."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from PIL import Image

from demur.arrays import without_tensors
from demur.columns.text import stored_bytes
from demur.encoding.images import pictures
from demur.encoding.images.pictures import Picture, UnreadableError
from demur.errors import InputError
from demur.paths import user_path

FORMS = "an array [N, H, W] or [N, H, W, C], or a list of paths, arrays or Pillow images"
COLOUR = 0.01
"""A picture whose channels differ by less than this on average is grey."""

N_PROBED = 64
SKETCH_SIDE = 8


@dataclass(frozen=True)
class Survey:
    """What one pass over all the images found. `sizes` [N, 2] are heights and widths."""

    sizes: NDArray[np.int64]
    in_colour: NDArray[np.bool_]
    hashes: NDArray[np.uint64]
    sketches: NDArray[np.uint16]
    """Each image in a few grey pixels."""
    faults: dict[int, str]


class Images:
    """Paths, the bytes of files, arrays or Pillow images."""

    def __init__(self, items: Sequence[Any] | NDArray[Any]) -> None:
        self.items = items

    def __len__(self) -> int:
        return len(self.items)

    def name(self, row: int) -> str:
        """A file's name and folder, or else the image's position."""
        item = self.items[row]
        if not isinstance(item, str | os.PathLike):
            return f"image {row}"
        name = "/".join(Path(item).parts[-2:])
        return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in name) or f"image {row}"

    def read(self, row: int, rough: bool = False) -> tuple[Picture, tuple[int, int]]:
        """The picture and its full size. The message of an `UnreadableError` names it."""
        item = self.items[row]
        try:
            if isinstance(item, str | os.PathLike):
                return pictures.decode_file(user_path(item), rough)
            if (content := stored_bytes(item)) is not None:
                return pictures.decode_file(content, rough)
            if isinstance(item, Image.Image):
                picture = pictures.from_pillow(item)
            elif np.ndim(item) == 0:
                raise UnreadableError("is missing")
            else:
                picture = pictures.from_array(np.asarray(item))
        except (UnreadableError, OSError, ValueError) as error:
            raise UnreadableError(f"{self.name(row)} {error}") from error
        return picture, (picture.shape[0], picture.shape[1])

    @cached_property
    def survey(self) -> Survey:
        sizes = np.zeros((len(self), 2), np.int64)
        in_colour = np.zeros(len(self), bool)
        hashes = np.arange(len(self), dtype=np.uint64)
        sketches = np.zeros((len(self), SKETCH_SIDE**2), np.uint16)
        faults = {}
        for row in range(len(self)):
            try:
                picture, sizes[row] = self.read(row, rough=True)
            except UnreadableError as error:
                faults[row] = str(error)
                continue
            step = max(1, min(picture.shape[:2]) // 64)
            spread = pictures.colourfulness(picture[::step, ::step].transpose(2, 0, 1))
            in_colour[row] = spread > COLOUR
            hashes[row] = int.from_bytes(hashlib.sha256(picture.tobytes()).digest()[:8])
            sketch = pictures.resized(picture[::step, ::step], SKETCH_SIDE, SKETCH_SIDE)
            sketches[row] = sketch.mean(0).ravel()
        return Survey(sizes, in_colour, hashes, sketches, faults)


def has_image_suffix(value: object) -> bool:
    if not isinstance(value, str | os.PathLike):
        return False
    return Path(str(value).strip()).suffix.lower() in pictures.SUFFIXES


def is_stored_image(value: object) -> bool:
    """Whether a cell holds a picture itself, and not its path."""
    content = stored_bytes(value)
    return isinstance(value, Image.Image) or (content is not None and pictures.is_picture(content))


def _items(X: Any) -> Sequence[Any] | NDArray[Any] | None:
    """`X` as something to index by position, if it can hold images at all."""
    if isinstance(X, torch.Tensor):
        return without_tensors(X) if X.ndim > 2 else None
    if isinstance(X, np.ndarray):
        return X if X.ndim == 1 or X.ndim > 2 else None
    if isinstance(X, list | tuple):
        return without_tensors(X)
    if isinstance(X, pd.Series | pd.Index):
        return X.tolist()
    if isinstance(X, pd.DataFrame):
        return X.iloc[:, 0].tolist() if X.shape[1] == 1 else None
    series = nw.from_native(X, series_only=True, pass_through=True)
    return series.to_list() if isinstance(series, nw.Series) else None


def _is_image(item: Any) -> bool:
    if isinstance(item, str):
        return has_image_suffix(item)
    return isinstance(item, os.PathLike) or is_stored_image(item) or getattr(item, "ndim", 0) >= 2


def is_images(X: Any) -> bool:
    if isinstance(X, Images):
        return True
    items = _items(X.iloc[:N_PROBED] if isinstance(X, pd.DataFrame) else X)
    if items is None:
        return False
    if isinstance(items, np.ndarray) and items.ndim > 2:
        return True
    probed = items[:N_PROBED]
    return 2 * sum(map(_is_image, probed)) >= max(len(probed), 1)


def as_images(X: Any) -> Images:
    if isinstance(X, Images):
        return X
    items = _items(X)
    if items is None or not any(isinstance(i, str) or _is_image(i) for i in items[:N_PROBED]):
        if items is not None and (not len(items) or all(i is None for i in items)):
            return Images(items)
        advice = " For a folder, pass demur.read_images(folder)[0]." if isinstance(X, str) else ""
        raise InputError(f"Images come as {FORMS}; put a single one in a list.{advice}")
    if isinstance(items, np.ndarray) and items.ndim > 2:
        _check_layout(items.shape)
        _check_scale(items)
    return Images(items)


def _check_layout(shape: tuple[int, ...]) -> None:
    if len(shape) == 3 and shape[2] in (3, 4) and min(shape[:2]) > 4:
        raise InputError(
            f"An array of shape {list(shape)} looks like one colour image. Pass X[None] for that, "
            "or X[..., None] if these are narrow grey images."
        )
    if len(shape) > 4 or (len(shape) == 4 and shape[3] > 4):
        advice = " Pass numpy.moveaxis(X, 1, -1)." if len(shape) == 4 and shape[1] <= 4 else ""
        raise InputError(
            f"Images are [N, H, W], or [N, H, W, C] with up to 4 channels, which come last; "
            f"got {list(shape)}.{advice}"
        )


def _check_scale(x: NDArray[Any]) -> None:
    """Refuse an array in the wrong units. A few odd images in it are flagged one by one."""
    if x.dtype.kind not in "buif":
        raise InputError(f"Images are uint8, uint16, or floats from 0 to 1; got {x.dtype}.")
    if not x.size:
        return
    rows = x[:N_PROBED].reshape(min(len(x), N_PROBED), -1)
    low = rows.min(1).astype(float)
    high = rows.max(1).astype(float)
    top = pictures.full_scale(x.dtype)
    outside = (low < -pictures.ROUNDING) | (high > top + pictures.ROUNDING)
    misscaled = outside & (np.maximum(-low, high) <= pictures.WHITE)
    if misscaled.mean() > 0.5:
        raise InputError(
            f"Images of {x.dtype} must have values from 0 to {top}, but these run from "
            f"{low[misscaled].min():g} to {high[misscaled].max():g}. Convert them to uint8 or "
            "uint16, or scale and clip them to floats from 0 to 1."
        )
