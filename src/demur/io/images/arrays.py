"""Arrays of images, and their labels, in NumPy and IDX files. Nothing is unpickled."""

import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.errors import InputError
from demur.io.images.idx import is_idx, read_idx
from demur.limits import MAX_ARRAY_BYTES
from demur.paths import user_path

IMAGE_KEYS = ("x", "images", "image", "data", "arr_0")
LABEL_KEYS = ("y", "labels", "label", "targets", "target", "arr_1")
NAME_KEYS = ("classes", "class_names")
_READ_ERRORS = (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error)


def is_array_file(path: Path) -> bool:
    return path.is_file() and (path.suffix.lower() in (".npz", ".npy") or is_idx(path))


def read_npy(path: Path) -> NDArray[Any]:
    """Mapped into memory, so its size does not matter."""
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except _READ_ERRORS as error:
        raise InputError(f"Cannot read {path} as a NumPy array: {error}") from error


def read_arrays(path: Path, target: str | None = None) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """The images, and their labels if there are any.

    `target` is the labels' key in an .npz file, and otherwise the file that holds them.
    """
    if path.suffix.lower() == ".npz":
        x, y = _read_npz(path, target)
    else:
        labels = _labels_beside(path) if target is None else user_path(target)
        x = _read_one(path)
        y = None if labels is None else _read_one(labels)
    if x.ndim not in (3, 4):
        raise InputError(
            f"{path} should hold images [N, H, W] or [N, H, W, C]; its shape is {list(x.shape)}."
        )
    if y is not None and y.shape not in ((len(x),), (len(x), 1)):
        raise InputError(
            f"{path} has {len(x):,} images, but their labels have the shape {list(y.shape)}. "
            "Give one label for each image."
        )
    return x, None if y is None else np.array(y.astype(str) if y.dtype.kind == "S" else y).ravel()


def _read_one(path: Path) -> NDArray[Any]:
    return read_npy(path) if path.suffix.lower() == ".npy" else read_idx(path)


def _labels_beside(path: Path) -> Path | None:
    """train-images-idx3-ubyte goes with train-labels-idx1-ubyte."""
    name = re.sub("images|imgs", "labels", path.name).replace("idx3", "idx1")
    return path.with_name(name) if name != path.name and path.with_name(name).is_file() else None


def _read_npz(path: Path, target: str | None) -> tuple[NDArray[Any], NDArray[Any] | None]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            sizes = [member.file_size for member in arrays.zip.infolist()]  # type: ignore[union-attr]
            if max(sizes, default=0) > MAX_ARRAY_BYTES:
                raise ValueError(f"an array is above the limit of {MAX_ARRAY_BYTES // 2**30} GiB")
            images, labels, names = _choose_keys(path, arrays.files, target)
            y = None if labels is None else arrays[labels]
            return arrays[images], y if y is None or names is None else _named(y, arrays[names])
    except InputError:
        raise
    except _READ_ERRORS as error:
        raise InputError(f"Cannot read {path} as NumPy arrays: {error}") from error


def _choose_keys(
    path: Path, keys: list[str], target: str | None
) -> tuple[str, str | None, str | None]:
    by_name = {key.lower(): key for key in keys}
    images, labels, names = (
        next((by_name[name] for name in known if name in by_name), None)
        for known in (IMAGE_KEYS, LABEL_KEYS, NAME_KEYS)
    )
    if target is not None and target not in keys:
        raise InputError(f"{path} has no array {target!r}. It has {', '.join(keys)}.")
    others = [key for key in keys if key not in (target or labels, names)]
    if images is None and len(others) != 1:
        raise InputError(
            f"Cannot tell which array of {path} holds the images. It has {', '.join(keys)}: "
            "save the images as x and the labels as y."
        )
    return images or others[0], target or labels, names if target in (None, labels) else None


def _named(y: NDArray[Any], names: NDArray[Any]) -> NDArray[Any]:
    is_index = y.dtype.kind in "iu" and y.size > 0 and 0 <= y.min() <= y.max() < names.size
    return names[y] if is_index and names.ndim == 1 and names.dtype.kind in "US" else y
