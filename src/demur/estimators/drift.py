"""A batch of new inputs against a model's calibration rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.stats import ks_2samp
from sklearn.utils.extmath import randomized_svd
from torch import Tensor

from demur.encoding.images.collection import as_images
from demur.encoding.schema import MISSING, UNSEEN
from demur.encoding.schema.text import quoted
from demur.encoding.table.encoder import EncodedTable
from demur.errors import InputError, warn
from demur.estimators.base import EnsembleEstimator
from demur.estimators.evaluation import fitted_model
from demur.limits import MAX_DRIFT_CELLS, MAX_DRIFT_ROWS
from demur.settings import check_count, check_range
from demur.trust import metrics
from demur.trust.drift import TIE, Features, permutation_test, residuals, thresholds

MIN_STORED_ROWS = 30
MAX_RESIDUAL_COLUMNS = 200
IMAGE_AXES = 16
SCORE, APPEARANCE = "(ood score)", "(appearance)"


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


class _Aspect(NamedTuple):
    column: str
    features: Callable[[], Features]
    describe: Callable[[], tuple[float, str]]
    indirect: bool = False


def drift(model: EnsembleEstimator, X: Any, level: float = 0.05, random_state: int = 0) -> Drift:
    """Test whether the batch `X`, as a whole, is drawn like the model's calibration rows.

    If it is, drift is reported with a chance of at most `level`. Of a large batch, a random sample
    is tested.
    """
    fitted = fitted_model(model)
    check_range("level", level, 0.001, 1)
    check_count("random_state", random_state, minimum=0)
    if (calibration := fitted.calibration) is None:
        raise InputError(
            "This model has no calibration rows to compare with. "
            "Call calibrate(X, y) with rows that it was not trained on."
        )
    rng = np.random.default_rng(random_state)
    if fitted.modality.name == "image" and len(items := as_images(X).items) > MAX_DRIFT_ROWS:
        # Encoding decodes every image, so the sample is drawn before it.
        X = [items[row] for row in rng.permutation(len(items))[:MAX_DRIFT_ROWS]]
    encoded, stored = model._encode(X), calibration.points
    has_rows = len(stored) >= min(MIN_STORED_ROWS, len(calibration.scores))
    if not has_rows:
        warn("This model stores too few rows (max_stored_rows), so only the score is compared.")
    limit = min(MAX_DRIFT_ROWS, max(500, MAX_DRIFT_CELLS // max(stored.shape[1], 1)))
    rows, old = (
        torch.from_numpy(np.sort(rng.permutation(count)[:limit]))
        for count in (len(encoded), len(stored if has_rows else calibration.scores))
    )
    new_scores, new_points = fitted.collect(
        encoded,
        lambda view: (fitted.fused_score(encoded, view), view.points.float()),
        rows,
    )
    scores, n_old = torch.cat([calibration.scores[old], new_scores]).numpy(), len(old)
    if math.comb(len(scores), n_old) < 1 / level:
        warn(f"With so few rows, no p-value can be as small as {level:g}.")

    aspects = [_Aspect(SCORE, partial(thresholds, scores), partial(_of_scores, scores, n_old))]
    if has_rows:
        points = torch.cat([stored[old], new_points]).numpy()
        if isinstance(encoded, EncodedTable):
            aspects += _Columns(encoded, rows, points, n_old).aspects()
        else:
            aspects += _appearance(points, n_old)
    features = (aspect.features() for aspect in aspects)
    verdict = permutation_test(features, n_old, len(rows), level, int(rng.integers(2**32)))
    columns = _responsible(aspects, verdict.p_values, verdict.strengths, level)
    return Drift(
        drifted=verdict.p_value <= level,
        p_value=verdict.p_value,
        level=level,
        effect_size=float(columns["effect_size"].max()),
        score_auroc=metrics.auroc(scores[:n_old], scores[n_old:]),
        rows=len(rows),
        reference_rows=n_old,
        columns=columns,
    )


def _responsible(aspects: list[_Aspect], p_values: Any, strengths: Any, level: float) -> Any:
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


def _gap(values: NDArray[Any], n_old: int) -> float:
    """Kolmogorov's distance between the reference values and the new."""
    rounded = np.round(values / TIE)
    with np.errstate(all="ignore"):
        return float(ks_2samp(rounded[:n_old], rounded[n_old:], method="asymp").statistic)


def _of_scores(scores: NDArray[Any], n_old: int) -> tuple[float, str]:
    chance = metrics.auroc(scores[:n_old], scores[n_old:])
    return _gap(scores, n_old), f"a new row is stranger than an old one in {chance:.0%} of pairs"


