"""Anomaly maps drawn over their images, on one colour scale."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from demur.analysis.anomaly_maps import AnomalyMaps
from demur.atomic import replacing
from demur.data.files import spelled
from demur.encoding.images.collection import has_image_suffix
from demur.encoding.images.pictures import WHITE, resized, with_channels
from demur.errors import InputError
from demur.paths import user_path

LEVELS = (0.9, 1.4, 3.0)
COLOURS = ((255, 230, 0), (255, 140, 0), (230, 0, 0))
OPACITIES = (0.0, 0.5, 0.6)
"""At each of the `LEVELS`. Below the first, the picture is left alone."""
MAX_STEM_BYTES = 200
MAX_SIDE = 2048
SMALL_SIDE = 256
"""In a report, or on a contact sheet."""


def overlay(maps: AnomalyMaps, row: int, max_side: int = MAX_SIDE) -> NDArray[np.uint8] | None:
    """uint8 [H, W, 3], or None if the image cannot be read. All its colour is the map's."""
    if (size := maps.size(row, max_side)) is None:
        return None
    picture, _ = maps.patches.images.read(row)
    grey = with_channels(resized(picture, *size), 1)[0, ..., None] * (255 / WHITE)
    values = maps.at(row, size)
    colour = np.stack([np.interp(values, LEVELS, own) for own in zip(*COLOURS, strict=True)], 2)
    opacity = np.interp(values, LEVELS, OPACITIES)[..., None]
    return (grey + opacity * (colour - grey)).round().astype(np.uint8)


class OverlayFolder:
    """Files named after their images, in the subfolders that those have below `source`."""

    def __init__(self, folder: Path, source: Path) -> None:
        self.folder = user_path(folder)
        self.source = user_path(source)
        self._taken: set[str] = set()
        if self.folder.exists() and not self.folder.is_dir():
            raise InputError(f"--maps takes a folder, but {folder} is a file.")
        if self.source.is_dir() and self.folder.resolve().is_relative_to(self.source.resolve()):
            raise InputError(
                f"{folder} is inside {source}, so the maps would be taken for images next time. "
                "Choose a folder outside it."
            )
        for path in self.folder.glob("*"):
            if has_image_suffix(path) and not re.search(r"_map(_\d+)?\.png$", path.name):
                raise InputError(
                    f"{folder} holds other images. Give the maps a folder of their own."
                )

    def write(self, maps: AnomalyMaps, first_row: int) -> list[str]:
        """The file of each image in a batch, or "" for one that cannot be read."""
        written = []
        for row, item in enumerate(maps.patches.images.items):
            if (pixels := overlay(maps, row)) is None:
                written.append("")
                continue
            name = next(
                n for n in self._names(item, first_row + row) if n.lower() not in self._taken
            )
            self._taken.add(name.lower())
            with replacing(self.folder / name) as partial:
                Image.fromarray(pixels).save(partial, "png")
            written.append(spelled(self.folder / name))
        return written

    def _names(self, item: object, row: int) -> Iterator[str]:
        """The last is one that no other row can have."""
        if not isinstance(item, Path):
            yield f"{row}_map.png"
            return
        is_below = self.source.is_dir() and item.is_relative_to(self.source)
        place = (
            item.relative_to(self.source)
            if is_below
            else Path(item.absolute().parent.name.strip("."), item.name)
        )
        stem = os.fsencode(place.stem)[:MAX_STEM_BYTES].decode(errors="ignore")
        yield str(place.parent / f"{stem}_map.png")
        yield str(place.parent / f"{stem}_map_{row}.png")
