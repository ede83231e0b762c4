import numpy as np
import pytest
import torch

import demur
from demur import nn
from demur.ensemble.conditioning import GAIN_RATE, MAX_RARITY, REACH
from demur.ensemble.expansion import balanced
from demur.ensemble.folded import FoldedMLP
from demur.microaggregation import blurred
from demur.randomness import seeded

RNG = np.random.default_rng(0)
TAILED, FLAG = RNG.lognormal(0, 2, 1000), 30.0 * (np.arange(1000) < 2)
MARKS = np.eye(3)[RNG.choice(3, 1000, p=[0.5, 0.495, 0.005])]
X = torch.tensor(np.c_[TAILED, FLAG, MARKS], dtype=torch.float32)


def bodies(bins=0):
    network = demur.MLP((8,), bins=bins, gains=True, columns=(0, 1, 2, 2, 2)).adapted(X)
    return nn.Ensemble(network, (5,), 2, 3).bodies


def conditioned(x):
    conditioning = bodies().conditioning
    return (conditioning(x) * conditioning.factors()[0, :, 0]).detach()


def test_a_long_tail_is_drawn_in_by_asinh_and_no_training_value_shouts():
    shared = blurred(np.asarray(TAILED))
    middle = np.quantile(shared, 0.5, method="lower")
    gaps = np.abs(shared - middle)
    expected = np.arcsinh((TAILED - middle) / np.quantile(gaps[gaps > 0], 0.5, method="lower"))
    found = conditioned(X)
    assert np.corrcoef(found[:, 0], expected)[0, 1] > 1 - 1e-6
    np.testing.assert_allclose(found.mean(0), 0, atol=1e-5)
    assert found[:, 0].std(correction=0) == pytest.approx(1, rel=1e-4)
    # The range is rounded outwards.
    assert 0.9 * REACH < found[:, 1].abs().max() <= REACH
    np.testing.assert_allclose(found[:, 2:], MARKS - MARKS.mean(0), atol=1e-6)


def test_beyond_the_training_range_a_value_counts_in_full():
    # The range is rounded outwards, by up to a fifth.
    edge = 1.2 * X.amax(0, keepdim=True)
    np.testing.assert_allclose(conditioned(edge + 7) - conditioned(edge), 7, rtol=1e-3)


def test_a_gain_multiplies_all_inputs_of_its_column_for_one_member():
    scaled, gained = bodies(4), bodies(4)
    with torch.no_grad():
        gained.conditioning.log_gains[1, 0] = np.log(3) / GAIN_RATE
        scaled.layers[0].weight[1, [0, 5, 6, 7, 8]] *= 3
    torch.testing.assert_close(gained(X), scaled(X))


def test_columns_are_hidden_whole_at_the_asked_share_and_differently_for_each_member():
    shown = bodies(4).conditioning.draw_shown(5000, 0.2, seeded(0))
    for own in ([0, 5, 6, 7, 8], [2, 3, 4]):
        assert (shown[..., own] == shown[..., own[:1]]).all()
    assert shown.mean() == pytest.approx(0.8, abs=0.01)
    assert abs(np.corrcoef(shown[:2, :, 0])[0, 1]) < 0.05


def test_only_rare_marks_are_shrunk_harder():
    rarities = bodies().conditioning.rarities
    assert rarities.tolist() == pytest.approx([1, 1, 1, 1, MAX_RARITY], abs=0.01)


def test_balancing_gives_each_class_as_many_rows():
    y = torch.tensor([0] * 90 + [2] * 9 + [3] * 3)
    assert balanced(y, y).bincount().tolist() == [34, 0, 34, 34]


@pytest.mark.parametrize("columns", [(0, 1), (0, 1, 2, 3, 10**12), (0, 1, 2, 3, -1)])
def test_columns_that_do_not_fit_are_refused(columns):
    with pytest.raises(demur.InputError, match="each of 5 coordinates"):
        nn.Ensemble(demur.MLP(gains=True, columns=columns).adapted(X), (5,), 2, 3)


@pytest.mark.parametrize("n_rows", [1, 1000])
def test_scoring_few_rows_or_many_gives_what_training_computes(n_rows):
    members, x = bodies(4).double(), X[:n_rows].double()
    torch.nn.init.normal_(members.conditioning.log_gains, std=0.1, generator=seeded(0))
    expected = members(x.expand(3, -1, -1), per_member=True)
    torch.testing.assert_close(members(x), expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("gains", [True, False])
@pytest.mark.parametrize("n_rows", [1, 700])
def test_folding_changes_no_feature(gains, n_rows):
    network = demur.MLP((8, 4), "silu", bins=4, gains=gains, columns=(0, 1, 2, 2, 2)).adapted(X)
    trained = nn.Ensemble(network, (5,), 2, 3).bodies.double().requires_grad_(False)
    generator = torch.Generator().manual_seed(0)
    for weights in trained.parameters():
        weights += 0.1 * torch.randn(weights.shape, generator=generator)
    x = X[:n_rows].double()
    torch.testing.assert_close(FoldedMLP(trained)(x), trained(x))
