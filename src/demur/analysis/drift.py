"""A batch of new inputs against a model's own rows, or against other old ones."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn.utils import _safe_indexing
from torch import Tensor

from demur.analysis.outcome_tests import Check, outcome_checks
from demur.analysis.permutation import LABELLINGS, permutation_test
from demur.encoding.aspects import Aspect, distribution
from demur.encoding.encoder import Encoded
from demur.encoding.schema.text import match_names
from demur.errors import InputError, warn
from demur.estimators.base import Estimator, assessor_of
from demur.limits import MAX_DRIFT_CELLS, MAX_DRIFT_ROWS
from demur.settings import check_count, check_range
from demur.tasks.targets import has_targets, read_targets
from demur.trust import metrics
from demur.trust.assessor import Assessor
from demur.trust.request import USUAL_COVERAGE
from demur.trust.training_rows import warn_of_training_rows

MIN_STORED_ROWS = 30
SCORE = "(ood score)"
LESS_STRANGE = "They look less strange to it than new ones would, so the score is not compared."


@dataclass(frozen=True, eq=False)
class Drift:
    """Whether a batch has moved, how far, and where.

    Attributes:
        drifted: Whether `p_value` is at most `level`.
        effect_size: The largest of the columns' effect sizes and the score's.
        score_auroc: The chance that a new row is stranger than a calibration row; 0.5 if neither.
        rows, reference_rows: How many new rows and old rows were compared.
        columns: For each column and for the score, most responsible first: its `p_value`, adjusted
            for the number of columns; its `effect_size`, the largest gap between the two samples'
            shares below some value, or in some categories; and the `change` in words. With targets
            it also has rows for the coverage and the error.
        coverage: The share of the batch's targets that was covered, if it had any.
    """

    drifted: bool
    p_value: float
    level: float
    effect_size: float
    score_auroc: float
    rows: int
    reference_rows: int
    columns: pd.DataFrame
    coverage: float | None = None


class _Batch(NamedTuple):
    """A random sample of the user's rows, oldest first if they have times."""

    encoded: Encoded
    rows: Tensor
    units: Tensor | None
    places: Any
    """Where each of `rows` is among all `n_given`."""
    n_given: int


class _Reference(NamedTuple):
    points: Tensor | None
    scores: Tensor | None
    """Only if they are those of rows that the model has not learnt from."""
    units: Tensor | None
    share: float
    """Of all the rows of their period, or of their groups."""


