"""Which rows may be decided without a person: Learn then Test (Angelopoulos et al. 2021).

Each candidate is "decide the rows that are at least this confident". It is fixed before the
calibration rows are seen, and tested by the binomial tail of its errors on them. The candidates are
tested from the strictest on. One that passes hands its share of the risk to the next (Wiens's
fallback procedure), so that an early error does not end the search, and yet the chance that any
wrong candidate passes is at most `RISK`.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import binom, nbinom
from torch import Tensor

from demur.trust.calibration import GROUP, Calibration, of_class, weight_of
from demur.trust.dependence import design_effect

RISK = 0.1
"""The chance, over calibration sets, that the decided rows have more errors than asked."""

SHARES = {2: 0.8, 8: 0.1, 32: 0.1}
"""The candidates that get a share of the risk, by the errors that they can afford. Beginning with
one that affords none would let a single unlucky row end most searches."""

CLASS_BARS = {0.99: 0.1, 0.97: 0.1, 0.95: 0.1, 0.9: 0.2, 0.8: 0.2, 0.7: 0.1, 0.0: 0.2}
"""The candidates for a bound on each class, and their shares. A stricter one need not be safer
there: it may decide none of a rare class but its mistakes."""


class Decided(NamedTuple):
    """Calibration rows that are not flagged."""

    confidence: Tensor
    wrong: Tensor
    weights: Tensor | None = None


def rows_needed(max_error: float, n_wrong: Any = 0) -> Any:
    """The fewest rows that prove `max_error` although `n_wrong` of them are wrong."""
    return n_wrong + 1 + nbinom.ppf(1 - SHARES[2] * RISK, n_wrong + 1, max_error)


def least_confidence(rows: Decided, others: Tensor, max_error: float, effect: float = 1.0) -> float:
    """The bar that a row's confidence must reach, or infinity if none is safe.

    The candidates come from the confidences of `others`. Rows that depend on one another count as
    `effect` times fewer.
    """
    n_rows = len(rows.wrong)
    # A candidate for each number of errors that could be afforded, and then all rows.
    sizes = rows_needed(max_error, np.arange(math.ceil(max_error * n_rows))) * effect
    sizes = sizes * weighting_effect(rows.weights)
    if not (n_possible := int((sizes <= n_rows).sum())):
        return math.inf
    places = np.ceil(np.append(sizes[:n_possible] * (len(others) / n_rows), len(others)))
    bars = others.sort(descending=True).values.numpy()[places.astype(int).clip(1) - 1]
    shares = np.bincount(np.minimum(list(SHARES), n_possible - 1), list(SHARES.values()), len(bars))

    ranked, order = rows.confidence.sort(descending=True)
    # Rows that tie with the bar are decided too.
    counts = np.searchsorted(-ranked.numpy(), -bars, side="right")
    p_values = np.zeros(len(bars))
    for weights in _weightings(rows.weights, n_rows):
        weights = weights[order]
        sums = (_first(part, counts) for part in (weights * rows.wrong[order], weights, weights**2))
        p_values = np.maximum(p_values, _p_values(sums, max_error, effect))
    return _lowest_passed(bars, shares, p_values)


def least_confidence_by_class(
    calibration: Calibration, thresholds: Tensor, highest_score: float, max_error: float
) -> float:
    """`least_confidence` for a bound on each true class, whose label sets have these `thresholds`.

    A model keeps only each row's probability for its true class. So a row counts as wrong wherever
    that leaves room for another class to reach the bar, and as right only where it surely is.
    """
    rows = calibration.rows
    labels = calibration.column("label", "per_class")
    probability = 1 - rows["class_conformity"]
    bars = torch.tensor(list(CLASS_BARS), dtype=torch.float64)[:, None]
    # Only above a half is a class sure to be the likeliest.
    bars = bars.clamp_min(0.5)
    # The user's own model may choose against its probabilities.
    n_overruled = (rows["confidence"] <= 1 - bars).sum(1)
    is_flagged = rows["label_score"] > highest_score
    p_values = np.zeros(len(bars))
    for code, threshold in enumerate(thresholds.tolist()):
        own = labels == code
        is_wrong = own & (probability <= 1 - bars)
        is_right = own & ~is_wrong & (probability >= bars.clamp_min(1 - threshold))
        flagged = is_flagged & (rows["scored_label"] == code)
        effect = _class_design_effect(calibration, own, is_wrong[-1])
        effect = max(effect, calibration.least_effects.get(of_class(code), 1.0))
        weightings = zip(
            _weightings(rows.get(weight_of("label")), len(labels)),
            _weightings(rows.get(weight_of("scored_label")), len(flagged)),
            strict=False,
        )
        for weights, of_flagged in weightings:
            errors = is_wrong.double() @ weights
            unsure = of_flagged[flagged].sum() + n_overruled * weights[own].mean().nan_to_num()
            total = errors + (is_right.double() @ weights - unsure).clamp_min(0)
            squares = total * weights[own].square().sum() / weights[own].sum().clamp_min(1e-300)
            sums = (part.numpy() for part in (errors, total, squares))
            p_values = np.maximum(p_values, _p_values(sums, max_error, effect))
    return _lowest_passed(CLASS_BARS, CLASS_BARS.values(), p_values)


def _class_design_effect(calibration: Calibration, own: Tensor, is_wrong: Tensor) -> float:
    if not own.any():
        return 1.0
    groups = calibration.rows.get(GROUP)
    groups = None if groups is None else groups[own]
    return design_effect(is_wrong[own], groups, calibration.in_time_order)


def _weightings(weights: Tensor | None, n_rows: int) -> list[Tensor]:
    """A bound holds with all rows counting alike, and by their weights."""
    alike = torch.ones(n_rows, dtype=torch.float64)
    return [alike] if weights is None else [alike, weights]


def weighting_effect(weights: Tensor | None) -> float:
    """How many weighted rows tell as much as one would if all counted alike (Kish 1965)."""
    if weights is None or not weights.any():
        return 1.0
    return float(weights.square().mean() / weights.mean() ** 2)


def _first(values: Tensor, counts: NDArray[np.int64]) -> NDArray[np.float64]:
    """The sums of the first so many `values`."""
    return np.append(0, values.numpy().cumsum())[counts]


def _p_values(sums: Iterable[Any], max_error: float, effect: float) -> Any:
    """From the sums of the wrong rows' weights, of all weights, and of their squares."""
    errors, total, squares = sums
    unit = effect * np.divide(squares, total, out=np.ones(len(total)), where=total > 0)
    n_wrong = np.ceil(errors / unit - 1e-9)
    return binom.cdf(n_wrong, np.floor(total / unit + 1e-9), max_error)


def _lowest_passed(bars: Iterable[float], shares: Iterable[float], p_values: Any) -> float:
    best = math.inf
    level = 0.0
    for bar, share, p_value in zip(bars, shares, p_values, strict=True):
        level += share * RISK
        if level and p_value <= level:
            best = float(bar)
        else:
            level = 0.0
    return best
