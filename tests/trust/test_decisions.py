import math

import numpy as np
import pytest
import torch
from scipy.stats import binom

from demur.trust.decisions import RISK, Decided, least_confidence, rows_needed


def test_the_rows_needed_are_the_fewest_that_pass_the_binomial_test():
    for n_wrong in range(4):
        n_rows = rows_needed(0.02, n_wrong)
        assert binom.cdf(n_wrong, n_rows, 0.02) <= 0.08 < binom.cdf(n_wrong, n_rows - 1, 0.02)
    assert rows_needed(0.02) == math.ceil(math.log(0.08) / math.log(0.98))


# The true error of the rows whose confidence, uniform in 0..1, is at least c.
@pytest.mark.parametrize(
    ("chance_wrong", "error_above", "fewest_decided"),
    [
        (lambda c: 0.2 * (1 - c), lambda c: 0.1 * (1 - c), 0.25),
        (lambda c: 0.051 + 0 * c, lambda c: 0.051, 0),
    ],
    ids=["rising", "just too high everywhere"],
)
def test_the_bound_fails_no_more_often_than_promised(chance_wrong, error_above, fewest_decided):
    rng, bars = np.random.default_rng(0), []
    for _ in range(1000):
        confidence = rng.random(1000)
        wrong = rng.random(1000) < chance_wrong(confidence)
        rows = Decided(torch.tensor(confidence), torch.tensor(wrong))
        bars.append(least_confidence(rows, torch.tensor(rng.random(600)), 0.05))
    assert np.mean([bar <= 1 and error_above(bar) > 0.05 for bar in bars]) <= RISK
    assert np.mean(1 - np.minimum(bars, 1)) >= fewest_decided


def test_an_early_error_does_not_end_the_search():
    confidence, wrong = torch.linspace(1, 0.5, 2000).double(), torch.arange(2000) < 3
    assert least_confidence(Decided(confidence, wrong), confidence, 0.02) == 0.5


def test_rows_that_tie_with_the_bar_count():
    wrong = torch.arange(400) >= 300
    confidence = torch.ones(400).double()
    assert least_confidence(Decided(confidence, wrong), confidence, 0.02) == math.inf
