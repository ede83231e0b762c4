"""A batch of new inputs against a model's calibration rows."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.utils import _safe_indexing

from demur.analysis.permutation import permutation_test
from demur.encoding.aspects import Aspect, distribution
from demur.errors import warn
from demur.estimators.base import Estimator, assessor_of
from demur.limits import MAX_DRIFT_CELLS, MAX_DRIFT_ROWS
from demur.settings import check_count, check_range
from demur.trust import metrics

MIN_STORED_ROWS = 30
SCORE = "(ood score)"


@dataclass(frozen=True, eq=False)
class Drift:
    """Whether a batch has moved, how far, and where.

    Attributes:
        drifted: Whether `p_value` is at most `level`.
        effect_size: The largest of the columns' effect sizes and the score's.
        score_auroc: The chance that a new row is stranger than a calibration row; 0.5 if neither.
        rows, reference_rows: How many new rows and calibration rows were compared.
        columns: For each column and for the score, most responsible first: its `p_value`, adjusted
            for the number of columns; its `effect_size`, the largest gap between the two samples'
            shares below some value, or in some categories; and the `change` in words.
    """

    drifted: bool
    p_value: float
    level: float
    effect_size: float
    score_auroc: float
    rows: int
    reference_rows: int
    columns: pd.DataFrame


def drift(model: Estimator, X: Any, level: float = 0.05, random_state: int = 0) -> Drift:
    """Test whether the batch `X`, as a whole, is drawn like the model's calibration rows.

    If it is, drift is reported with a chance of at most `level`. Of a large batch, a random sample
    is tested.
    """
    fitted = assessor_of(model)
    check_range("level", level, 0.001, 1)
    check_count("random_state", random_state, minimum=0)
    calibration, rng = fitted.calibrated()[0], np.random.default_rng(random_state)
    if len(X := fitted.encoder.as_rows(X)) > MAX_DRIFT_ROWS:
        # Encoding may be slow, so the sample is drawn before it.
        X = _safe_indexing(X, rng.permutation(len(X))[:MAX_DRIFT_ROWS])
    encoded, stored = fitted.encode(X), calibration.points
    has_rows = len(stored) >= min(MIN_STORED_ROWS, len(calibration.scores))
    if not has_rows:
        warn("This model stores too few rows (max_stored_rows), so only the score is compared.")
    limit = min(MAX_DRIFT_ROWS, max(500, MAX_DRIFT_CELLS // max(stored.shape[1], 1)))
    rows, old = (
        torch.from_numpy(np.sort(rng.permutation(count)[:limit]))
        for count in (len(encoded), len(stored if has_rows else calibration.scores))
    )
    new_scores, new_points = encoded.collect(lambda c: (fitted.score(c)[1], c.points.float()), rows)
    scores, n_old = torch.cat([calibration.scores[old], new_scores]).numpy(), len(old)
    if math.comb(len(scores), n_old) < 1 / level:
        warn(f"With so few rows, no p-value can be as small as {level:g}.")

    auroc = metrics.auroc(scores[:n_old], scores[n_old:])
    change = f"a new row is stranger than an old one in {auroc:.0%} of pairs"
    aspects = [distribution(SCORE, scores, n_old, change)]
    if has_rows:
        aspects += encoded.aspects(rows, torch.cat([stored[old], new_points]).numpy(), n_old)
    features = (aspect.features() for aspect in aspects)
    test = permutation_test(features, n_old, len(rows), level, int(rng.integers(2**32)))
    columns = _responsible(aspects, test.p_values, test.strengths, level)
    return Drift(
        drifted=test.p_value <= level,
        p_value=test.p_value,
        level=level,
        effect_size=float(columns["effect_size"].max()),
        score_auroc=auroc,
        rows=len(rows),
        reference_rows=n_old,
        columns=columns,
    )


def _responsible(aspects: list[Aspect], p_values: Any, strengths: Any, level: float) -> Any:
    """Each column by its strongest aspect."""
    order = np.lexsort((-strengths, p_values)).tolist()
    # One column's move upsets the residuals of all that depend on it, and its own the most.
    indirect = [i for i in order if aspects[i].indirect]
    moved = any(p_values[i] <= level for i in range(1, len(aspects)) if not aspects[i].indirect)
    worst = max(indirect, key=lambda i: strengths[i]) if indirect and not moved else None
    found: dict[str, tuple[Any, ...]] = {}
    for i in order:
        aspect = aspects[i]
        if aspect.column not in found and (not aspect.indirect or i == worst):
            found[aspect.column] = (aspect.column, float(p_values[i]), *aspect.describe())
    return pd.DataFrame(
        list(found.values()), columns=["column", "p_value", "effect_size", "change"]
    )
