"""Making a heavy-tailed target's predictions sum to its total."""

from dataclasses import replace

import numpy as np

from demur.encoding.scaling import plausible
from demur.fitting.job import Job
from demur.notices import note
from demur.predictors.base import Predictor
from demur.tasks.large_targets import NOTABLE, are_confirmed
from demur.tasks.quantity import Quantity
from demur.tasks.target import Target
from demur.wording import number

TAIL = 0.98
MAX_PREDICTED_ROWS = 20_000


def with_loading(job: Job, predictor: Predictor) -> Target | None:
    """A network takes a few large targets for noise, and some are not among its rows at all. So
    what its predictions lack is spread over all rows, as insurers do with large losses."""
    target = job.target
    if not isinstance(target, Quantity) or target.is_guarded or job.data.series:
        return target
    y = job.data.targets
    rows = job.data.take(plausible(y) | are_confirmed(y, job.options.target))
    y = rows.targets
    notable = NOTABLE * np.average(np.abs(y), weights=rows.weights)
    in_the_tail = np.average((y - np.quantile(y, TAIL)).clip(0), weights=rows.weights)
    if not in_the_tail > notable:
        return target
    some = rows.take(slice(None, None, -(-len(rows) // MAX_PREDICTED_ROWS)))
    predicted = target.decode(predictor.predict_rows(job.encoded, some.index))
    lacking = np.average(y, weights=rows.weights) - np.average(predicted, weights=some.weights)
    if not lacking > notable:
        return target
    # The exact figure would give the large targets away.
    loading = float(f"{lacking:.2g}")
    note(
        f"A few large targets make much of the total, so each prediction includes "
        f"{number(loading)} for them. Intervals and quantiles do not."
    )
    return replace(target, loading=loading)
