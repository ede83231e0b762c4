"""Plots and thumbnails as files, or as addresses that hold their own data."""

import base64
import io
import os
from collections.abc import Callable
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

from demur.atomic import replacing
from demur.notices import ignoring_warnings

THUMBNAIL_SIDE = 256

Draw = Callable[[Axes], object]


def save_figure(make: Callable[[], Figure], path: str | os.PathLike[str], dpi: int) -> None:
    with replacing(path) as partial:
        partial.write_bytes(_render(make, format="png", dpi=dpi))


def figure_of(draw: Draw, size: tuple[float, float] = (4.4, 3.1)) -> Figure:
    draw((figure := Figure(size, layout="constrained")).subplots())
    return figure


def plot_address(draw: Draw) -> str:
    """An SVG for an <img>, where a browser runs no script."""
    svg = _render(lambda: figure_of(draw), format="svg", dpi=200, metadata={"Date": None})
    return _address("svg+xml", svg)


def image_address(pixels: NDArray[Any]) -> str:
    """`pixels` are uint8 [H, W, C]."""
    if pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    image = Image.fromarray(np.ascontiguousarray(pixels))
    file = io.BytesIO()
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    image.save(file, "png")
    return _address("png", file.getvalue())


def _render(make: Callable[[], Figure], **options: Any) -> bytes:
    # Text stays text in the SVG, so the browser finds a font for any script.
    style: Any = {"svg.fonttype": "none", "svg.hashsalt": "demur", "text.usetex": False}
    with matplotlib.rc_context(style), ignoring_warnings(message="Glyph .* missing from"):
        make().savefig(file := io.BytesIO(), **options)
    return file.getvalue()


def _address(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
