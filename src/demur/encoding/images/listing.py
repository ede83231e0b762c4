"""Tables with a column of paths to images."""

import os
import re
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from demur.columns.names import name_key
from demur.encoding.images.collection import N_PROBED, Images, as_images, has_image_suffix
from demur.encoding.images.pictures import UnreadableError, decode_file
from demur.errors import InputError
from demur.notices import warn
from demur.wording import quoted

# Tried in turn where a table leaves the extension out.
_USUAL_SUFFIXES = (
    "",
    ".jpg",
    ".png",
    ".jpeg",
    ".JPG",
    ".PNG",
    ".JPEG",
    ".tif",
    ".tiff",
    ".webp",
    ".bmp",
)
_N_LOOKED_UP = 5


def _path_columns(frame: pd.DataFrame, folder: str | None = None) -> list[str]:
    folder = frame.attrs.get("folder", "") if folder is None else folder
    texts = {n: c.dropna().head(N_PROBED) for n, c in frame.items() if c.dtype.kind not in "biufmM"}
    return [name for name, some in texts.items() if _are_paths(some.tolist(), folder)]


def _are_paths(cells: list[object], folder: str) -> bool:
    if 2 * sum(map(has_image_suffix, cells)) > len(cells):
        return True
    # Only the disk can tell that photos/17 is an image. A bare word is never looked up.
    some = cells[:_N_LOOKED_UP]
    paths = [_locate(cell, folder) for cell in some if re.search(r"[/\\]", str(cell))]
    return 2 * sum(map(_is_picture, paths)) > len(some)


def _is_picture(path: Path | None) -> bool:
    try:
        return path is not None and bool(decode_file(path, rough=True))
    except UnreadableError:
        return False


def remember_folder(frame: pd.DataFrame, file: object) -> pd.DataFrame:
    """Note where the table's relative paths start from, if it has paths."""
    if _path_columns(frame, folder := str(Path(str(file)).parent)):
        frame.attrs["folder"] = folder
    return frame


def _located(cells: Iterable[object], frame: pd.DataFrame) -> list[Path | None]:
    return [_locate(cell, frame.attrs.get("folder", "")) for cell in cells]


def _locate(cell: object, folder: str) -> Path | None:
    """A relative path starts from the table's folder, or failing that from the current one."""
    if not isinstance(cell, str | Path) or not (text := str(cell).strip()):
        return None
    spellings = dict.fromkeys([text, text.replace("\\", "/")])
    suffixes = [""] if has_image_suffix(text) else _USUAL_SUFFIXES
    paths = (
        Path(start, name + end) for start, name, end in product((folder, ""), spellings, suffixes)
    )
    # If there is none, reading will name the fault.
    return next(filter(os.path.isfile, paths), Path(folder, text))


def image_column(frame: pd.DataFrame, settled: Iterable[object] = ()) -> str | None:
    """The column that makes a training table one of images. Those `settled` have another kind."""
    taken = {name_key(str(name)) for name in settled}
    for name in _path_columns(frame):
        some = _located(frame[name].dropna().head(N_PROBED), frame)
        is_found = frame.shape[1] == 1 or any(path and path.is_file() for path in some)
        if is_found and name_key(str(name)) not in taken:
            return name
    return None


def images_of(X: Any, column: str | None = None) -> Images:
    """The images that `X` holds or lists."""
    if not isinstance(X, pd.DataFrame):
        return as_images(X)
    names = _path_columns(X) if column is None else [column]
    if len(names) > 1:
        warn(f"Several columns list images. The first, {quoted(names[0])}, is used.")
    if not names and X.shape[1] > 1:
        raise InputError("This model takes images, and the table has no column of paths to any.")
    return as_images(_located(X[names[0]], X) if names else X)
