import torch

from demur.ensemble.expansion import _effects
from demur.randomness import integers, normal, seeded


def test_sums_by_class_give_the_effects_of_a_dense_orthonormal_coding():
    generator = seeded(0)
    scores, y = normal(generator, 200, 4).double(), 3 * integers(generator, 9, 200)
    indicators = (y[:, None] == y.unique()[1:]).double()
    coding = torch.linalg.qr(indicators - indicators.mean(0)).Q
    torch.testing.assert_close(_effects(scores, y).abs(), (scores.T @ coding).abs())
