"""A model of series beside the naive forecasts."""

from typing import Any, cast

import numpy as np
import pandas as pd
from torch import Tensor

from demur.encoding.encoder import Encoded
from demur.encoding.table.encoder import EncodedTable
from demur.encoding.table.history import Lags, SeriesHistory
from demur.tasks.quantity import Quantity
from demur.trust.assessor import Assessor
from demur.trust.horizons import history_of

NAIVE = {"last_value": "the last value", "seasonal_naive": "the value a season before"}


def forecasts_of(
    model: Assessor, encoded: Encoded, rows: Tensor, y: Any, results: dict[str, Tensor]
) -> pd.DataFrame:
    """A line for each of `rows`, whose targets are `y`."""
    lags = cast(Lags, cast(EncodedTable, encoded).lags)
    target = cast(Quantity, model.target)
    which = rows.numpy()
    parser = cast(SeriesHistory, history_of(model)).clock
    columns = {
        "series": lags.places.names[which],
        "time": np.asarray(parser.restore(lags.places.times[which])),
        "horizon": lags.horizons[which],
        "target": target.read(y),
        **{name: results[name].numpy() for name in ("prediction", "lower", "upper")},
        "last_value": lags.past.last[which] * target.scale,
        "seasonal_naive": lags.past.a_season_ago[which] * target.scale,
        "spread": lags.past.spread[which] * target.scale,
    }
    return pd.DataFrame(columns)


def scaled_errors(forecasts: pd.DataFrame) -> dict[str, float]:
    """Each series counts alike, however large it is."""
    spreads = forecasts.groupby("series")["spread"].transform("mean")

    def scaled_error(name: str) -> float:
        errors = (forecasts[name] - forecasts["target"]).abs() / spreads
        return float(errors.groupby(forecasts["series"]).mean().mean())

    naive = {f"{name}_error": scaled_error(name) for name in NAIVE}
    return {"scaled_error": scaled_error("prediction"), **naive}
