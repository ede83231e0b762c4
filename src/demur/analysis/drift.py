"""A batch of new inputs against a model's own rows, or against other old ones."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from demur.analysis.outcome_tests import Check, outcome_checks, output_checks
from demur.analysis.outcomes import outcomes
from demur.analysis.permutation import LABELLINGS, permutation_test
from demur.columns.names import match_names
from demur.data.inputs import take_rows
from demur.data.structure import Dependence
from demur.encoding.drift_features import DriftFeature, Features, distribution
from demur.encoding.encoder import Encoded
from demur.errors import InputError
from demur.estimators.base import Estimator, assessor_of
from demur.limits import MAX_DRIFT_ROWS
from demur.microaggregation import MIN_ROWS
from demur.notices import warn
from demur.settings import check_count, check_range
from demur.tasks.prediction import Prediction
from demur.tasks.target import check_applies
from demur.tasks.target_values import has_targets
from demur.torch_settings import in_standard_torch
from demur.trust import metrics
from demur.trust.assessor import Assessor
from demur.trust.conformal import Alarms
from demur.trust.overlap import training_rows_among
from demur.trust.request import USUAL_COVERAGE
from demur.trust.summaries import Summaries
from demur.trust.tallies import Blocks, Tallies, blocks_of, most_rows

MIN_STORED_ROWS = 30
MIN_CATEGORY_UNITS = 12
"""A category that so many old rows, or groups, may be expected to have is sure to be listed."""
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


class _NewRows(NamedTuple):
    """A random sample of the user's rows, oldest first if they have times."""

    encoded: Encoded
    rows: Tensor
    codes: Tensor | None
    """Each one's group, or the rank of its time."""
    places: Any
    """Where each of `rows` is among all `n_given`."""
    n_given: int


class _OldRows(NamedTuple):
    points: Tensor | None
    scores: Tensor | None
    """Only if they are those of rows that the model has not learnt from."""
    codes: Tensor | None
    share: float
    """Of all the rows of their period, or of their groups."""
    blocks: Tensor | None = None
    """If `points` are stand-ins from the model's tallies: the rows that must stay together."""


