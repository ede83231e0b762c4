"""Making a heavy-tailed target's predictions sum to its total."""

from dataclasses import replace

import numpy as np

from demur.encoding.scaling import plausible
from demur.fitting.job import Job
from demur.notices import note
from demur.predictors.base import Predictor
from demur.tasks.large_targets import NOTABLE, are_confirmed, has_heavy_tail
from demur.tasks.quantity import Quantity
from demur.tasks.target import Target
from demur.wording import number

MAX_PREDICTED_ROWS = 20_000


def with_loading(job: Job, predictor: Predictor) -> Target | None:
    """A network takes a few large targets for noise, and some are not among its rows at all. So
    what its predictions lack is spread over all of them, as insurers do with large losses."""
    target = job.target
    if not isinstance(target, Quantity) or target.is_guarded:
        return target
    y = job.data.targets
    is_counted = plausible(y) | are_confirmed(y, job.options.target)
    if not has_heavy_tail(y) and (is_counted == plausible(y)).all():
        return target
    rows = job.data.take(is_counted)
    step = -(-len(rows) // MAX_PREDICTED_ROWS)
    some = rows.take(slice(None, None, step))
    predicted = target.decode(predictor.predict_rows(job.encoded, some.index))
    total = np.average(rows.targets, weights=rows.weights)
    lacking = total - np.average(predicted, weights=some.weights)
    if not lacking > NOTABLE * np.average(np.abs(rows.targets), weights=rows.weights):
        return target
    # The exact figure would give the large targets away.
    loading = float(f"{lacking:.2g}")
    note(
        f"A few large targets make much of the total, so each prediction includes "
        f"{number(loading)} for them. Intervals and quantiles do not."
    )
    return replace(target, loading=loading)
