"""Contact sheets and grids of images."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

from demur.analysis.image_explanation import ImageExplanation
from demur.atomic import replacing
from demur.errors import InputError
from demur.limits import MAX_GRID_IMAGES
from demur.wording import shortened

PANEL_INCHES = 1.25
CAPTION_INCHES = 0.3
LABEL_INCHES = 0.2
TITLE_INCHES = 0.3
MIN_SHEET_INCHES = 7.5
DOTS_PER_INCH = 100
CHARS_PER_PANEL = 20
MIN_TILE_SIDE = 96
GAP = 4
GRID_FORMATS = (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".bmp")


def draw_image(axes: Axes, pixels: NDArray[Any]) -> None:
    """`pixels` are uint8 [H, W, C]."""
    shown = pixels[..., 0] if pixels.shape[2] == 1 else pixels
    axes.imshow(shown, cmap="gray", vmin=0, vmax=255, extent=_extent(pixels))
    axes.set(xticks=[], yticks=[])


def draw_map(axes: Axes, pixels: NDArray[Any], heat: NDArray[Any]) -> None:
    """`heat` [h, w], scaled to its own maximum, over a grey copy of the image."""
    draw_image(axes, pixels.mean(2, keepdims=True))
    style: Any = {"cmap": "inferno", "alpha": 0.6, "interpolation": "bilinear"}
    axes.imshow(heat, vmin=0, vmax=heat.max() or 1, extent=_extent(pixels), **style)


def _extent(pixels: NDArray[Any]) -> tuple[float, float, float, float]:
    return 0, pixels.shape[1], pixels.shape[0], 0


def contact_sheet(explanation: ImageExplanation, captions: list[str] | None = None) -> Figure:
    """A row for each image: itself, the members' maps, their disagreement, and its neighbours.

    From a detector of defects, the anomaly map takes the place of the other maps.

    Examples:
        >>> import demur
        >>> from sklearn.datasets import load_digits
        >>> digits = load_digits()
        >>> images, y = digits.images / 16, digits.target
        >>> network = demur.CNN(channels=4)
        >>> model = demur.EnsembleClassifier(network=network, max_steps=20)
        >>> model = model.fit(images[:200], y[:200])
        >>> demur.plots.contact_sheet(demur.explain(model, images[200:203])).savefig("sheet.png")
    """
    rows = [_panels(explanation, row) for row in range(len(explanation.names))]
    titles = [panel.title for panel in rows[0]]
    row_inches = CAPTION_INCHES + PANEL_INCHES + LABEL_INCHES
    width = max(len(titles) * PANEL_INCHES, MIN_SHEET_INCHES)
    height = TITLE_INCHES + len(explanation.names) * row_inches
    figure = Figure(figsize=(width, height), dpi=DOTS_PER_INCH)

    def write(x: float, depth: float, text: str, **style: Any) -> None:
        figure.text(x / width, 1 - depth / height, text, va="center", parse_math=False, **style)

    for column, title in enumerate(titles):
        write((column + 0.5) * PANEL_INCHES, 0.2, title, ha="center", size=9, weight="bold")
    for row, panels in enumerate(rows):
        top = TITLE_INCHES + row * row_inches + CAPTION_INCHES
        caption = (captions or explanation.names)[row]
        write(0.04, top - 0.1, shortened(caption, int(14 * width)), size=9)
        for column, panel in enumerate(panels):
            left = column * PANEL_INCHES + 0.04
            side = PANEL_INCHES - 0.08
            axes = figure.add_axes(
                (left / width, 1 - (top + side) / height, side / width, side / height)
            )
            if panel.heat is None:
                draw_image(axes, panel.pixels)
            else:
                draw_map(axes, panel.pixels, panel.heat)
            text = shortened(panel.label, CHARS_PER_PANEL)
            write(left + side / 2, top + side + 0.11, text, ha="center", size=7.5)
    return figure


class _Panel(NamedTuple):
    title: str
    label: str
    pixels: NDArray[Any]
    heat: NDArray[Any] | None = None


def _panels(explanation: ImageExplanation, row: int) -> list[_Panel]:
    pixels = explanation.images[row]
    if explanation.overlays is not None:
        drawn = explanation.overlays[row]
        in_its_shape = np.asarray(Image.fromarray(pixels).resize(drawn.shape[1::-1]))
        panels = [_Panel("image", "", in_its_shape), _Panel("where", "", drawn)]
    else:
        panels = [_Panel("image", explanation.predictions[row], pixels)]
        votes = zip(explanation.votes[row], explanation.maps[row], strict=True)
        panels += [
            _Panel(f"member {n}", vote, pixels, heat) for n, (vote, heat) in enumerate(votes, 1)
        ]
        epds = f"EPDS {explanation.epds[row]:.2g}"
        panels.append(_Panel("disagreement", epds, pixels, explanation.disagreement[row]))
    near = zip(explanation.neighbour_names[row], explanation.neighbours[row], strict=True)
    return panels + [_Panel(f"nearest {n}", *own) for n, own in enumerate(near, 1)]


def check_grid_path(path: Path | None, count: int) -> Path:
    if path is None or path.suffix.lower() not in (*GRID_FORMATS, ".npy"):
        raise InputError("This model samples images: give -o a .png file, or .npy for the array.")
    if count > MAX_GRID_IMAGES and path.suffix.lower() != ".npy":
        raise InputError(f"A grid holds up to {MAX_GRID_IMAGES:,} images. Write more to .npy.")
    return path


def write_grid(images: NDArray[np.uint8], path: Path) -> None:
    """`images` [N, H, W] or [N, H, W, C] side by side, small ones enlarged without smoothing."""
    with replacing(check_grid_path(path, len(images))) as partial:
        if path.suffix.lower() == ".npy":
            with partial.open("wb") as file:
                np.save(file, images)
            return
        zoom = math.ceil(MIN_TILE_SIDE / max(images.shape[1:3]))
        height, width = (zoom * side for side in images.shape[1:3])
        across = math.ceil(math.sqrt(len(images)))
        size = across * (width + GAP) + GAP, math.ceil(len(images) / across) * (height + GAP) + GAP
        grid = Image.new("RGB", size, "white")
        for number, pixels in enumerate(images):
            tile = Image.fromarray(pixels).resize((width, height), Image.Resampling.NEAREST)
            row, column = divmod(number, across)
            grid.paste(tile, (GAP + column * (width + GAP), GAP + row * (height + GAP)))
        grid.save(partial, Image.registered_extensions()[path.suffix.lower()])