@in_standard_torch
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

    Examples:
        >>> import demur
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> model = demur.EnsembleRegressor(max_steps=50, random_state=0).fit(X[:300], y[:300])
        >>> result = demur.drift(model, X[300:].assign(bmi=X.bmi + 0.1))
        >>> result.drifted, "bmi" in list(result.columns.column[:2])
        (True, True)
    """
    fitted = assessor_of(model)
    X, y = fitted.with_own_targets(X, y)
    check_range("level", level, 0.001, 1)
    check_range("coverage", coverage, 0, 1, ends="()")
    check_applies(fitted.target, y=has_targets(y), coverage=coverage != USUAL_COVERAGE)
    check_count("random_state", random_state, minimum=0)
    calibration = fitted.calibrated()
    rng = np.random.default_rng(random_state)
    ignored = _ignored(fitted, ignore)
    new = _sample(fitted, X, rng, groups, time)
    old = _given_reference(fitted, reference, rng) if reference is not None else None
    old = old or _own_reference(fitted, len(new.rows), level, rng)
    prediction, scores = fitted.score_rows(new.encoded, new.rows)
    auroc = metrics.auroc(calibration.alarms.scores, scores)

    old, chosen = _of_equal_density(old, new, rng)
    n_old = len(old.points if old.scores is None else old.scores)  # type: ignore[arg-type]
    features = []
    trained_on = ""
    if old.scores is not None:
        trained_on = training_rows_among(fitted.seen, new.encoded, new.rows)
    if trained_on:
        warn(f"{trained_on} {LESS_STRANGE}")
    # The folds' models knew fewer rows and scored a little higher, so only a rise is drift.
    is_harmless = calibration.is_cross_validated and auroc < 0.5
    is_compared = old.points is None or not is_harmless
    if old.scores is not None and is_compared and not ignored and not trained_on:
        change = f"a new row is stranger than an old one in {auroc:.0%} of pairs"
        features.append(
            distribution(SCORE, torch.cat([old.scores, scores[chosen]]).numpy(), n_old, change)
        )
    if old.points is not None:
        features += _of_columns(fitted, old, new.encoded, new.rows[chosen], ignored)
    if not features:
        raise InputError("Nothing is left to compare. Ignore fewer columns, or give a reference.")
    kind, codes = _exchangeable(fitted.structure.kind, old, new, chosen, rng)
    labellings = LABELLINGS[kind](n_old, len(chosen), codes, level, rng)
    values = (feature.values() for feature in features)
    if old.scores is None or calibration.is_cross_validated:
        values = (_without_rare_categories(feature, n_old, codes) for feature in features)
    test = permutation_test(values, labellings)
    if is_harmless and old.points is None:
        test = replace(test, p_value=1.0, p_values=np.ones_like(test.p_values))

    checks = _responsible(features, test.p_values, test.strengths, level)
    p_value = test.p_value
    reached = None
    of_outcomes: list[Check] = []
    if has_targets(y):
        reached, of_outcomes = _check_outcomes(fitted, new, prediction, y, coverage)
    if not ignored:
        output = fitted.output(new.encoded, new.rows, prediction)
        of_outcomes += output_checks(fitted, output, new.codes if fitted.structure.groups else None)
    if of_outcomes:
        # Bonferroni: half of the level goes to the inputs, and half to outcomes and outputs.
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


def _of_columns(
    model: Assessor, old: _OldRows, encoded: Encoded, rows: Tensor, ignored: set[str]
) -> list[DriftFeature]:
    encoder = model.encoder
    old_points = cast(Tensor, old.points).numpy()
    (points,) = encoded.collect(lambda chunk: (chunk.points.float(),), rows)
    has_residuals = True
    if old.blocks is None:
        # Blanked, so that they do not move what they explain of other columns either.
        pooled = encoder.without(np.vstack([old_points, points.numpy()]), ignored)
        axes = encoder.drift_axes(pooled)
        view = encoder.drift_view(pooled, axes)
    else:
        tallies = cast(Summaries, model.summaries).tallies
        axes = tallies.axes
        view = np.vstack([old_points, tallies.rounded(encoder, points)])
        # The tallies' residuals are of all the numbers, and none can be taken out again.
        kept = encoder.without(np.ones((1, points.shape[1]), np.float32), ignored)
        has_residuals = bool(kept[:, encoder.numbers].all())
    features = encoded.drift_features(rows, view, axes, len(old_points))
    return [f for f in features if f.column not in ignored and (has_residuals or not f.indirect)]


def _without_rare_categories(feature: DriftFeature, n_old: int, codes: Any) -> Features:
    """Old rows that trained the model also chose its list of categories, so fewer of them than of
    any new rows have one that is not listed. Categories that nearly missed the list join those."""
    values = feature.values()
    if feature.n_listed is None:
        return values
    units = np.arange(len(values)) if codes is None else codes
    n_units = (pd.DataFrame(values > 0.5).groupby(units).any()).sum().to_numpy()
    is_common = n_units * (n_old / len(values)) >= MIN_CATEGORY_UNITS
    is_common[feature.n_listed :] = False
    return np.column_stack([values[:, is_common], values[:, ~is_common].sum(1)])


def _exchangeable(
    kind: str, old: _OldRows, new: _NewRows, chosen: Tensor, rng: np.random.Generator
) -> tuple[str, Any]:
    """What may change sides in the test: its kind of `LABELLINGS`, and each row's code."""
    old_codes = old.codes
    new_codes = None if new.codes is None else new.codes[chosen]
    if old.blocks is not None and kind != "time":
        kind = "groups"
        old_codes = old.blocks
        new_codes = torch.from_numpy(blocks_of(Dependence(new_codes), len(chosen), rng))
    if old_codes is None or new_codes is None:
        return kind, None
    return kind, torch.cat([old_codes, old_codes.max() + 1 + new_codes]).numpy()


def _ignored(model: Assessor, ignore: Iterable[str]) -> set[str]:
    if not (asked := [ignore] if isinstance(ignore, str) else list(map(str, ignore))):
        return set()
    if not (names := [name for name, *_ in model.encoder.describe()]):
        raise InputError("ignore names columns, and this model has none.")
    return {names[position] for position in match_names(asked, names)}


def _sample(model: Assessor, X: Any, rng: np.random.Generator, groups: Any, time: Any) -> _NewRows:
    inputs = model.encoder.as_rows(X)
    n_given = len(inputs)
    codes = model.structure.dependence(X, n_given, groups, time).codes
    places = np.arange(n_given)
    if n_given > MAX_DRIFT_ROWS:
        # Encoding may be slow, so the sample is drawn before it.
        places = np.sort(rng.permutation(n_given)[:MAX_DRIFT_ROWS])
        inputs = take_rows(inputs, places)
    if codes is None:
        return _NewRows(model.encode(inputs), torch.arange(len(places)), None, places, n_given)
    own, order = codes[places].sort(stable=True)
    return _NewRows(model.encode(inputs), order, own, places[order.numpy()], n_given)


def _given_reference(model: Assessor, X: Any, rng: np.random.Generator) -> _OldRows:
    """Without scores, because these may be the very rows that trained the model."""
    if model.structure.groups is not None and model.structure.column is None:
        raise InputError("reference needs its groups, so fit with groups as the name of a column.")
    old = _sample(model, X, rng, None, None)
    (points,) = old.encoded.collect(lambda chunk: (chunk.points.float(),), old.rows)
    return _OldRows(points, None, old.codes, len(points) / old.n_given)


