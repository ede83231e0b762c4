import numpy as np
import pytest
import torch

from demur.trust.overlap import BloomFilter


def points(n_rows, width, seed, n_values=None):
    generator = torch.Generator().manual_seed(seed)
    if n_values:
        return torch.randint(n_values, (n_rows, width), generator=generator).float()
    return torch.randn(n_rows, width, generator=generator)


@pytest.mark.parametrize(
    ("width", "n_values"), [(1, None), (20, None), (4, 3), (6, 4), (400, None)]
)
def test_new_rows_are_not_taken_for_training_rows(width, n_values):
    for seed in range(30):
        seen = BloomFilter.of(points(600, width, seed, n_values))
        assert seen.share_known(points(1000, width, 100 + seed, n_values)) == 0


@pytest.mark.parametrize("share", [0.1, 0.5, 1])
def test_the_share_of_training_rows_is_found_whatever_their_last_digits(share):
    training = points(3000, 100, 0)
    n_known = round(2000 * share)
    batch = torch.cat([training[:n_known], points(2000 - n_known, 100, 1)])
    found = BloomFilter.of(training).share_known(batch + 1e-6 * points(2000, 100, 2))
    assert found == pytest.approx(share, abs=0.04)


def test_many_other_rows_hit_a_set_bit():
    assert 0.2 < np.unpackbits(BloomFilter.of(points(5000, 5, 0)).bits.numpy()).mean() < 0.25
