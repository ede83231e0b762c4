"""Calls made inside the caller's no_grad, inference_mode or autocast."""

import copy
import gc

import numpy as np
import pandas as pd
import pytest
import torch

import demur
from tests.pictures import shapes
from tests.samples import (
    SMALL,
    batch_norm_network,
    mixed_table,
    regressor,
)

X, Y = mixed_table(200)
NEW_X = mixed_table(200, seed=1)[0]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("network", [batch_norm_network, SMALL["network"]])
def test_fitting_and_ams_work_without_gradients_and_leave_nothing_behind(mode, network):
    def live_tensors():
        gc.collect()
        return sum(type(thing) is torch.Tensor for thing in gc.get_objects())

    with mode():
        model = regressor(5, network=network).fit(X, Y)
    expected, before = model.ood_score(NEW_X[:5], "ams"), live_tensors()
    with mode():
        assert all((model.ood_score(NEW_X[:5], "ams") == expected).all() for _ in range(100))
    assert expected.min() > 0
    assert live_tensors() <= before


def test_fitting_and_assessing_ignore_a_callers_autocast():
    model = regressor(20).fit(X, Y)
    with torch.autocast("cpu"):
        again = regressor(20).fit(X, Y)
        pd.testing.assert_frame_equal(again.assess(X), model.assess(X), check_exact=True)


@pytest.mark.parametrize("kind", ["table", "image"])
def test_reasons_and_analyses_ignore_a_callers_autocast(kind):
    if kind == "table":
        (x, y), (new, new_y), options = (X, Y.mean() < Y), mixed_table(100, seed=1), SMALL
        new_y = new_y > Y.mean()
    else:
        (x, y), (new, new_y), options = shapes(200), shapes(100, seed=1), {}
    fitted = demur.EnsembleClassifier(**options | {"max_steps": 3, "random_state": 0}).fit(x, y)

    def results(own):
        explained = demur.explain(own, new[:5])
        return [
            own.assess(new, false_alarm_rate=0.5).to_dict(),
            np.asarray(explained if kind == "table" else explained.maps).tolist(),
            str(demur.evaluate(own, new, new_y)),
            str(demur.drift(own, new)),
            own.calibrate(new, new_y).assess(new).to_dict(),
        ]

    with torch.autocast("cpu"):
        found = results(copy.deepcopy(fitted))
    assert found == results(fitted)
