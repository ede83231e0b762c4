"""What goes on a report's page."""

import math
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pandas as pd

from demur.analysis.comparison import Comparison
from demur.analysis.evaluation import Evaluation
from demur.analysis.slices import COLUMNS
from demur.atomic import replacing
from demur.errors import InputError
from demur.report import plots
from demur.report.figures import image_address, plot_address
from demur.report.tasks import WORDING
from demur.report.verdict import verdict
from demur.torch_settings import in_standard_torch
from demur.version import __version__
from demur.wording import number, per_cent, shortened

LISTED_CLASSES = 30
PLOTTED_TARGETS = 12
TARGET_KEYS = ("rmse", "mae", "coverage", "width")


class Term(NamedTuple):
    label: str
    meaning: str
    is_share: bool = False
    best: Callable[..., float] | None = None


TERMS = {
    "accuracy": Term("Accuracy", "Predictions that are right.", True, max),
    "balanced_accuracy": Term("Mean recall", "Each class's share found, averaged.", True, max),
    "auc": Term("AUC", "Chance that a row of a class outranks another row for it.", best=max),
    "rmse": Term("RMSE", "Root mean squared error, in the target's units.", best=min),
    "scaled_rmse": Term("Scaled RMSE", "Over all targets, each in units of its spread.", best=min),
    "mae": Term("MAE", "Mean absolute error."),
    "scaled_error": Term("Scaled error", "Mean absolute error over each series' spread."),
    "last_value_error": Term("Last value", "The same, for repeating the last outcome."),
    "seasonal_naive_error": Term("Seasonal naive", "The same, for repeating the last season."),
    "nll": Term("NLL", "Negative log-likelihood. Lower is better.", best=min),
    "brier": Term("Brier", "Squared error of the probabilities, from 0 to 2."),
    "ece": Term("ECE", "Gap between confidence and accuracy. Lower is better.", best=min),
    "coverage": Term("Coverage", "Targets inside their interval or label set.", True),
    "width": Term("Width", "Mean width of the intervals.", best=min),
    "set_size": Term("Set size", "Mean number of labels in a set.", best=min),
    "decided": Term("Decided", "Rows that need no person.", True),
    "decided_error": Term("Wrongly decided", "Errors among those.", True),
    "false_alarm_rate": Term("False alarms", "Ordinary inputs that are flagged.", True),
    "detected": Term("Caught", "Outliers that are flagged.", True, max),
    "auroc": Term("AUROC", "Chance that an outlier scores above an ordinary input.", best=max),
    "pixel_auroc": Term("Pixel AUROC", "Chance that a defect's pixel scores above a good one."),
    "epds_auroc": Term("EPDS AUROC", "The same, by the members' disagreement alone.", best=max),
    "fpr95_outliers_positive": Term(
        "FPR at 95% TPR, outliers positive", "False alarms when 95% of outliers are caught.", True
    ),
    "fpr95_inliers_positive": Term(
        "FPR at 95% TPR, inliers positive",
        "Outliers missed when 95% of ordinary inputs pass.",
        True,
    ),
    "seconds": Term("Seconds", "Wall time of the fit.", best=min),
}

CAPTIONS = {
    "forecasts": ("Forecasts", "Of the series that is covered least."),
    "predictions": ("Predicted against actual", "On the diagonal, the model is right."),
    "importance": ("What drives it", "Columns that copy each other share their part."),
    "calibration": ("Calibration", "On the diagonal, the model is as sure as it should be."),
    "coverage": ("Coverage", "On or above the diagonal, the promise is kept."),
    "declining": (
        "Declining to answer",
        "A falling line means that it knows when it may be wrong.",
    ),
    "scores": ("Scores", "Higher is stranger. Outliers should lie to the right."),
    "roc": ("ROC", "Nearer the top left is better. The AUROC is in brackets."),
    "training": ("Training", "The model keeps the weights from the marked step."),
}


