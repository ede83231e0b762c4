"""Tables with a column of paths to images."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from demur.encoding.images.collection import N_PROBED, Images, as_images, has_image_suffix
from demur.encoding.schema.text import name_key, quoted
from demur.errors import InputError, warn


def _path_columns(frame: pd.DataFrame) -> list[str]:
    texts = {n: c.dropna().head(N_PROBED) for n, c in frame.items() if c.dtype.kind not in "biufmM"}
    return [n for n, some in texts.items() if 2 * sum(map(has_image_suffix, some)) > len(some)]


def remember_folder(frame: pd.DataFrame, file: object) -> pd.DataFrame:
    """Note where the table's relative paths start from, if it has paths."""
    if _path_columns(frame):
        frame.attrs["folder"] = str(Path(str(file)).parent)
    return frame


def _located(cells: Iterable[object], frame: pd.DataFrame) -> list[Path | None]:
    """A relative path starts from the table's folder, or failing that from the current one."""

    def locate(cell: object) -> Path | None:
        if not isinstance(cell, str | Path) or not (text := str(cell).strip()):
            return None
        written, beside = Path(text), Path(frame.attrs.get("folder", ""), text)
        try:
            return written if not beside.exists() and written.exists() else beside
        except OSError:
            return beside  # Reading it will name the fault.

    return [locate(cell) for cell in cells]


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
