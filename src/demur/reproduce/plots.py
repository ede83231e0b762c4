"""The experiments' figures. They use no pyplot, so no backend or global state is touched."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from scipy.stats import gaussian_kde
from torch import Tensor

from demur.reproduce.data.synthetic import BOX
from demur.reproduce.results import Cell

GRID = 100
CLASS_COLOURS = ("white", "red", "orange", "magenta", "cyan")


def panels(
    n_rows: int, n_columns: int, size: tuple[float, float] = (2.3, 2.3), **options: Any
) -> tuple[Figure, Any]:
    """A figure, and its axes [n_rows, n_columns] of `size` inches each."""
    figure = Figure(figsize=(n_columns * size[0], n_rows * size[1]), layout="constrained")
    return figure, figure.subplots(n_rows, n_columns, squeeze=False, **options)


def mark_failed(axes: Any) -> None:
    axes.text(0.5, 0.5, "diverged", ha="center", va="center", transform=axes.transAxes)


def beside_published(columns: Mapping[str, Mapping[str, Cell]]) -> Figure:
    """A panel for each column, with a line for each row: ours as a dot, the paper's as a cross."""
    names = list(next(iter(columns.values())))
    figure, (row,) = panels(1, len(columns), (4.6, 1.2 + 0.19 * len(names)), sharey=True)
    for axes, (title, cells) in zip(row, columns.items(), strict=True):
        ours = np.array([(cell.mean, cell.error) for cell in cells.values()], float)
        theirs = np.array([c.published and c.published.mean for c in cells.values()], float)
        lines = np.arange(len(names))
        axes.errorbar(ours[:, 0], lines, xerr=ours[:, 1], fmt="o", ms=4, label="ours")
        axes.plot(theirs, lines, "x", color="C3", ms=5, label="published")
        axes.set(xlabel=title, ylim=(len(names) - 0.5, -0.5))
        axes.set_yticks(lines, names, fontsize=8)
        axes.grid(alpha=0.25)
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    return figure


def trade_off(curves: Mapping[str, Mapping[str, tuple[Cell, Cell]]]) -> Figure:
    """For each method, a line through its settings' (AUROC, NLL), with standard errors."""
    figure, ((axes,),) = panels(1, 1, (7, 4.4))
    for label, points in curves.items():
        values = np.array([(a.mean, a.error, n.mean, n.error) for a, n in points.values()], float)
        auroc, auroc_error, nll, nll_error = values.T
        axes.errorbar(100 - auroc, nll, nll_error, auroc_error, "o-", elinewidth=0.4, label=label)
        for setting, x, y in zip(points, 100 - auroc, nll, strict=True):
            axes.annotate(setting, (x, y), xytext=(4, 4), textcoords="offset points", fontsize=8)
    axes.set(xlabel="100 − AUROC by EVS", ylabel="Test NLL", title="Lower and further left is best")
    axes.set_xscale("symlog", linthresh=0.1)
    axes.legend(fontsize=8)
    return figure


def densities(scores: Mapping[str, Mapping[str, Tensor] | None], label: str) -> Figure:
    """For each method, the density of each set's log score, scaled to run from 0 to 1."""
    n_columns = min(len(scores), 5)
    figure, grid = panels(-(-len(scores) // n_columns), n_columns, (2.3, 1.9), sharex=True)
    positions = np.linspace(0, 1, 200)
    legend = {}
    for axes in grid.flat[len(scores) :]:
        axes.remove()
    for axes, (method, sets) in zip(grid.flat, scores.items(), strict=False):
        axes.set(yticks=[])
        axes.set_title(method, fontsize=9)
        if sets is None:
            mark_failed(axes)
            continue
        logs = {name: s.nan_to_num().clamp(1e-12, 1e12).log() for name, s in sets.items()}
        low, high = torch.cat(list(logs.values())).aminmax()
        for colour, (name, values) in enumerate(logs.items()):
            if values.std() > 1e-6:
                density = gaussian_kde(((values - low) / (high - low)).numpy())(positions)
                legend[name] = axes.fill_between(positions, density, color=f"C{colour}", alpha=0.4)
    figure.supxlabel(label, fontsize=10)
    figure.legend(legend.values(), legend.keys(), loc="outside upper right", ncols=4)
    return figure


def image_rows(rows: Mapping[str, Tensor | None]) -> Figure:
    """A labelled strip of grey images [B, 1, H, W] in [-1, 1] for each entry."""
    figure, grid = panels(len(rows), 1, (8.5, 0.62))
    for (axes,), (label, images) in zip(grid, rows.items(), strict=True):
        axes.set(xticks=[], yticks=[])
        axes.set_ylabel(label, rotation=0, ha="right", va="center", fontsize=9)
        if images is None:
            mark_failed(axes)
        else:
            strip = torch.cat(list(images[:, 0]), 1)
            axes.imshow(strip, cmap="gray", vmin=-1, vmax=1, interpolation="nearest")
    return figure


def plane_grid() -> Tensor:
    """The points [GRID², 2] whose values `show_plane` takes."""
    side = torch.linspace(-BOX, BOX, GRID)
    return torch.cartesian_prod(side, side)


def show_plane(axes: Any, values: Tensor) -> Any:
    """Positive values on one logarithmic colour scale, the brighter the higher."""
    axes.set(xticks=[], yticks=[])
    picture = values.view(GRID, GRID).T.clamp_min(1e-30)
    return axes.imshow(picture, norm=LogNorm(1e-4, 1e2), origin="lower", extent=(-BOX, BOX) * 2)


def scatter_classes(axes: Any, x: Tensor, probabilities: Tensor) -> None:
    """Points [B, 2] in the colour of their likeliest class."""
    colours = np.array(CLASS_COLOURS)[probabilities.argmax(1).numpy()]
    axes.scatter(*x.T, c=colours, s=1.5, linewidths=0)