def _tallied_reference(tallies: Tallies, alarms: Alarms, rng: np.random.Generator) -> _OldRows:
    calibration = cast(Blocks, tallies.calibration)
    points = torch.from_numpy(tallies.stand_ins(calibration, rng))
    blocks = calibration.blocks
    if tallies.training is None:
        codes = None if alarms.dependence.codes is None else blocks
        share = 1.0 if codes is None else len(points) / len(alarms.scores)
        return _OldRows(points, alarms.scores[: len(points)], codes, share, blocks)
    # The calibration rows span too short a time, or too few groups, to show what is ordinary.
    earlier = torch.from_numpy(tallies.stand_ins(tallies.training, rng))
    blocks = torch.cat([tallies.training.blocks, tallies.training.blocks.max() + 1 + blocks])
    return _OldRows(torch.cat([earlier, points]), None, blocks, tallies.share, blocks)


def _own_reference(model: Assessor, n_new: int, level: float, rng: np.random.Generator) -> _OldRows:
    alarms = model.calibrated().alarms
    codes = alarms.dependence.codes
    if model.summaries is not None and model.summaries.tallies.calibration is not None:
        n_blocks = len(model.summaries.tallies.calibration.blocks.unique())
        # Whole blocks change sides, and a few can do so in too few ways.
        are_few = codes is None and math.comb(n_blocks + n_new // MIN_ROWS, n_blocks) < 2 / level
        if n_new >= MIN_ROWS and not (are_few and model.calibrated().is_cross_validated):
            return _tallied_reference(model.summaries.tallies, alarms, rng)
        few = f"fewer than {MIN_ROWS}" if n_new < MIN_ROWS else "so few old and new"
        warn(f"Of {few} rows, only the score is compared.")
        return _OldRows(None, alarms.scores, codes, 1.0)
    n_calibration = len(alarms.scores)
    if model.stored is None or len(model.stored.calibration) < min(MIN_STORED_ROWS, n_calibration):
        warn("This model knows too few old rows, so only the score is compared.")
        return _OldRows(None, alarms.scores, codes, 1.0)
    points = model.stored.calibration
    n_stored = len(points)
    if codes is None:
        return _OldRows(points, alarms.scores[:n_stored], None, 1.0)
    training = model.stored.training
    training_codes = training.dependence.codes
    if training_codes is None or model.calibrated().is_cross_validated:
        return _OldRows(
            points, alarms.scores[:n_stored], codes[:n_stored], n_stored / n_calibration
        )
    # The calibration rows span too short a time, or too few groups, to show what is ordinary.
    n_training = model.record.row_counts["training"]
    if model.target is None:
        n_training += model.record.row_counts["validation"]
    share = min(len(training.points) / n_training, n_stored / n_calibration)
    first = slice(math.ceil(share * n_training))
    second = slice(math.ceil(share * n_calibration))
    later_codes = training_codes.max() + 1 + codes[:n_stored][second]
    all_points = torch.cat([training.points[first], points[second]])
    return _OldRows(all_points, None, torch.cat([training_codes[first], later_codes]), share)


def _of_equal_density(
    old: _OldRows, new: _NewRows, rng: np.random.Generator
) -> tuple[_OldRows, Tensor]:
    """The old rows to compare, in order, and which of the batch's. With times or groups both are
    thinned alike, so that as many rows stand for as long a time, or for as large a group."""
    n_old, n_new = len(old.scores if old.points is None else old.points), len(new.rows)  # type: ignore[arg-type]
    width = 1 if old.points is None else old.points.shape[1]
    limit = most_rows(width)
    counts = min(n_old, limit), min(n_new, limit)
    if old.codes is not None:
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
    if old.codes is not None:
        kept = kept[old.codes[kept].argsort(stable=True)]
    points, scores, codes = (None if part is None else part[kept] for part in old[:3])
    blocks = None if old.blocks is None else old.blocks[kept]
    return _OldRows(points, scores, codes, old.share, blocks), chosen


def _check_outcomes(
    model: Assessor, new: _NewRows, prediction: Prediction, y: Any, coverage: float
) -> tuple[float, list[Check]]:
    values, present = model.read_targets(y, new.n_given)
    labelled = torch.from_numpy(present[new.places]) & prediction.is_answered
    if not labelled.any():
        raise InputError("None of the rows that were tested has a target.")
    prediction = prediction.take(labelled)
    values = values[(present.cumsum() - 1)[new.places[labelled.numpy()]]]
    groups = new.codes[labelled] if model.structure.groups and new.codes is not None else None
    return outcome_checks(
        model, prediction, outcomes(model, prediction, values).y, groups, coverage
    )


def _responsible(
    features: list[DriftFeature], p_values: Any, strengths: Any, level: float
) -> list[Check]:
    """Each column by its strongest feature."""
    order = np.lexsort((-strengths, p_values)).tolist()
    # One column's move upsets the residuals of all that depend on it, and its own the most.
    indirect = [i for i in order if features[i].indirect]
    direct = (i for i in order if not features[i].indirect and features[i].column != SCORE)
    moved = any(p_values[i] <= level for i in direct)
    worst = max(indirect, key=lambda i: strengths[i]) if indirect and not moved else None
    found: dict[str, Check] = {}
    for i in order:
        feature = features[i]
        if feature.column not in found and (not feature.indirect or i == worst):
            found[feature.column] = Check(feature.column, float(p_values[i]), *feature.describe())
    return list(found.values())
