"""The calibration rows' figures, as a model may keep them: with no row's target to be read.

Whoever has a row's inputs can work out its predictions. An exact error beside an exact score would
then give its target away. So each figure is rounded, always to the safe side, and figures that no
guarantee needs together are shuffled apart.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.data.structure import Dependence
from demur.microaggregation import MIN_ROWS, blurred, joined_units
from demur.tasks.label_sets import label_conformity
from demur.trust.calibration import CONFORMITY, GROUP, SCORE, weight_of
from demur.trust.conformal import Columns

SIZE_STEPS = (1 / 128, 1 / 16)
"""Steps of a logarithm. Among few rows an error is kept more roughly, or it would stand alone."""
ODDS_STEPS = (2.0**-12, 1 / 16)
MIN_SPREAD_ROWS = 20
ROWS_IN_TIME = 10
"""Rows in time are shuffled among so many."""
BANDS = (0.01, 0.05, 0.1)
"""At these false-alarm rates, rounding hides nothing of which rows were flagged."""
DECISIONS = ("wrong", "confidence", "decision_score")
TOGETHER = (("label", "class_conformity"), ("scored_label", "label_score"), DECISIONS)
LABEL_BANDS = (*BANDS, 0.25)
MIN_SCORED_CLASS = 10
"""A smaller class proves no bound on its errors, so nothing is kept of which rows were flagged."""


def _size_above(values: Tensor, step: float) -> Tensor:
    steps = values.abs().log() / step
    steps = torch.where(values > 0, steps.ceil(), steps.floor())
    return (values.sign() * (steps * step).exp()).maximum(values)


def _odds_step(confidence: Tensor) -> float:
    """Finer where all probabilities are alike, or they would tie and every label set be full."""
    finest, usual = ODDS_STEPS
    if len(confidence) < MIN_SPREAD_ROWS:
        return usual
    low, high = np.quantile(confidence.logit(1e-12).numpy(), [0.25, 0.75])
    return float(2 ** np.floor(np.log2(np.clip((high - low) / 32, finest, usual))))


def _probability_above(values: Tensor, step: float) -> Tensor:
    rounded = ((values.clamp(0, 1).logit() / step).ceil() * step).sigmoid()
    return rounded.maximum(values)


def _probability_below(values: Tensor, step: float) -> Tensor:
    rounded = ((values.clamp(0, 1).logit() / step).floor() * step).sigmoid()
    return rounded.minimum(values)


def candidate_bars(confidences: Tensor) -> Tensor:
    """On the steps that calibration rows are rounded down to, so that the rounding hides none."""
    return _probability_below(confidences, _odds_step(confidences))


def rounded_weights(weights: Tensor) -> Tensor:
    """Each is the mean of at least five that are within a factor of two, or else next in size."""
    falling, order = (weights / weights.max()).sort(descending=True)
    octaves = (-falling.log2()).floor()
    result = torch.empty_like(weights)
    start = 0
    while start < len(weights):
        end = max(int(torch.searchsorted(octaves, octaves[start], right=True)), start + MIN_ROWS)
        if len(weights) - end < MIN_ROWS:
            end = len(weights)
        result[order[start:end]] = falling[start:end].mean()
        start = end
    return result


def of_calibration(
    columns: Columns,
    probabilities: Tensor,
    p_values: Tensor,
    confidences: Tensor | None,
    dependence: Dependence,
    seed: int,
) -> Columns:
    """`columns` are the conformity's `scores`, with the score and the loss. `probabilities` are
    the rows' predictions, and `confidences` those of the `Assessor`."""
    step = float(np.clip(2 ** np.ceil(np.log2(3 / len(p_values))), *SIZE_STEPS))
    columns = rounded(columns, step, confidences)
    if "label" in columns:
        columns = _with_label_scores(columns, p_values, MIN_SCORED_CLASS)
        weights = torch.ones_like(p_values) if dependence.weights is None else dependence.weights
        # A row's weight is kept with it, so it must hide among those of the same weight.
        for weight in weights.unique():
            own = weights == weight
            part = {name: values[own] for name, values in columns.items()}
            part = with_labels_pooled(part, probabilities[own])
            part = with_decisions_pooled(part, p_values[own], MIN_ROWS)
            columns = {name: columns[name].index_put((own,), part[name]) for name in columns}
    return shuffled(columns, dependence, seed)


def of_outcomes(
    columns: Columns,
    p_values: Tensor,
    confidences: Tensor | None,
    dependence: Dependence,
    seed: int,
) -> Columns:
    """`of_calibration` for a batch that `update` is given."""
    columns = rounded(columns, confidences=confidences)
    if "label" in columns:
        columns = with_labels_rounded(columns)
        columns = _with_label_scores(columns, p_values, 1)
        # Runs of five would cost a small batch most of what it can prove.
        columns = with_decisions_pooled(columns, p_values, 1)
    return shuffled(columns, dependence, seed)


def rounded(
    columns: Columns, step: float = SIZE_STEPS[0], confidences: Tensor | None = None
) -> Columns:
    result = dict(columns)
    if "position" in columns:
        position = result.pop("position")
        result[CONFORMITY] = _size_above(columns[CONFORMITY], step)
        result["position_above"] = _size_above(position, step)
        result["position_below"] = -_size_above(-position, step)
    if "label" in columns:
        odds_step = _odds_step(columns["confidence"] if confidences is None else confidences)
        result["confidence"] = _probability_below(columns["confidence"], odds_step)
        result["decision_score"] = columns[SCORE]
    for name in {"loss", "deviation"} & columns.keys():
        result[name] = torch.from_numpy(blurred(columns[name].numpy()))
    return result