def _appearance(points: Features, n_old: int) -> list[_Aspect]:
    """Images along the main axes of both samples together."""
    centred = points - points.mean(0)
    axes = randomized_svd(centred, IMAGE_AXES, n_iter=3, transpose=False, random_state=0)[2]

    def describe(values: NDArray[Any]) -> tuple[float, str]:
        return _gap(values, n_old), "the images look different, or come in another mix"

    along = (centred @ axes.T).T
    return [_Aspect(APPEARANCE, partial(thresholds, v), partial(describe, v)) for v in along]


class _Columns:
    """A table's pooled points, column by column."""

    def __init__(self, table: EncodedTable, rows: Tensor, points: Features, n_old: int) -> None:
        self.encoder, self.points, self.n_old = table.encoder, points, n_old
        # The stored points give the old cells. The new ones are known exactly.
        self.old_numbers = self.encoder.cells_of(torch.from_numpy(points[:n_old]))[0]
        self.new_numbers = table.cells.numbers[rows.numpy()]
        self.new_codes = table.cells.codes[rows.numpy()]

    def aspects(self) -> list[_Aspect]:
        encoder, n_numbers, found = self.encoder, len(self.encoder.numbers), []
        for i, name in enumerate(encoder.names[:n_numbers]):
            found.append(
                _Aspect(name, partial(thresholds, self.points[:, i]), partial(self._of_number, i))
            )
        for mark, i in enumerate(encoder.marked.tolist(), n_numbers):
            marks = self.points[:, mark : mark + 1].copy
            found.append(_Aspect(encoder.names[i], marks, partial(self._of_blanks, i)))
        for i, name in enumerate(encoder.names[n_numbers:]):
            found.append(_Aspect(name, partial(self._slots, i), partial(self._of_category, i)))
        if 2 <= n_numbers <= min(MAX_RESIDUAL_COLUMNS, len(self.points) // 4):
            for i, values in enumerate(residuals(self.points[:, :n_numbers]).T):
                describe = partial(self._of_residual, i, values)
                found.append(_Aspect(encoder.names[i], partial(thresholds, values), describe, True))
        return found

    def _slots(self, i: int) -> Features:
        """A column's one-hot coordinates, and one more for the cells that have none."""
        start = self.encoder.offsets[i]
        slots = self.points[:, start : start + self.encoder.categories[i].n_slots]
        return np.hstack([slots, 1 - slots.sum(1, keepdims=True)])

    def _of_blanks(self, i: int) -> tuple[float, str]:
        old, new = (np.isnan(part[:, i]).mean() for part in (self.old_numbers, self.new_numbers))
        return float(abs(new - old)), f"blank or unreadable in {new:.0%} of rows, was {old:.0%}"

    def _of_number(self, i: int) -> tuple[float, str]:
        gap, blanks = _gap(self.points[:, i], self.n_old), self._of_blanks(i)
        old, new = (
            part[:, i][~np.isnan(part[:, i])] for part in (self.old_numbers, self.new_numbers)
        )
        if blanks[0] > gap / 2 or not (len(old) and len(new)):
            return max(gap, blanks[0]), blanks[1]
        show, scale = self.encoder.schema.numeric[i].show, self.encoder.scale[i]

        def summary(values: NDArray[Any]) -> str:
            quantiles = np.quantile(values, [0.5, 0.1, 0.9], method="nearest")
            # Decoding leaves a speck of rounding where there was a zero.
            return "{} ({} to {})".format(*(show(q * (abs(q) > 1e-6 * scale)) for q in quantiles))

        return gap, f"median and middle 80%: {summary(new)}, was {summary(old)}"

    def _of_residual(self, i: int, values: NDArray[Any]) -> tuple[float, str]:
        rise = values[self.n_old :].mean() - values[: self.n_old].mean()
        side = "higher" if rise > 0 else "lower"
        how = f"{side} than" if abs(rise) > 0.2 * values.std() else "related otherwise to what"
        return _gap(values, self.n_old), f"{how} the other columns suggest"

    def _of_category(self, i: int) -> tuple[float, str]:
        slots, coding = self._slots(i), self.encoder.categories[i]
        old, new = slots[: self.n_old].mean(0), slots[self.n_old :].mean(0)
        # Shares sum to 1, so what one category gained tells more than what the others lost.
        slot = int((new - old).argmax())
        if slot < coding.own_slots:
            what = quoted(self.encoder.schema.categorical[i].categories[slot])
        elif slot < coding.n_slots:
            what = "a rare category" if coding.shared_slot and slot == coding.own_slots else "blank"
        else:
            blank, unseen = ((self.new_codes[:, i] == code).sum() for code in (MISSING, UNSEEN))
            is_blank = blank > unseen and not coding.blank_share
            what = "blank" if is_blank else "a category not seen in training"
        change = f"{what} in {new[slot]:.0%} of rows, was {old[slot]:.0%}"
        return float(np.abs(new - old).sum() / 2), change
