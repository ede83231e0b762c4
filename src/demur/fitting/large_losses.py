"""Making a heavy-tailed target's predictions sum to its total."""

from dataclasses import replace

import numpy as np

from demur.encoding.scaling import plausible
from demur.fitting.job import Job
from demur.notices import note
from demur.predictors.base import Predictor
from demur.tasks.large_targets import NOTABLE, are_confirmed
from demur.tasks.quantities import Quantities, about_target
from demur.tasks.quantity import Quantity
from demur.tasks.target import Target
from demur.wording import number

TAIL = 0.98
MAX_PREDICTED_ROWS = 20_000


def with_loading(job: Job, predictor: Predictor) -> Target | None:
    """A network takes a few large targets for noise, and some are not among its rows at all. So
    what its predictions lack is spread over all rows, as insurers do with large losses."""
    target = job.target
    if isinstance(target, Quantities):
        parts = {}
        for place, (name, part) in enumerate(target.parts.items()):
            with about_target(name):
                parts[name] = _loaded(part, place, job, predictor)
        return Quantities(parts)
    if not isinstance(target, Quantity) or target.is_guarded or job.data.series:
        return target
    return _loaded(target, None, job, predictor)


def _loaded(target: Quantity, place: int | None, job: Job, predictor: Predictor) -> Quantity:
    """`place` is the target's among several."""
    y = job.data.targets if place is None else job.data.targets[:, place]
    is_true = plausible(y) | are_confirmed(y, job.options.target)
    rows = job.data.take(is_true)
    y = y[is_true]
    notable = NOTABLE * np.average(np.abs(y), weights=rows.weights)
    in_the_tail = np.average((y - np.quantile(y, TAIL)).clip(0), weights=rows.weights)
    if not in_the_tail > notable:
        return target
    some = rows.take(slice(None, None, -(-len(rows) // MAX_PREDICTED_ROWS)))
    prediction = predictor.predict_rows(job.encoded, some.index)
    predicted = target.decode(prediction if place is None else prediction.of_target(place))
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
