"""Plots and thumbnails as files, or as addresses that hold their own data."""

import base64
import io
import os
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

from demur.atomic import replacing

THUMBNAIL_SIDE = 128

Draw = Callable[[Axes], object]


def save_plot(draw: Draw, path: str | os.PathLike[str], size: tuple[float, float]) -> None:
    with replacing(path) as partial:
        partial.write_bytes(_render(draw, size, format="png", dpi=130))


def plot_address(draw: Draw) -> str:
    """An SVG for an <img>, where a browser runs no script."""
    return _address("svg+xml", _render(draw, (4.4, 3.1), format="svg", metadata={"Date": None}))


def image_address(pixels: NDArray[Any]) -> str:
    """`pixels` are uint8 [H, W, C]."""
    if pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    image, file = Image.fromarray(np.ascontiguousarray(pixels)), io.BytesIO()
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    image.save(file, "png")
    return _address("png", file.getvalue())


def _render(draw: Draw, size: tuple[float, float], **options: Any) -> bytes:
    # Text stays text in the SVG, so the browser finds a font for any script.
    style: Any = {"svg.fonttype": "none", "svg.hashsalt": "demur", "text.usetex": False}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure, file = Figure(size, layout="constrained"), io.BytesIO()
        draw(figure.subplots())
        figure.savefig(file, **options)
    return file.getvalue()


def _address(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
