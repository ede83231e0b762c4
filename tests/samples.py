"""Small data sets and networks that several test files use."""

import numpy as np
import pandas as pd
from torch import nn

import demur

METHODS = ["ebde", "ebde-original", "deep-ensemble", "weight-wgd", "function-wgd", "feature-wgd"]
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


def batch_norm_network(input_shape):
    return nn.Sequential(
        nn.Linear(input_shape[0], 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1)
    )
