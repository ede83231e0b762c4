"""Tables with a column of images, or of paths to them."""

import base64
import binascii
import os
import re
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from demur.columns.frames import as_frame
from demur.columns.names import name_key, name_words
from demur.encoding.images.collection import (
    N_PROBED,
    Images,
    as_images,
    has_image_suffix,
    is_stored_image,
)
from demur.encoding.images.pictures import UnreadableError, decode_file
from demur.errors import InputError
from demur.paths import user_path
from demur.wording import listed, override, quoted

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
_COMPANION_WORDS = {"mask", "masks", "label", "annotation", "segmentation", "seg", "gt", "truth"}
_COMPANION_WORDS |= {"thumb", "thumbnail", "preview"}
_DATA_ADDRESS = re.compile(r"data:image/[\w.+-]+;base64,")


def _image_columns(frame: pd.DataFrame, folder: str | None = None) -> list[str]:
    folder = frame.attrs.get("folder", "") if folder is None else folder
    texts = {n: c.dropna().head(N_PROBED) for n, c in frame.items() if c.dtype.kind not in "biufmM"}
    return [name for name, some in texts.items() if _are_images(some.tolist(), folder)]


def _are_images(cells: list[object], folder: str) -> bool:
    items = map(_unpacked, cells)
    if 2 * sum(has_image_suffix(item) or is_stored_image(item) for item in items) > len(cells):
        return True
    # Only the disk can tell that photos/17 is an image. A bare word is never looked up.
    some = cells[:_N_LOOKED_UP]
    texts = (str(cell) for cell in some if isinstance(cell, str | Path))
    paths = [_locate(text, folder) for text in texts if re.search(r"[/\\]", text)]
    return 2 * sum(map(_is_picture, paths)) > len(some)


def _is_picture(path: Path | None) -> bool:
    try:
        return path is not None and bool(decode_file(path, rough=True))
    except UnreadableError:
        return False


def remember_folder(frame: pd.DataFrame, file: object) -> pd.DataFrame:
    """Note where the table's relative paths start from, if it has paths."""
    if _image_columns(frame, folder := str(user_path(str(file)).parent)):
        frame.attrs["folder"] = folder
    return frame


def _located(cells: Iterable[object], frame: pd.DataFrame) -> list[object]:
    """Each cell's path, or the picture that it holds."""
    folder = frame.attrs.get("folder", "")
    items = map(_unpacked, cells)
    return [_locate(item, folder) if isinstance(item, str | Path) else item for item in items]


def _unpacked(cell: object) -> object:
    """A data address as its bytes, and a stored file as its bytes or else its path."""
    if isinstance(cell, dict):
        return cell.get("bytes") or cell.get("path")
    if isinstance(cell, str) and (start := _DATA_ADDRESS.match(cell)):
        try:
            return base64.b64decode(cell[start.end() :].encode(errors="replace"))
        except binascii.Error:
            return b""  # which reading will name as no image
    return None if cell is pd.NA or isinstance(cell, float) else cell


def _locate(cell: str | Path, folder: str) -> Path | None:
    """A relative path starts from the table's folder, or failing that from the current one."""
    if not (text := str(cell).strip()):
        return None
    spellings = dict.fromkeys([text, text.replace("\\", "/")])
    suffixes = [""] if has_image_suffix(text) else _USUAL_SUFFIXES
    paths = (
        Path(start, user_path(name + end))
        for start, name, end in product((folder, ""), spellings, suffixes)
    )
    # If there is none, reading will name the fault.
    return next(filter(os.path.isfile, paths), Path(folder, text))


def image_column(frame: pd.DataFrame, settled: Iterable[object] = ()) -> str | None:
    """The column that makes a training table one of images. Those `settled` have another kind."""
    taken = {name_key(str(name)) for name in settled}
    names = [name for name in _image_columns(frame) if name_key(str(name)) not in taken]
    if found := [name for name in names if frame.shape[1] == 1 or _is_found(frame, name)]:
        return _main_column(found, f"Leave the others out with {override(found[-1], 'ignore')}.")
    for name in names:
        paths = frame[name].dropna().astype(str)
        # Web addresses are IDs, and a few names that repeat, such as rain.png, are labels.
        if "://" not in paths.iloc[0] and 2 * paths.nunique() > len(paths):
            raise InputError(
                f"The column {quoted(name)} lists images that were not found, such as "
                f"{quoted(paths.iloc[0])}. A relative path starts from the table's folder. Correct "
                f"the paths, or learn from the other columns with {override(name, 'ignore')}."
            )
    return None


def _is_found(frame: pd.DataFrame, name: str) -> bool:
    some = _located(frame[name].dropna().head(N_PROBED), frame)
    return any(
        is_stored_image(item) or (isinstance(item, Path) and item.is_file()) for item in some
    )


def _main_column(names: list[str], advice: str) -> str:
    """A model does not know its column's name, so `fit` and scoring choose by this one rule."""
    main = [name for name in names if _COMPANION_WORDS.isdisjoint(name_words(str(name)))] or names
    if len(main) > 1:
        raise InputError(f"{listed(main)} all list images, and a model takes one a row. {advice}")
    return main[0]


def images_of(X: Any, column: str | None = None) -> Images:
    """The images that `X` holds or lists."""
    if not hasattr(X, "columns"):
        return as_images(X)
    X = X if isinstance(X, pd.DataFrame) else as_frame(X)
    names = _image_columns(X) if column is None else [column]
    if not names and X.shape[1] > 1:
        raise InputError("This model takes images, and the table has no column of paths to any.")
    if not names:
        return as_images(X)
    found = [name for name in names if _is_found(X, name)] or names[:1]
    name = _main_column(found, "Remove those that the model was not trained on.")
    return as_images(_located(X[name], X))