def drift(
    model: Estimator,
    X: Any,
    level: float = 0.05,
    random_state: int = 0,
    *,
    y: Any = None,
    ignore: Iterable[str] = (),
    reference: Any = None,
    coverage: float = 0.9,
    groups: Any = None,
    time: Any = None,
) -> Drift:
    """Test whether the batch `X`, as a whole, is drawn like the model's own rows.

    If it is, drift is reported with a chance of at most `level`. For a model fitted with `groups`,
    the batch is compared with other sets of whole groups. For one fitted with `time`, it is
    compared with other stretches of time, and the level is approximate. Of a large batch, a random
    sample is tested.

    Args:
        y: The batch's targets. With them, the `coverage` and the error are tested too.
        ignore: Columns that are expected to move.
        reference: Inputs to compare with, in place of the model's own.
        groups, time: For a model that was fitted with them, where `X` has no such column.
    """
    fitted = assessor_of(model)
    check_range("level", level, 0.001, 1)
    check_range("coverage", coverage, 0, 1, ends="()")
    fitted.task.require(y=has_targets(y), coverage=coverage != USUAL_COVERAGE)
    check_count("random_state", random_state, minimum=0)
    calibration, rng = fitted.calibrated(), np.random.default_rng(random_state)
    ignored, new = _ignored(fitted, ignore), _batch(fitted, X, rng, groups, time)
    old = (
        _own_reference(fitted, rng)
        if reference is None
        else _given_reference(fitted, reference, rng)
    )
    prediction, scores = fitted.score_rows(new.encoded, new.rows)
    auroc = metrics.auroc(calibration.alarms.scores, scores)

    old, chosen = _of_equal_density(old, new, rng)
    n_old = len(old.points if old.scores is None else old.scores)  # type: ignore[arg-type]
    aspects = []
    is_trained_on = old.scores is not None and warn_of_training_rows(
        fitted.detector.reference.bank, new.encoded, new.rows, LESS_STRANGE
    )
    if old.scores is not None and not ignored and not is_trained_on:
        change = f"a new row is stranger than an old one in {auroc:.0%} of pairs"
        aspects.append(
            distribution(SCORE, torch.cat([old.scores, scores[chosen]]).numpy(), n_old, change)
        )
    if old.points is not None:
        (points,) = new.encoded.collect(lambda chunk: (chunk.points.float(),), new.rows[chosen])
        aspects += new.encoded.aspects(
            new.rows[chosen], torch.cat([old.points, points]).numpy(), n_old, ignored
        )
    if not aspects:
        raise InputError("Nothing is left to compare. Ignore fewer columns, or give a reference.")
    units = None
    if old.units is not None and new.units is not None:
        units = torch.cat([old.units, old.units.max() + 1 + new.units[chosen]]).numpy()
    labellings = LABELLINGS[calibration.structure](n_old, len(chosen), units, level, rng)
    test = permutation_test((aspect.features() for aspect in aspects), labellings)

    checks, p_value, reached = (
        _responsible(aspects, test.p_values, test.strengths, level),
        test.p_value,
        None,
    )
    if has_targets(y):
        reached, of_outcomes = _check_outcomes(fitted, new, prediction, y, coverage)
        # Bonferroni: half of the level goes to the inputs, and half to the outcomes.
        checks = [c._replace(p_value=min(2 * c.p_value, 1)) for c in checks]
        of_outcomes = [
            c._replace(p_value=min(2 * len(of_outcomes) * c.p_value, 1)) for c in of_outcomes
        ]
        p_value = min(2 * p_value, *(check.p_value for check in of_outcomes))
        checks = sorted(of_outcomes + checks, key=lambda check: check.p_value)
    effect_size = max(check.effect_size for check in checks)
    return Drift(
        p_value <= level,
        p_value,
        level,
        effect_size,
        auroc,
        len(chosen),
        n_old,
        pd.DataFrame(checks),
        reached,
    )


def _ignored(model: Assessor, ignore: Iterable[str]) -> set[str]:
    if not (asked := [ignore] if isinstance(ignore, str) else list(map(str, ignore))):
        return set()
    if not (names := [name for name, *_ in model.encoder.describe()]):
        raise InputError("ignore names columns, and this model has none.")
    return {names[position] for position in match_names(asked, names)}


def _batch(model: Assessor, X: Any, rng: np.random.Generator, groups: Any, time: Any) -> _Batch:
    n_given = len(inputs := model.encoder.as_rows(X))
    units, places = model.structure.ordered_units(X, n_given, groups, time), np.arange(n_given)
    if n_given > MAX_DRIFT_ROWS:
        # Encoding may be slow, so the sample is drawn before it.
        inputs = _safe_indexing(
            inputs, places := np.sort(rng.permutation(n_given)[:MAX_DRIFT_ROWS])
        )
    if units is None:
        return _Batch(model.encode(inputs), torch.arange(len(places)), None, places, n_given)
    own, order = torch.from_numpy(units[places]).sort(stable=True)
    return _Batch(model.encode(inputs), order, own, places[order.numpy()], n_given)


def _given_reference(model: Assessor, X: Any, rng: np.random.Generator) -> _Reference:
    """Without scores, because these may be the very rows that trained the model."""
    if model.structure.kind == "groups" and model.structure.column is None:
        raise InputError("reference needs its groups, so fit with groups as the name of a column.")
    old = _batch(model, X, rng, None, None)
    (points,) = old.encoded.collect(lambda chunk: (chunk.points.float(),), old.rows)
    return _Reference(points, None, old.units, len(points) / old.n_given)


