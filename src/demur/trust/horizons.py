"""A model of series: calibrating each horizon, and moving each series on."""

from collections import Counter
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.data.dataset import Dataset
from demur.encoding.encoder import Encoded
from demur.encoding.scaling import Floats
from demur.encoding.table.encoder import EncodedTable, TableEncoder
from demur.encoding.table.history import SPAN, Lags, Places, SeriesHistory
from demur.errors import InputError
from demur.trust.assessor import Assessor
from demur.trust.renewal import HeldOut, calibrated
from demur.trust.request import USUAL_COVERAGE
from demur.trust.strays import OVERRIDE

MAX_MEASURED_ROWS = 5000
SHARES = torch.linspace(0, 1, 5, dtype=torch.float64)
STEP = 1.0
"""A period in which a tenth too many are missed widens a horizon by a tenth of this."""
FULL_STEP_ROWS = 20
MARGIN = 0.015
"""The real forecasts were made before the latest misses were known, and so miss a little more."""
OWN_STEP = 0.15
"""The same for a series that misses more than the others."""
OWN_WIDENINGS = (0.7, 4.0)
WIDENINGS = (0.5, 8.0)
GAIN = 0.98
"""Effects are taken out of the past only if that leaves less than this share of the error."""
FAR_OUT = 10.0
"""Predicted standard deviations."""


def history_of(model: Assessor) -> SeriesHistory | None:
    return model.encoder.history if isinstance(model.encoder, TableEncoder) else None


def _lags(encoded: Encoded) -> Lags:
    return cast(Lags, cast(EncodedTable, encoded).lags)


def has_past(encoded: Encoded) -> Tensor:
    """False for a row that starts its series, or is older than all that the model keeps of it."""
    if not isinstance(encoded, EncodedTable) or encoded.lags is None:
        return torch.ones(len(encoded), dtype=torch.bool)
    places = encoded.lags.places
    # One with no time or no series is reported as unreadable.
    is_faulty = np.isnan(places.times) | (places.names == "")
    return torch.from_numpy((encoded.lags.horizons > 0) | is_faulty)


def _with_history(model: Assessor, history: SeriesHistory) -> Assessor:
    return replace(model, encoder=cast(TableEncoder, model.encoder).with_history(history))


def _errors(model: Assessor, encoded: Encoded, rows: Tensor, y: Tensor) -> Tensor:
    """Signed, in predicted standard deviations. NaN for a row that has no forecast."""
    prediction = model.predictor.predict_rows(encoded, rows)
    errors = (y - prediction.value) / prediction.deviation
    return errors.masked_fill(torch.isin(rows, torch.tensor(list(encoded.faults))), torch.nan)


def _sizes_by_band(
    model: Assessor, encoded: Encoded, whole: SeriesHistory, rows: Tensor, y: Tensor
) -> list[Tensor]:
    """The errors' sizes, had these rows been forecast from each band's horizon."""
    rows = rows[:MAX_MEASURED_ROWS]
    table = cast(EncodedTable, encoded).take(rows)
    sizes = []
    for band in whole.bands:
        seen = table.with_lags(whole.lags(_lags(table).places, band, is_whole=True))
        errors = _errors(model, seen, torch.arange(len(rows)), y[: len(rows)])
        sizes.append(errors.abs())
    return sizes


def _with_effects(
    model: Assessor, encoded: Encoded, whole: SeriesHistory, rows: Tensor
) -> SeriesHistory:
    """With the network's corrections for the `rows`, whose outcomes `whole` has."""
    places = _lags(encoded).places
    seen = cast(EncodedTable, encoded).with_lags(whole.lags(places, 1, is_whole=True))
    linear = cast(Tensor, seen.baseline(rows))[:, 0]
    effects = model.predictor.predict_rows(seen, rows).value - linear
    return whole.with_effects(places.take(rows.numpy()), effects.numpy())


def fitted_series(
    model: Assessor, encoded: Encoded, whole: SeriesHistory, data: Dataset, later: Dataset
) -> tuple[Assessor, Encoded, SeriesHistory]:
    """With the network's part settled on the `later` rows, which it has not learnt."""
    if model.predictor.reads_given or not len(later):
        return model, encoded, whole
    y = later.encode_targets(model.target)
    model, encoded = _with_shares(model, encoded, later.index, y)
    net = _with_effects(model, encoded, whole, data.index)
    from_net = cast(EncodedTable, encoded).with_lags(net.lags(_lags(encoded).places, 1, True))
    plain_error, net_error = (
        _errors(model, each, later.index, y).abs().clamp_max(FAR_OUT).nanmean()
        for each in (encoded, from_net)
    )
    if not net_error < GAIN * plain_error:
        return model, encoded, whole
    kept = net.trimmed()
    return *_changed(model, from_net, effects=kept.effects, has_effects=True), net


