"""Find the images, and their labels, in a folder or in a file of arrays."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demur.encoding.images.collection import has_image_suffix
from demur.errors import InputError
from demur.io.images.arrays import is_array_file, read_arrays
from demur.io.tables.unpacking import parquet_parts
from demur.notices import warn
from demur.paths import user_path

SPLITS = frozenset({"train", "training", "val", "valid", "validation", "dev", "test", "testing"})
COMPANIONS = frozenset({"images", "masks", "labels", "annotations", "ground_truth"})
SYSTEM_NAMES = ("__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")


class Listing(NamedTuple):
    """`labels` has None for an image without one, and is None if no image has one."""

    images: list[Path] | NDArray[Any]
    labels: NDArray[Any] | None


def holds_images(path: str | os.PathLike[str]) -> bool:
    """Whether `read_images` is the reader for `path`."""
    if Path(path).is_dir():
        return not parquet_parts(Path(path)) or _has_images(Path(path))
    return has_image_suffix(path) or is_array_file(Path(path))


def _has_images(folder: Path) -> bool:
    """Whether images lie in the folder or just below it, beside a table about them."""
    return any(map(has_image_suffix, chain(folder.glob("*"), folder.glob("*/*"))))


def read_images(path: str | os.PathLike[str], target: str | None = None) -> Listing:
    """The images at `path` and their labels, ready for `fit`, `predict` or `assess`.

    Args:
        path: A folder, whose subfolders name the classes; one image; or an .npz, .npy or IDX file.
            A folder gives a list of paths, and none of them is opened yet.
        target: The key of the labels in an .npz file (by default y or labels), or the file that
            holds them for an .npy or IDX file (by default the one named alike).

    Examples:
        >>> import numpy as np
        >>> import demur
        >>> np.savez("parts.npz", x=np.zeros((2, 8, 8), np.uint8), y=["nut", "bolt"])
        >>> images, labels = demur.read_images("parts.npz")
        >>> images.shape, labels.tolist()
        ((2, 8, 8), ['nut', 'bolt'])
    """
    path = user_path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if is_array_file(path):
        return Listing(*read_arrays(path, target))
    if target is not None:
        raise InputError(
            f"{path} has no target {target!r}: in a folder, the subfolders name the classes. "
            "For other targets, use a table with a column of paths."
        )
    if not path.is_dir():
        return Listing([path], None)
    skipped: Counter[str] = Counter()
    files = list(_walk(path, skipped, frozenset()))
    if skipped:
        counts = " and ".join(f"{count:,} {kind}" for kind, count in sorted(skipped.items()))
        warn(f"Skipped {counts} in {path}.")
    if not files:
        raise InputError(f"{path} holds no images.")
    return Listing(files, _labels([file.relative_to(path).parts for file in files], path))


def _walk(folder: Path, skipped: Counter[str], above: frozenset[Path]) -> Iterator[Path]:
    """Links are followed, except back to a folder `above`."""
    if folder.resolve() in above:
        return
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}.") from error
    for entry in entries:
        if entry.name.startswith(".") or entry.name in SYSTEM_NAMES:
            skipped["hidden file(s) or folder(s)"] += 1
        elif entry.is_dir():
            yield from _walk(entry, skipped, above | {folder.resolve()})
        elif has_image_suffix(entry):
            yield entry
        else:
            skipped["file(s) that are not images"] += 1


def _labels(places: list[tuple[str, ...]], root: Path) -> NDArray[Any] | None:
    labels = [parts[0] if len(parts) > 1 else None for parts in places]
    names = sorted({label for label in labels if label is not None})
    if names and _are_parts([name.lower() for name in names]):
        example = next((name for name in names if "train" in name.lower()), names[-1])
        warn(
            f"The subfolders of {root} ({', '.join(names)}) look like parts of a data set, so they "
            f"are not taken for classes. For labels, give one of them, such as {root / example}."
        )
        return None
    return np.array(labels, object) if names else None


def _are_parts(names: list[str]) -> bool:
    """Whether folders are a data set's parts. A train may be a class, but not beside a test."""
    splits = SPLITS.intersection(names)
    if len(splits) > 1 and not splits.isdisjoint({"train", "training"}):
        return True
    named = [
        SPLITS.intersection(re.findall("[a-z]+", name)) for name in names if name not in COMPANIONS
    ]
    # seg_train and seg_test are parts, but freight_train and toy_train are classes.
    return all(named) and len(set().union(*named)) >= len(named)