def _own_reference(model: Assessor, rng: np.random.Generator) -> _Reference:
    alarms, stored_units = model.calibrated().alarms, model.structure.stored_units
    n_stored, n_calibration = len(alarms.points), len(alarms.scores)
    if n_stored < min(MIN_STORED_ROWS, n_calibration):
        warn("This model stores too few rows (max_stored_rows), so only the score is compared.")
        return _Reference(None, alarms.scores, alarms.units, 1.0)
    if alarms.units is None:
        return _Reference(alarms.points, alarms.scores[:n_stored], None, 1.0)
    if stored_units is None:
        scores, units = alarms.scores[:n_stored], alarms.units[:n_stored]
        return _Reference(alarms.points, scores, units, n_stored / n_calibration)
    # The calibration rows span too short a time, or too few groups, to show what is ordinary.
    bank, n_training = model.detector.reference.bank, model.record.row_counts["training"]
    if model.task.stores_validation_rows:
        n_training += model.record.row_counts["validation"]
    share = min(len(bank) / n_training, n_stored / n_calibration)
    first, second = slice(math.ceil(share * n_training)), slice(math.ceil(share * n_calibration))
    units = torch.cat(
        [stored_units[first], stored_units.max() + 1 + alarms.units[:n_stored][second]]
    )
    return _Reference(torch.cat([bank[first], alarms.points[second]]), None, units, share)


def _of_equal_density(
    old: _Reference, new: _Batch, rng: np.random.Generator
) -> tuple[_Reference, Tensor]:
    """The old rows to compare, in order, and which of the batch's. With times or groups both are
    thinned alike, so that as many rows stand for as long a time, or for as large a group."""
    n_old, n_new = len(old.scores if old.points is None else old.points), len(new.rows)  # type: ignore[arg-type]
    width = 1 if old.points is None else old.points.shape[1]
    limit = min(MAX_DRIFT_ROWS, max(500, MAX_DRIFT_CELLS // width))
    counts = min(n_old, limit), min(n_new, limit)
    if old.units is not None:
        totals = n_old / old.share, new.n_given
        share = min(count / total for count, total in zip(counts, totals, strict=True))
        counts = (
            math.ceil(share * totals[0]),
            max(math.ceil(share * totals[1]), min(n_new, MIN_STORED_ROWS)),
        )
    kept, chosen = (
        torch.from_numpy(np.sort(rng.permutation(n)[:count]))
        for n, count in zip((n_old, n_new), counts, strict=True)
    )
    if old.units is not None:
        kept = kept[old.units[kept].argsort(stable=True)]
    points, scores, units = (None if part is None else part[kept] for part in old[:3])
    return _Reference(points, scores, units, old.share), chosen


def _check_outcomes(
    model: Assessor, new: _Batch, prediction: Any, y: Any, coverage: float
) -> tuple[float, list[Check]]:
    values, present = read_targets(y, new.n_given)
    if not (labelled := torch.from_numpy(present[new.places])).any():
        raise InputError("None of the rows that were tested has a target.")
    prediction, values = (
        prediction.take(labelled),
        values[(present.cumsum() - 1)[new.places[labelled.numpy()]]],
    )
    units = None if new.units is None else new.units[labelled]
    return outcome_checks(
        model, prediction, model.task.outcomes(prediction, values)[1], units, coverage
    )


def _responsible(aspects: list[Aspect], p_values: Any, strengths: Any, level: float) -> list[Check]:
    """Each column by its strongest aspect."""
    order = np.lexsort((-strengths, p_values)).tolist()
    # One column's move upsets the residuals of all that depend on it, and its own the most.
    indirect = [i for i in order if aspects[i].indirect]
    direct = (i for i in order if not aspects[i].indirect and aspects[i].column != SCORE)
    moved = any(p_values[i] <= level for i in direct)
    worst = max(indirect, key=lambda i: strengths[i]) if indirect and not moved else None
    found: dict[str, Check] = {}
    for i in order:
        aspect = aspects[i]
        if aspect.column not in found and (not aspect.indirect or i == worst):
            found[aspect.column] = Check(aspect.column, float(p_values[i]), *aspect.describe())
    return list(found.values())