def _with_shares(
    model: Assessor, encoded: Encoded, rows: Tensor, y: Tensor
) -> tuple[Assessor, Encoded]:
    """The network counts as far as it beats the linear forecast on these later rows.

    Series share their shocks, so a network has in effect one row for each period to learn those
    from, and may take a price or a season for their cause.
    """
    baseline = cast(Tensor, encoded.baseline(rows))
    prediction = model.predictor.predict_rows(encoded, rows)
    forecast, unit, widening = baseline[:, :3].T
    errors = ((y - forecast) / unit).clamp(-FAR_OUT, FAR_OUT)
    left = errors - SHARES[:, None] * (prediction.value - forecast) / unit
    best = int(left.abs().mean(1).argmin())
    logs = SHARES[:, None] * (prediction.deviation / (unit * widening)).log()
    # Laplace's likelihood, at its best scale.
    nll = (left[best].abs() / (widening * logs.exp())).mean(1).log() + logs.mean(1)
    shares = [float(SHARES[best]), float(SHARES[nll.argmin()])]
    return _changed(model, encoded, shares=shares)


def _changed(model: Assessor, encoded: Encoded, **changes: Any) -> tuple[Assessor, Encoded]:
    model = _with_history(model, replace(cast(SeriesHistory, history_of(model)), **changes))
    encoder = cast(TableEncoder, model.encoder)
    return model, cast(EncodedTable, encoded).with_lags(_lags(encoded), encoder)


def with_widenings(
    model: Assessor, encoded: Encoded, whole: SeriesHistory, rows: Tensor, y: Tensor
) -> tuple[Assessor, Encoded]:
    """So that one threshold covers each horizon. `whole` has the outcomes `y` and all before."""
    history = cast(SeriesHistory, history_of(model))
    sizes = _sizes_by_band(model, encoded, whole, rows, y)
    if sizes[0].isnan().all():
        return model, encoded
    reaches = np.array([float(part.nanquantile(USUAL_COVERAGE)) for part in sizes]).clip(1e-6)
    widenings = np.array(history.widenings) * (reaches / reaches[0]).clip(1)
    return _changed(model, encoded, widenings=widenings.clip(*WIDENINGS).tolist())


def rolled(
    model: Assessor, encoded: Encoded, rows: Tensor, y: Tensor
) -> tuple[SeriesHistory, Encoded]:
    """The history with the outcomes `y` of `rows`, and all rows as they would have been forecast.

    Their periods are cut into runs as long as the model's reach, and each run sees all before it.
    """
    history = cast(SeriesHistory, history_of(model))
    places = _lags(encoded).places
    outcomes = np.full(len(encoded), np.nan)
    outcomes[rows.numpy()] = y.numpy()
    whole = history.with_outcomes(places, outcomes)
    if whole.has_effects and len(rows):
        whole = _with_effects(model, encoded, whole, rows)
    periods = history.keys_of(places) % SPAN
    first = periods[~np.isnan(places.times)].min(initial=SPAN)
    lags = whole.lags(places, (periods - first) % history.reach + 1, is_whole=True)
    return whole, cast(EncodedTable, encoded).with_lags(lags)


def calibrated_series(model: Assessor, encoded: Encoded, held_out: HeldOut) -> Assessor:
    """Each row is judged from the outcomes before it, and then the series go on from these."""
    rows = held_out.rows[held_out.labelled]
    whole = rolled(model, encoded, rows, held_out.y)[0]
    encoded = cast(EncodedTable, encoded).with_lags(whole.lags(_lags(encoded).places, 1, True))
    model, encoded = with_widenings(model, encoded, whole, rows, held_out.y)
    model = calibrated(model, encoded, held_out)
    widenings = cast(SeriesHistory, history_of(model)).widenings
    return _with_history(model, replace(whole.trimmed(), widenings=widenings))