def _with_label_scores(columns: Columns, p_values: Tensor, least_count: int) -> Columns:
    """Beside each label, the highest score among the rows that are about as strange."""
    labels = columns["label"]
    bands = torch.from_numpy(joined_units(np.searchsorted(LABEL_BANDS, p_values.numpy())))
    bands[labels.bincount()[labels] < least_count] = 0
    scores = columns[SCORE]
    tops = torch.zeros_like(scores).scatter_reduce(0, bands, scores, "amax", include_self=False)
    return columns | {"scored_label": labels, "label_score": tops[bands]}


def with_labels_rounded(columns: Columns) -> Columns:
    step = _odds_step(columns["confidence"])
    names = (CONFORMITY, "class_conformity")
    return columns | {name: _probability_above(columns[name], step) for name in names}


def with_labels_pooled(columns: Columns, probabilities: Tensor) -> Columns:
    """Each conformity rises to the top of a run of five, among those that any label could have.

    Otherwise only one row and label would fit it. `probabilities` are the rows' own: [n, K].
    """
    by_class = columns["class_conformity"].clone()
    for code in columns["label"].unique().tolist():
        own = columns["label"] == code
        by_class[own] = _top_of_run(by_class[own], 1 - probabilities[:, code])
    possible = label_conformity(probabilities)
    conformity = columns[CONFORMITY].clone()
    is_missed = conformity > 0
    conformity[is_missed] = _top_of_run(conformity[is_missed], possible[possible > 0])
    return columns | {CONFORMITY: conformity, "class_conformity": by_class}


def _top_of_run(values: Tensor, possible: Tensor) -> Tensor:
    if not len(possible):
        return values
    # Counted from the highest, where thresholds lie, so that no run there is a long one.
    falling = possible.sort(descending=True).values
    tops = falling[: max(len(falling) - MIN_ROWS + 1, 1) : MIN_ROWS].flip(0)
    return tops[torch.searchsorted(tops, values).clamp_max(len(tops) - 1)].maximum(values)


def with_decisions_pooled(columns: Columns, p_values: Tensor, run_length: int) -> Columns:
    """A row's score and confidence no longer tell whether it was the one that was wrong.

    Rows are pooled by how strange they are, and then in runs of like confidence.
    Within a pool, the wrong rows get the lowest scores and the highest confidence. So at no
    threshold do the decided rows look better than they were.
    """
    wrong = columns["wrong"].numpy()
    confidence = columns["confidence"].numpy().copy()
    scores = columns["decision_score"].numpy().copy()
    bands = joined_units(np.searchsorted(BANDS, p_values.numpy()))
    rng = np.random.default_rng(0)
    for band in np.unique(bands):
        rows = np.flatnonzero(bands == band)
        rows = rows[np.lexsort((wrong[rows], confidence[rows]))]
        ordered = np.sort(scores[rows])
        n_wrong = int(wrong[rows].sum())
        scores[rows[wrong[rows]]] = ordered[:n_wrong]
        scores[rows[~wrong[rows]]] = rng.permutation(ordered[n_wrong:])
        runs = joined_units(np.unique(confidence[rows], return_inverse=True)[1], run_length)
        for run in np.split(rows, np.flatnonzero(np.diff(runs)) + 1):
            confidence[run] = np.where(wrong[run], confidence[run].max(), confidence[run].min())
    pooled = {"confidence": confidence, "decision_score": scores}
    return columns | {name: torch.from_numpy(values) for name, values in pooled.items()}


def shuffled(columns: Columns, dependence: Dependence, seed: int) -> Columns:
    """Rows stay with their group, or if they are in time order, near their place."""
    groups = dependence.groups
    rng = np.random.default_rng(seed)
    n_rows = len(columns[SCORE])
    result = {}
    blocks = np.zeros(n_rows, np.int64)
    if groups is not None:
        _, codes, sizes = np.unique(groups.numpy(), return_inverse=True, return_counts=True)
        place_sizes = rng.permutation(np.sort(sizes))
        result[GROUP] = torch.from_numpy(np.arange(len(sizes)).repeat(place_sizes))
    elif dependence.times is not None:
        blocks = joined_units(np.arange(n_rows), ROWS_IN_TIME)
    sets: list[tuple[str, ...]] = [names for names in TOGETHER if names[0] in columns]
    sets += [(name,) for name in columns if not any(name in names for names in sets)]
    for names in sets:
        part = {name: columns[name] for name in names}
        if dependence.weights is not None:
            part = {weight_of(names[0]): dependence.weights, **part}
        elif groups is not None and names[0] == "label":
            # A class's promise is for its rows, however few groups hold most of them.
            part = {weight_of("label"): torch.ones(n_rows, dtype=torch.float64), **part}
        values = [column.numpy() for column in part.values()]
        if groups is not None:
            blocks = _places(codes, np.bincount(codes, values[-1]), place_sizes, rng)
        # Sorted first, because the seed is in the file and would undo a mere shuffle.
        order = np.lexsort([*values, blocks])
        order = order[np.lexsort((rng.random(n_rows), blocks[order]))]
        result |= {name: column[order] for name, column in part.items()}
    return result


def _places(
    codes: NDArray[np.int64], sums: Any, place_sizes: NDArray[np.int64], rng: np.random.Generator
) -> NDArray[np.int64]:
    """For each row, a random place of its group's size. Each set of figures draws its own, so that
    a group's scores do not lead to its labels."""
    draws = rng.random(len(sums))[sums.argsort().argsort()]
    places = np.empty(len(sums), np.int64)
    places[np.lexsort((draws, np.bincount(codes)))] = place_sizes.argsort(kind="stable")
    return places[codes]
