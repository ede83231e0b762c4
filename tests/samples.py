"""Small data sets and networks that several test files use."""

import numpy as np
import pandas as pd
from torch import nn

import demur

METHODS = ["ebde", "ebde-original", "deep-ensemble", "weight-wgd", "function-wgd", "feature-wgd"]
SCORES = ["auto", "energy", "evs", "epds", "ams", "distance", "entropy"]
SMALL = {"network": demur.MLP((24, 24), "silu"), "n_members": 3, "random_state": 0}


def mixed_table(n_rows, seed=0):
    """A frame with related numbers, a category, blanks and a constant; and a numeric target."""
    rng = np.random.default_rng(seed)
    length = rng.normal(50, 5, n_rows)
    colour = rng.choice(["red", "green", "blue"], n_rows)
    frame = pd.DataFrame(
        {
            "length": length,
            "mass": 2 * length + rng.normal(0, 2, n_rows),
            "pH": rng.normal(3.3, 0.15, n_rows),
            "age": np.where(rng.random(n_rows) < 0.2, np.nan, rng.uniform(1, 9, n_rows)),
            "version": 2.0,
            "colour": colour,
        }
    )
    return frame, length / 5 + 2 * (colour == "red") + rng.normal(0, 0.3, n_rows)


def regressor(steps=100, **settings):
    return demur.EnsembleRegressor(max_steps=steps, **SMALL | settings)


def typical_row(**cells):
    """Two rows like those of `mixed_table`, the first of them with other `cells`."""
    row = {"length": 50.0, "mass": 100.0, "pH": 3.3, "age": 5.0, "version": 2.0, "colour": "red"}
    return pd.DataFrame([row | cells, row])


def batch_norm_network(input_shape):
    return nn.Sequential(
        nn.Linear(input_shape[0], 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1)
    )


def daily_sales(first_day, last_day, seed=0):
    """Eight rows a day, in order. Sales follow the hour, the weekend and a price that wanders."""
    rng = np.random.default_rng([seed, first_day])
    date = pd.Timestamp("2024") + pd.to_timedelta(3 * np.arange(8 * first_day, 8 * last_day), "h")
    price = np.convolve(rng.normal(size=len(date) + 15), np.ones(16) / 4, "valid")
    sales = 20 + 6 * (date.day_of_week > 4) + 4 * np.sin(np.pi * date.hour.to_numpy() / 12) - price
    frame = pd.DataFrame({"date": date, "year": date.year, "price": price})
    return frame, sales + rng.normal(0, 0.5, len(date))


def patients(n_patients, seed=0, visits=12):
    """Each patient's marker gives them away, and each has an offset that nothing else explains."""
    rng = np.random.default_rng(seed)
    who = np.arange(n_patients).repeat(visits)
    marker, height, offset = rng.normal(size=(3, n_patients))[:, who]
    dose = rng.normal(size=len(who))
    frame = pd.DataFrame(
        {"patient": [f"p{seed}-{i}" for i in who], "marker": marker, "height": height}
    )
    return frame.assign(dose=dose), dose + offset + rng.normal(0, 0.1, len(who))


WEEKS = pd.date_range("2020-01-06", periods=160, freq="7D")


def shops(n_series=12, seed=0):
    """Sales from 5 to 50,000 a week, which wander and follow promotions."""
    rng = np.random.default_rng(seed)
    shape = (len(WEEKS), n_series)
    promo = rng.integers(0, 2, shape)
    logs = rng.normal(0, 0.03, shape).cumsum(0) + 0.3 * promo + rng.normal(0, 0.05, shape)
    X = pd.DataFrame(
        {
            "week": WEEKS.repeat(n_series),
            "shop": np.tile(np.arange(n_series), len(WEEKS)),
            "promo": promo.ravel(),
        }
    )
    return X, pd.Series((np.geomspace(5, 50_000, n_series) * np.exp(logs)).ravel(), name="sales")