def refuse_leap(model: Assessor, encoded: Encoded, labelled: Tensor) -> None:
    """A mistyped year would leave all of a series' real periods in the past."""
    if (history := history_of(model)) is None:
        return
    places = _lags(encoded).places
    times = places.times[labelled.numpy() & ~np.isnan(places.times)]
    known = np.unique(history.keys % SPAN - SPAN // 2)
    periods = history.periods.of(times)
    later = np.unique([known[-1], *periods[periods > known[-1]]])
    gaps = np.diff(later)
    is_leap = gaps > max(history.reach, 2 * np.diff(known).max(initial=0))
    if is_leap.any():
        time = history.clock.show(times[periods == later[1:][is_leap][0]][0])
        raise InputError(
            f"{history.time_column} = {time} is {gaps[is_leap][0]:,} periods after any outcome "
            f"before it. Nothing was changed. Mend it, or if it is right, {OVERRIDE}."
        )


def is_held(model: Assessor, encoded: Encoded, labelled: Tensor, y: Tensor) -> Tensor:
    """The rows whose series has this very outcome already, as after `calibrate`."""
    found = torch.zeros_like(labelled)
    if (history := history_of(model)) is not None:
        held = torch.from_numpy(history.outcomes_at(_lags(encoded).places))
        found[labelled] = held[labelled] == y
    return found


def moved_on(
    model: Assessor,
    before: Assessor,
    encoded: Encoded,
    rows: Tensor,
    y: Tensor,
    accepts_change: bool,
) -> Assessor:
    """With the outcomes `y` of `rows`, which were encoded for the model as it was `before`."""
    if (history := history_of(before)) is None or not len(rows):
        return model
    places = _lags(encoded).places.take(rows.numpy())
    errors = _errors(before, encoded, rows, y).numpy()
    is_new = ~np.isin(history.keys_of(places), history.keys)
    whole = _with_doubts(
        history, places, y.numpy(), (np.abs(errors) > FAR_OUT) & (not accepts_change)
    )
    if whole.has_effects:
        whole = _with_effects(before, encoded, whole, rows)
    # Neither a batch that is sent again, nor the past of a new series, says how forecasts do.
    fresh = torch.from_numpy(is_new & ~np.isnan(errors))
    if fresh.any():
        whole = _followed(before, encoded, whole, rows[fresh], y[fresh])
    return _with_history(model, whole.trimmed())


def _with_doubts(
    history: SeriesHistory, places: Places, y: Floats, is_far: NDArray[np.bool_]
) -> SeriesHistory:
    """One far-out outcome may be a slip, and is held back. A second in a row confirms it."""
    keys = history.keys_of(places)
    far = dict(zip(keys[is_far].tolist(), y[is_far].tolist(), strict=True))
    answered = set((keys[~is_far] // SPAN).tolist())
    # An ordinary outcome since has shown an older doubt to be a slip.
    far |= {
        key: value
        for key, value in history.doubts.items()
        if key // SPAN not in answered and key not in far
    }
    n_far = Counter(key // SPAN for key in far)
    doubts = {key: value for key, value in far.items() if n_far[key // SPAN] == 1}
    confirmed = {key: value for key, value in far.items() if key not in doubts}
    whole = history.with_outcomes(places, np.where(is_far, np.nan, y))
    return replace(
        whole.with_values(np.array(list(confirmed), np.int64), np.array(list(confirmed.values()))),
        doubts=doubts,
    )


def _followed(
    model: Assessor, encoded: Encoded, whole: SeriesHistory, rows: Tensor, y: Tensor
) -> SeriesHistory:
    """Each horizon and each series is widened by how many of these outcomes it would have missed.

    The first horizon stays, since the calibration itself follows the outcomes one period ahead.
    """
    threshold = model.calibrated().conformity.bound(USUAL_COVERAGE)
    sizes = torch.stack(_sizes_by_band(model, encoded, whole, rows, y)).numpy()
    is_judged = ~np.isnan(sizes).any(0)
    if not is_judged.any():
        return whole
    missed = sizes[:, is_judged] > threshold
    excess = missed.mean(1) - (1 - USUAL_COVERAGE - MARGIN)
    excess[0] = 0
    step = STEP * min(is_judged.sum() / FULL_STEP_ROWS, 1) ** 0.5
    widenings = (np.array(whole.widenings) * np.exp(step * excess)).clip(*WIDENINGS)

    series = whole.keys_of(_lags(encoded).places)[rows[: len(is_judged)].numpy()][is_judged] // SPAN
    by_series = pd.Series(missed.mean(0)).groupby(series).mean()
    own = whole.own_widenings.copy()
    own[by_series.index] += OWN_STEP * (by_series - by_series.mean())
    own = own.clip(*np.log(OWN_WIDENINGS))
    return replace(whole, widenings=widenings.tolist(), own_widenings=own)
