"""The report's plots. Each draws on `ax`, or on new pyplot axes, and returns the axes."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter

from demur.analysis.evaluation import Evaluation
from demur.encoding.table.history import SEPARATOR
from demur.errors import InputError
from demur.report.tasks import WORDING, error_of
from demur.settings import check_choice
from demur.tasks import TASKS
from demur.trust import metrics
from demur.trust.detector import UNREADABLE
from demur.wording import quoted, shortened

# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_GUIDE: dict[str, Any] = {"color": "#8a8f98", "linestyle": "--", "linewidth": 1, "zorder": 1}
_MAX_POINTS = 500
_MAX_COLUMNS = 20
_MAX_CLASSES = 12
_MIN_HISTOGRAM_ROWS = 10


def calibration(evaluation: Evaluation, ax: Axes | None = None) -> Axes:
    """Accuracy against confidence; for regression, the actual error against the predicted.

    Examples:
        >>> import demur
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> model = demur.EnsembleRegressor(max_steps=50, random_state=0).fit(X[:300], y[:300])
        >>> evaluation = demur.evaluate(model, X[300:], y[300:])
        >>> demur.plots.calibration(evaluation).figure.savefig("calibration.png")
    """
    _labelled(evaluation)
    x, y, counts = np.asarray(evaluation.reliability, float).T
    _labelled(evaluation)
    wording = WORDING[evaluation.task]
    ax = _axes(ax)
    ax.set(xlabel=wording.claimed, ylabel=wording.actual)
    if wording.in_per_cent:
        _per_cent(ax.xaxis, ax.yaxis)
    ends = [min(x.min(), y.min()), max(x.max(), y.max())]
    ax.plot(ends, ends, **_GUIDE)
    ax.scatter(x, y, 12 + 50 * np.sqrt(counts / counts.max()), color=_COLOURS[0], zorder=2)
    return ax


def coverage(evaluation: Evaluation, ax: Axes | None = None) -> Axes:
    """The share of targets inside their intervals or label sets, against the share asked for.

    Examples:
        >>> import demur
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> model = demur.EnsembleRegressor(max_steps=50, random_state=0).fit(X[:300], y[:300])
        >>> evaluation = demur.evaluate(model, X[300:], y[300:])
        >>> demur.plots.coverage(evaluation).figure.savefig("coverage.png")
    """
    if not (curve := evaluation.coverage_curve):
        raise InputError("This plot needs targets, and a model with calibration rows.")
    ax = _axes(ax)
    ax.plot([0.5, 1], [0.5, 1], **_GUIDE)
    ax.plot(list(curve), list(curve.values()), color=_COLOURS[0])
    ax.plot(evaluation["asked_coverage"], evaluation["coverage"], "o", color=_COLOURS[0])
    ax.set(xlabel="Coverage asked for", ylabel="Coverage reached")
    _per_cent(ax.xaxis, ax.yaxis)
    return ax


def declining(evaluation: Evaluation | Mapping[str, Evaluation], ax: Axes | None = None) -> Axes:
    """The error on the rows kept, as more of the least certain, or the strangest, are declined.

    Given a dict of evaluations, it draws the least certain first for each.

    Examples:
        >>> import demur
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> model = demur.EnsembleRegressor(max_steps=50, random_state=0).fit(X[:300], y[:300])
        >>> evaluation = demur.evaluate(model, X[300:], y[300:])
        >>> demur.plots.declining(evaluation).figure.savefig("declining.png")
    """
    if isinstance(evaluation, Evaluation):
        orders = {"least certain first": "uncertainty", "strangest first": "ood_score"}
        curves = {label: (evaluation, column) for label, column in orders.items()}
    else:
        curves = {name: (each, "uncertainty") for name, each in evaluation.items()}
    ax = _axes(ax)
    lines = {}
    for colour, (label, (each, column)) in zip(itertools.cycle(_COLOURS), curves.items()):
        losses = _labelled(each).sort_values(column, kind="stable")["loss"].to_numpy()
        kept = np.unique(np.ceil(np.linspace(0.1, 1, 91) * len(losses) - 1e-9).astype(int))
        errors = error_of(each.task, losses.cumsum()[kept - 1] / kept)
        wording = WORDING[each.task]
        lines[label] = ax.plot(1 - kept / len(losses), errors, color=colour)[0]
        ax.set(xlabel="Rows declined", ylabel=f"{wording.error} on the rest")
        _per_cent(ax.xaxis, *([ax.yaxis] if wording.in_per_cent else []))
    return _legend(ax, lines)


def predictions(
    evaluation: Evaluation, ax: Axes | None = None, *, target: str | None = None
) -> Axes:
    """Predicted against actual: a scatter of numbers, or the confusion matrix of classes.

    Of several targets, it draws the one that `target` names, or else the first.

    Examples:
        >>> import demur
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> model = demur.EnsembleRegressor(max_steps=50, random_state=0).fit(X[:300], y[:300])
        >>> evaluation = demur.evaluate(model, X[300:], y[300:])
        >>> demur.plots.predictions(evaluation).figure.savefig("predictions.png")
    """
    rows = _labelled(evaluation)
    if names := evaluation.facts.get("targets"):
        check_choice("target", target := target or names[0], names)
        rows = rows.assign(target=rows[f"target_{target}"], prediction=rows[f"prediction_{target}"])
    ax = _axes(ax)
    if (confusion := evaluation.confusion) is None:
        shown = rows.sample(min(len(rows), 4 * _MAX_POINTS), random_state=0)
        ends = [rows["target"].min(), rows["target"].max()]
        ax.plot(ends, ends, **_GUIDE)
        ax.plot(
            shown["prediction"],
            shown["target"],
            ".",
            color=_COLOURS[0],
            alpha=0.35,
            markersize=4,
            rasterized=True,
        )
    else:
        commonest = (
            confusion.sum(axis=1)
            .add(confusion.sum(), fill_value=0)
            .nlargest(_MAX_CLASSES)
            .index.sort_values()
        )
        counts = confusion.reindex(index=commonest, columns=commonest, fill_value=0).to_numpy()
        shares = counts / confusion.sum(axis=1).reindex(commonest, fill_value=1).to_numpy()[:, None]
        _heat_map(
            ax,
            shares,
            commonest,
            commonest,
            lambda cell: f"{counts[cell]:,}" if counts[cell] else "",
            14,
        )
    ax.set(xlabel="Predicted", ylabel="Actual")
    return ax


def forecasts(evaluation: Evaluation, ax: Axes | None = None, *, series: str | None = None) -> Axes:
    """One series' forecasts and their band, beside its outcomes. By default, the least covered.

    Examples:
        >>> import demur, numpy as np, pandas as pd
        >>> X = pd.DataFrame({"week": np.arange(120) // 2, "store": ["a", "b"] * 60})
        >>> y = np.tile([10, 100], 60) + np.random.default_rng(0).normal(size=120)
        >>> model = demur.EnsembleRegressor(max_steps=20, random_state=0)
        >>> model = model.fit(X[:100], y[:100], time="week", series="store")
        >>> evaluation = demur.evaluate(model, X[100:], y[100:])
        >>> demur.plots.forecasts(evaluation, series="a").figure.savefig("forecasts.png")
    """
    if (rows := evaluation.forecasts) is None:
        raise InputError("This plot needs a model of series, and targets.")
    rows = rows.assign(is_covered=rows["target"].between(rows["lower"], rows["upper"]))
    name = rows.groupby("series")["is_covered"].mean().idxmin() if series is None else str(series)
    if (own := rows[rows["series"] == name].sort_values("time")).empty:
        raise InputError(f"This evaluation has no series {quoted(name)}.")
    ax = _axes(ax)
    band = ax.fill_between(
        own["time"], own["lower"], own["upper"], color=_COLOURS[0], alpha=0.2, linewidth=0
    )
    [line] = ax.plot(own["time"], own["prediction"], color=_COLOURS[0])
    covered, missed = (
        ax.scatter(part["time"], part["target"], 12, colour, zorder=3)
        for part, colour in (
            (own[own["is_covered"]], "black"),
            (own[~own["is_covered"]], _COLOURS[1]),
        )
    )
    ax.set_title(_each_part_shortened(name, 44), parse_math=False, size="medium")
    if own["time"].dtype.kind == "M":
        locator = AutoDateLocator(maxticks=7)
        ax.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
    return _legend(ax, {"Outcome": covered, "Missed": missed, "Forecast": line, "Interval": band})


def coverage_by(evaluation: Evaluation, by: str, ax: Axes | None = None) -> Axes:
    """The coverage of each "class", "group", "period", "series" or "horizon", or of the worst.

    Examples:
        >>> import demur
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> model = demur.EnsembleRegressor(max_steps=50, random_state=0).fit(X[:300], y[:300])
        >>> evaluation = demur.evaluate(model, X[300:], y[300:], groups="sex")
        >>> demur.plots.coverage_by(evaluation, "group").figure.savefig("groups.png")
    """
    if evaluation.slices is None or (own := evaluation.slices[evaluation.slices["by"] == by]).empty:
        raise InputError(f"This evaluation has no coverage by {by}.")
    shown = own if by == "period" else own.nsmallest(_MAX_CLASSES, "coverage")
    ax = _axes(ax)
    names = [_each_part_shortened(name, 22) for name in shown["name"]]
    _bars(ax, names, shown["coverage"], [_COLOURS[int(far)] for far in shown["far_off"]])
    ax.axvline(evaluation["asked_coverage"], color="black", linestyle="--", linewidth=1)
    ax.set(xlim=(0, 1), xlabel="Coverage")
    _per_cent(ax.xaxis)
    return ax


def importance(evaluation: Evaluation, ax: Axes | None = None) -> Axes:
    """By how much the loss rises when a column is shuffled, for the columns that matter most.

    Examples:
        >>> import demur
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> model = demur.EnsembleRegressor(max_steps=50, random_state=0).fit(X[:300], y[:300])
        >>> evaluation = demur.evaluate(model, X[300:], y[300:])
        >>> demur.plots.importance(evaluation).figure.savefig("importance.png")
    """
    if evaluation.importance is None:
        raise InputError("This plot needs targets, and a table of up to 300 columns.")
    shown = evaluation.importance.head(_MAX_CLASSES)
    ax = _axes(ax)
    _bars(ax, shown.index, shown["rise"], _COLOURS[0])
    ax.set(xlabel=f"Rise in {TASKS[evaluation.task].target.loss_name} when shuffled")
    return ax


def scores(evaluation: Evaluation, ax: Axes | None = None) -> Axes:
    """How the score is distributed over the ordinary inputs and over each set of outliers.

    Examples:
        >>> import demur
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> model = demur.EnsembleRegressor(max_steps=50, random_state=0).fit(X[:300], y[:300])
        >>> evaluation = demur.evaluate(model, X[300:], y[300:])
        >>> demur.plots.scores(evaluation).figure.savefig("scores.png")
    """
    sets = [("ordinary", evaluation.inliers), *evaluation.outliers.items()]
    readable = [s.scores[s.scores < UNREADABLE] for _, s in sets]
    pooled = np.concatenate(readable).clip(1e-3) if any(map(len, readable)) else np.ones(1)
    edges = np.geomspace(pooled.min() / 1.05, pooled.max() * 1.05, 41)
    ax = _axes(ax)
    lines: list[tuple[str, Any]] = []
    for colour, (name, scored) in zip(itertools.cycle(_COLOURS), sets):
        values = scored.scores.clip(edges[0], edges[-1])
        if len(values) < _MIN_HISTOGRAM_ROWS:
            lines.append((name, ax.plot(values, 0 * values, "^", color=colour, clip_on=False)[0]))
            continue
        counts = np.histogram(values, edges)[0]
        ax.stairs(counts / counts.sum(), edges, color=colour, fill=True, alpha=0.2)
        lines.append((name, ax.stairs(counts / counts.sum(), edges, color=colour, linewidth=1.3)))
    flagged = [s.scores[s.flagged] for _, s in sets if s.flagged is not None and s.flagged.any()]
    if flagged:
        lowest = min(*(part.min() for part in flagged), edges[-1])
        lines.append(("flagged from here", ax.axvline(lowest, **_GUIDE)))
    ax.set(xscale="log", xlabel="OOD score", ylabel="Share of the set")
    ax.set_ylim(0, 1.25 * ax.get_ylim()[1])
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(NullFormatter())
    if edges[-1] < 300 * edges[0]:
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    _per_cent(ax.yaxis)
    return _legend(ax, lines)


def roc(evaluation: Evaluation | Mapping[str, Evaluation], ax: Axes | None = None) -> Axes:
    """Outliers caught against false alarms: for each set of outliers, or each evaluation.

    Examples:
        >>> import demur
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> model = demur.EnsembleRegressor(max_steps=50, random_state=0).fit(X[:300], y[:300])
        >>> evaluation = demur.evaluate(model, X[300:], outliers=2 * X[300:])
        >>> demur.plots.roc(evaluation).figure.savefig("roc.png")
    """
    if isinstance(evaluation, Evaluation):
        pairs = {n: (evaluation.inliers.scores, s.scores) for n, s in evaluation.outliers.items()}
    else:
        pairs = {
            name: (each.inliers.scores, np.concatenate([s.scores for s in each.outliers.values()]))
            for name, each in evaluation.items()
            if each.outliers
        }
    if not pairs:
        raise InputError("This plot needs outliers: evaluate(..., outliers=...).")
    ax = _axes(ax)
    lines = {}
    ax.plot([0, 1], [0, 1], **_GUIDE)
    # A set of outliers keeps its colour from `scores`.
    colours = itertools.cycle(_COLOURS[1:] if isinstance(evaluation, Evaluation) else _COLOURS)
    for colour, (name, pair) in zip(colours, pairs.items(), strict=False):
        x, y = metrics.roc(*pair)
        shown = np.unique(np.linspace(0, len(x) - 1, _MAX_POINTS).astype(int))
        label = f"{name[:26]} ({metrics.auroc(*pair):.3f})"
        lines[label] = ax.plot(x[shown], y[shown], color=colour)[0]
    ax.set(xlabel="Ordinary inputs flagged", ylabel="Outliers flagged")
    _per_cent(ax.xaxis, ax.yaxis)
    return _legend(ax, lines)


def training(evaluation: Evaluation, ax: Axes | None = None) -> Axes:
    """The NLL on training and validation rows during the fit, and the step that was kept.

    Examples:
        >>> import demur
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> model = demur.EnsembleRegressor(max_steps=50, random_state=0).fit(X[:300], y[:300])
        >>> evaluation = demur.evaluate(model, X[300:], y[300:])
        >>> demur.plots.training(evaluation).figure.savefig("training.png")
    """
    if (history := evaluation.history) is None:
        raise InputError("This plot needs an ensemble.")
    ax = _axes(ax)
    lines: dict[str, Any] = {}
    for colour, part in zip(_COLOURS, ("training", "validation"), strict=False):
        values = np.array(history[f"{part}_nll"], float)
        if np.isfinite(values).any():
            lines[part] = ax.plot(history["steps"], values, ".-", color=colour, markersize=3)[0]
    # A late rise in the validation NLL can be vast, and would flatten all that matters.
    bottom, top = ax.dataLim.intervaly
    if lines and top > (ceiling := max(line.get_ydata()[0] for line in lines.values()) + 2):
        ax.set_ylim(bottom - 0.1, ceiling)
    lines["step kept"] = ax.axvline(history["kept_step"], **_GUIDE)
    for step in history["rollbacks"]:
        lines["rolled back"] = ax.axvline(step, color=_COLOURS[3], linewidth=1)
    ax.set(xlabel="Step", ylabel="NLL")
    return _legend(ax, lines)


def shares(shares: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Some rows of `demur.explain`'s result as a heat map, over the columns that matter most.

    Examples:
        >>> import demur
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> model = demur.EnsembleRegressor(max_steps=50, random_state=0).fit(X[:300], y[:300])
        >>> demur.plots.shares(demur.explain(model, X[300:305])).figure.savefig("shares.png")
    """
    shown = shares[shares.sum().nlargest(_MAX_COLUMNS).index]
    ax = _axes(ax)
    rows = [f"{shares.index.name or 'row'} {row}" for row in shown.index]
    values = shown.to_numpy()
    _heat_map(
        ax, values, rows, shown, lambda cell: f"{values[cell]:.0%}" if values[cell] >= 0.1 else ""
    )
    ax.set_title("Each column's share of a row's strangeness")
    return ax


def _heat_map(
    ax: Axes,
    shares: Any,
    rows: Iterable[Any],
    columns: Iterable[Any],
    text: Callable[[Any], str],
    length: int = 36,
) -> None:
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    down, across = ([shortened(name, length) for name in names] for names in (rows, columns))
    ax.set_yticks(range(len(down)), down, parse_math=False)
    slanted: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(len(across)), across, parse_math=False, **slanted)
    for (row, column), share in np.ndenumerate(shares):
        if label := text((row, column)):
            colour = "white" if share > 0.55 else "black"
            ax.text(column, row, label, ha="center", va="center", color=colour, size=8)


def _each_part_shortened(name: str, length: int) -> str:
    """A series may have a name from each of several columns."""
    parts = name.split(SEPARATOR)
    if len(name) <= length:
        return shortened(name, length)
    return "/".join(shortened(part, max((length + 1) // len(parts) - 1, 2)) for part in parts)


def _bars(ax: Axes, names: Iterable[Any], values: Any, colours: Any) -> None:
    ax.barh(range(len(values)), values, 0.7, color=colours)
    ax.set_yticks(
        range(len(values)), [shortened(n, 22) for n in names], parse_math=False, size="small"
    )
    ax.set_ylim(max(len(values), 4) - 0.5, -0.5)


def _axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _labelled(evaluation: Evaluation) -> pd.DataFrame:
    if evaluation.rows is None:
        raise InputError("This plot needs targets: evaluate(model, X, y).")
    return evaluation.rows


def _per_cent(*axes: Any) -> None:
    for axis in axes:
        axis.set_major_formatter(PercentFormatter(1))


def _legend(ax: Axes, lines: Any) -> Axes:
    labels, handles = zip(*(lines.items() if isinstance(lines, dict) else lines), strict=True)
    # matplotlib would drop a label that starts with _, and typeset one between dollar signs.
    legend = ax.legend(handles, ["label"] * len(labels), frameon=False, fontsize="small")
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=shortened(label), parse_math=False)
    return ax