@in_standard_torch
def write_report(
    result: Evaluation | Comparison,
    path: str | os.PathLike[str],
    title: str | None = None,
    *,
    identifiers: bool = False,
) -> None:
    """Write what `evaluate` or `compare` gave as one HTML page, which needs no network.

    An evaluation's page shows the most-flagged inputs: some of their values, or their thumbnails.
    It gives only their positions, and numbers any groups. With `identifiers` it also shows their
    IDs or files, and the groups' names.

    Examples:
        >>> import demur
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> model = demur.EnsembleRegressor(max_steps=50, random_state=0).fit(X[:300], y[:300])
        >>> evaluation = demur.evaluate(model, X[300:], y[300:])
        >>> demur.write_report(evaluation, "report.html", title="Diabetes")
    """
    if isinstance(result, Evaluation):
        name = "evaluation"
        content = _evaluation(result if identifiers else _without_group_names(result))
    elif isinstance(result, Comparison):
        name = "comparison"
        content = _comparison(result)
    else:
        raise InputError("write_report takes the result of demur.evaluate or demur.compare.")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("demur.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"figure": _show, "thumbnail": image_address}
    page = environment.get_template(f"{name}.html").render(
        title=title or f"Model {name}",
        version=__version__,
        terms=TERMS,
        identifiers=identifiers,
        **content,
    )
    with replacing(path) as partial_path:
        partial_path.write_text(page, encoding="utf-8", errors="replace")


def _without_group_names(evaluation: Evaluation) -> Evaluation:
    """A group is often a person."""
    if evaluation.slices is None:
        return evaluation
    slices = evaluation.slices.copy()
    groups = slices[slices["by"] == "group"]
    ranks = groups["coverage"].rank(method="first")
    slices.loc[groups.index, "name"] = [f"no. {rank:.0f}" for rank in ranks]
    return replace(evaluation, slices=slices)


def _show(value: float, key: str) -> str:
    if math.isnan(value):
        return "–"
    if key.endswith(("auroc", "auc")):
        return f"{value:.3f}"
    return per_cent(value) if TERMS[key].is_share else number(value)


def _plots(subject: Any, **wanted: object) -> list[tuple[str, str, str]]:
    return [
        (*CAPTIONS[name], plot_address(partial(getattr(plots, name), subject)))
        for name, possible in wanted.items()
        if possible
    ]


def _evaluation(evaluation: Evaluation) -> dict[str, Any]:
    detection = {name: evaluation.detection(name) for name in evaluation.outliers}
    detection_keys = list(next(iter(detection.values()), ()))
    labelled = evaluation.rows is not None
    targets = evaluation.facts["targets"] if labelled else ()
    sets = [("this data", evaluation.inliers), *evaluation.outliers.items()]
    return {
        "evaluation": evaluation,
        "verdict": verdict(evaluation),
        "keys": [key for key in TERMS if key in evaluation and key not in detection_keys],
        "detection": detection,
        "detection_keys": detection_keys,
        "targets": targets,
        "target_keys": [
            key for key in TARGET_KEYS if targets and f"{key}_{targets[0]}" in evaluation
        ],
        "target_plots": [_target_plot(evaluation, name) for name in targets[:PLOTTED_TARGETS]],
        "plots": _plots(
            evaluation,
            forecasts=evaluation.forecasts is not None,
            predictions=labelled and not targets,
            importance=evaluation.importance is not None,
            calibration=labelled,
            coverage=evaluation.coverage_curve,
            declining=labelled,
            scores=True,
            roc=detection,
        ),
        "slices": _slices(evaluation),
        "classes": _classes(evaluation),
        "training": _plots(evaluation, training=evaluation.history),
        "flagged": [(name, scored) for name, scored in sets if scored.examples],
    }


def _target_plot(evaluation: Evaluation, name: str) -> tuple[str, str, str]:
    draw = partial(plots.predictions, evaluation, target=name)
    return shortened(name), CAPTIONS["predictions"][1], plot_address(draw)


def _slices(evaluation: Evaluation) -> list[tuple[str, str, str]]:
    """A plot for each way of breaking the coverage down."""
    found = []
    for by, own in (
        evaluation.slices.groupby("by", sort=False) if evaluation.slices is not None else ()
    ):
        caption = f"Of {len(own):,} in all. Orange is far below what was asked (dashed)."
        found.append(
            (f"By {by}", caption, plot_address(partial(plots.coverage_by, evaluation, by)))
        )
    return found


def _classes(evaluation: Evaluation) -> list[dict[str, Any]]:
    """Each true class's rows, recall, precision and coverage. Of many, those found least often."""
    if (confusion := evaluation.confusion) is None or confusion.empty:
        return []
    predicted = confusion.reindex(columns=confusion.index, fill_value=0)
    right = np.diag(predicted)
    rows = confusion.sum(axis=1)
    table = pd.DataFrame(
        {"rows": rows, "recall": right / rows, "precision": right / predicted.sum()}
    )
    table["name"] = table.index.map(str)
    slices = pd.DataFrame(columns=COLUMNS) if evaluation.slices is None else evaluation.slices
    table["coverage"] = table["name"].map(
        slices[slices["by"] == "class"].set_index("name")["coverage"]
    )
    return table.nsmallest(LISTED_CLASSES, "recall").to_dict("records")


def _comparison(comparison: Comparison) -> dict[str, Any]:
    table = comparison.table
    best = {key: choose(table[key].dropna()) for key in table if (choose := TERMS[key].best)}

    def leaders(key: str) -> str:
        names = table.index[table[key] == best[key]].tolist()
        figure = _show(best[key], key)
        figure = {"seconds": f"{figure} s", "accuracy": figure}.get(key, f"{key.upper()} {figure}")
        return f"{', '.join(names)} ({figure}{' each' if len(names) > 1 else ''})"

    questions = {
        "Most accurate": WORDING[next(iter(comparison.evaluations.values())).task].score,
        "Best uncertainty": "nll",
        "Best at catching outliers": "auroc",
        "Fastest": "seconds",
    }
    return {
        "comparison": comparison,
        "best": best,
        "findings": [f"{text}: {leaders(key)}." for text, key in questions.items() if key in table],
        "plots": _plots(comparison.evaluations, declining=True, roc="auroc" in table),
    }
