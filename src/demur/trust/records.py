"""The calibration rows' figures, as a model may keep them: with no row's target to be read.

Whoever has a row's inputs can work out its predictions. An exact error beside an exact score would
then give its target away. So each figure is rounded, always to the safe side, and figures that no
guarantee needs together are shuffled apart.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.microaggregation import MIN_ROWS, joined_units
from demur.trust.calibration import CONFORMITY, GROUP, SCORE
from demur.trust.conformal import Columns

SIZE_STEP = 1 / 128
ODDS_STEPS = (2.0**-12, 1 / 16)
"""Steps of a logarithm: an error is kept to 0.8%, and the odds of a probability usually to 6%."""
MIN_SPREAD_ROWS = 20
ROWS_IN_TIME = 10
"""Rows in time are shuffled among so many."""
BANDS = (0.01, 0.05, 0.1)
"""At these false-alarm rates, rounding hides nothing of which rows were flagged."""
DECISIONS = ("wrong", "confidence", "decision_score")
TOGETHER = (("label", "class_conformity"), DECISIONS)


def _size_above(values: Tensor) -> Tensor:
    steps = values.abs().log() / SIZE_STEP
    steps = torch.where(values > 0, steps.ceil(), steps.floor())
    return (values.sign() * (steps * SIZE_STEP).exp()).maximum(values)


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


def rounded(columns: Columns) -> Columns:
    """`columns` are the conformity's `scores`, with the score and the loss."""
    result = dict(columns)
    if "position" in columns:
        position = result.pop("position")
        result[CONFORMITY] = _size_above(columns[CONFORMITY])
        result["position_above"] = _size_above(position)
        result["position_below"] = -_size_above(-position)
    if "label" in columns:
        step = _odds_step(columns["confidence"])
        result[CONFORMITY] = _probability_above(columns[CONFORMITY], step)
        result["class_conformity"] = _probability_above(columns["class_conformity"], step)
        result["confidence"] = _probability_below(columns["confidence"], step)
        result["decision_score"] = columns[SCORE]
    if "loss" in columns:
        result["loss"] = rounded_loss(columns["loss"])
    return result


def rounded_loss(losses: Tensor) -> Tensor:
    return _size_above(losses * np.exp(-SIZE_STEP / 2))


def with_decisions_pooled(columns: Columns, p_values: Tensor, in_runs: bool) -> Columns:
    """A row's score and confidence no longer tell whether it was the one that was wrong.

    Rows are pooled by how strange they are, and with `in_runs` also by five of like confidence.
    Within a pool, the wrong rows get the lowest scores and the highest confidence. So at no
    threshold do the decided rows look better than they were.
    """
    if "wrong" not in columns:
        return columns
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
        runs = joined_units(np.unique(confidence[rows], return_inverse=True)[1], MIN_ROWS)
        for run in np.split(rows, np.flatnonzero(np.diff(runs)) + 1) if in_runs else ():
            confidence[run] = np.where(wrong[run], confidence[run].max(), confidence[run].min())
    pooled = {"confidence": confidence, "decision_score": scores}
    return columns | {name: torch.from_numpy(values) for name, values in pooled.items()}


def shuffled(columns: Columns, groups: Tensor | None, in_order: bool, seed: int) -> Columns:
    """Rows stay in their group, or if they are `in_order`, near their place."""
    rng = np.random.default_rng(seed)
    n_rows = len(columns[SCORE])
    result = {}
    blocks = np.zeros(n_rows, np.int64)
    if groups is not None:
        blocks = _renumbered(groups.numpy(), columns.get(CONFORMITY, columns[SCORE]).numpy(), rng)
        result[GROUP] = torch.from_numpy(np.sort(blocks))
    elif in_order:
        blocks = joined_units(np.arange(n_rows), ROWS_IN_TIME)
    sets: list[tuple[str, ...]] = [names for names in TOGETHER if names[0] in columns]
    sets += [(name,) for name in columns if not any(name in names for names in sets)]
    for names in sets:
        # Sorted first, because the seed is in the file and would undo a mere shuffle.
        order = np.lexsort([*(columns[name].numpy() for name in names), blocks])
        order = order[np.lexsort((rng.random(n_rows), blocks[order]))]
        result |= {name: columns[name][order] for name in names}
    return result


def _renumbered(
    groups: NDArray[np.int64], values: NDArray[np.float64], rng: np.random.Generator
) -> NDArray[np.int64]:
    """In a random order that owes nothing to the groups' names."""
    codes = np.unique(groups, return_inverse=True)[1]
    ranks = np.bincount(codes, values).argsort().argsort()
    return rng.permutation(len(ranks))[ranks[codes]]
