import numpy as np
import pytest
import torch
from scipy.stats import norm
from sklearn.linear_model import QuantileRegressor

from demur.randomness import seeded
from demur.tasks.conformity import Trial
from demur.tasks.intervals import Intervals
from demur.tasks.prediction import Prediction
from demur.tasks.quantity import Quantity
from demur.tasks.shape import POSITIONS, Shape


def claims(rng, n_rows, zero_share=0.0):
    """A prediction, and a skewed target whose size follows it."""
    mean = torch.tensor(rng.uniform(0.5, 2, n_rows))
    y = mean * torch.tensor(rng.exponential(size=n_rows) * (rng.random(n_rows) >= zero_share))
    return Prediction(mean, (mean * torch.tensor(rng.uniform(0.8, 1.2, n_rows))) ** 2, 0 * mean), y


def test_the_fit_is_scikit_learns_quantile_regression():
    prediction, y = claims(np.random.default_rng(0), 300)
    mean, deviation, weights = (
        prediction.value,
        prediction.aleatoric.sqrt(),
        torch.linspace(0.2, 1, 300).double(),
    )
    shape = Shape.fit(mean, deviation, y, weights)
    for level, found in zip(norm.cdf(POSITIONS), shape.weights.T, strict=True):
        terms, error = (
            np.c_[mean, deviation],
            float(level * (1 - level) * weights.square().sum()) ** 0.5,
        )
        known = QuantileRegressor(quantile=level, alpha=error / float(weights.sum()))
        known.fit(terms / terms.std(0), y, weights)
        np.testing.assert_allclose(
            found, [known.intercept_, *known.coef_ / terms.std(0)], atol=1e-5
        )


@pytest.mark.parametrize("z", [-3, -1.2, 0.3, 1.645, 4])
def test_a_quantile_has_its_own_position(z):
    prediction, y = claims(np.random.default_rng(0), 2000)
    parts = prediction.value, prediction.aleatoric.sqrt(), torch.ones(2000).double()
    shape = Shape.fit(*parts[:2], y, parts[2])
    np.testing.assert_allclose(shape.position(*parts, shape.quantile(*parts, z)), z, atol=1e-6)


@pytest.mark.parametrize("zero_share", [0, 0.3, 0.98])
def test_intervals_cover_and_each_tail_keeps_its_share(zero_share):
    rng = np.random.default_rng(0)
    intervals = Intervals.fit(
        Quantity(0.0, 1.0, [0.0, None]), Trial(*claims(rng, 4000, zero_share), 1000)
    )
    prediction, y = claims(rng, 8000, zero_share)
    covered, above = [], []
    for seed in range(100):
        conformity = intervals.scores(*claims(rng, 99, zero_share), seeded(seed))["conformity"]
        threshold = float(conformity.sort().values[89]) + 1e-9
        results = intervals.results(prediction, threshold)
        inside = (results["lower"] <= y) & (y <= results["upper"])
        assert torch.equal(inside, intervals.covers(prediction, y, threshold))
        assert results["lower"].min() >= 0
        covered.append(inside.double().mean())
        above.append((y > results["upper"]).double().mean())
    assert np.mean(covered) >= 0.9 - 0.007
    assert np.mean(above) == pytest.approx(min(0.05, 1 - zero_share), abs=0.012)
