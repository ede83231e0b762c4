"""What the methods need in order to help on a network that demur did not write."""

import copy

import pytest
import torch
from torch import nn

import demur
from demur.encoding.images.negatives import _turning
from demur.method.base import Reduction
from demur.method.ebde import brokenness
from demur.method.feature_wgd import standardised
from demur.nn import Categorical, Energy, Ensemble, TensorSpace
from demur.randomness import seeded


def normalised(shape):
    return nn.Sequential(nn.Linear(shape[0], 6), nn.BatchNorm1d(6), nn.Tanh())


def test_negatives_are_normalised_as_the_real_rows_beside_them():
    ensemble = Ensemble(normalised, (3,), 2, 2)
    alone = copy.deepcopy(ensemble)
    x = 5 + torch.randn(16, 3, generator=seeded(0))
    real, made_up = ensemble.forward_with_synthetic(x, torch.cat([x[:4], 100 * x[:4]]))
    assert torch.allclose(made_up[:, :4], real[:, :4], atol=1e-5)
    alone(x)
    assert all(map(torch.equal, ensemble.buffers(), alone.buffers()))


def test_negatives_give_no_reason_to_inflate_a_layer_before_batch_norm():
    ensemble = Ensemble(normalised, (3,), 2, 2)
    x = torch.randn(24, 3, generator=seeded(0))
    Categorical(2).epds(ensemble.forward_with_synthetic(x[:16], 3 * x[16:])[1]).sum().backward()
    weight = ensemble.bodies.members[0][0].weight
    along = (weight.grad * weight).sum() / (weight.grad.norm() * weight.norm())
    assert abs(along) < 1e-3


def test_a_negative_counts_by_the_likelihood_that_it_has_lost():
    real = torch.tensor([[[0.8, 0.2], [0.5, 0.5], [0.1, 0.9]]]).log()
    broken = torch.tensor([[[0.2, 0.8], [0.4, 0.6]]]).log()
    weights = brokenness(Categorical(2), real, broken, torch.tensor([0, 1, 1]))
    assert weights.tolist() == pytest.approx([0.75, 0])
    assert brokenness(Categorical(2), real, broken, torch.ones(3).long()).tolist() == [1, 1]


def test_turned_pictures_are_the_six_that_are_not_upright():
    x = torch.arange(16.0).view(1, 1, 4, 4).expand(200, -1, -1, -1)
    turned = nn.functional.grid_sample(x, _turning(x, seeded(0)), align_corners=False).round()
    expected = {
        tuple(start.rot90(k).flatten().tolist())
        for start in (x[0, 0], x[0, 0].flip(1))
        for k in (1, 2, 3)
    }
    assert {tuple(own.flatten().tolist()) for own in turned} == expected


@pytest.mark.parametrize("shape", [(1,), (7,), (5, 1), (9, 3), (2, 3, 4, 5), (10, 12, 3)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.uint8])
def test_any_tensor_is_broken_into_one_like_it(shape, dtype):
    x = (10 + 90 * torch.rand(64, *shape, generator=seeded(0))).to(dtype)
    broken = TensorSpace.around(x).corrupt(x, seeded(1))
    assert (broken.shape, broken.dtype) == (x.shape, dtype)
    assert 9 <= broken.min() <= broken.max() <= 100
    assert (broken != x).flatten(1).any(1).float().mean() > (0.2 if shape == (1,) else 0.85)
    if dtype == torch.int64:
        assert torch.isin(broken, x).all()


def test_members_cannot_part_by_shifting_or_inflating_their_features():
    features = torch.randn(3, 20, 5, generator=seeded(0))
    changed = features * torch.tensor([1.0, 7.0, 0.1]).view(3, 1, 1) + features[:, :1]
    expected = standardised(features, Reduction())
    assert torch.allclose(standardised(changed, Reduction()), expected, atol=1e-5)
    assert expected.square().mean((1, 2)).tolist() == pytest.approx([1, 1, 1])


@pytest.mark.parametrize("energy", [{"energy": "evs"}, {"divergence": "hellinger"}])
def test_ams_and_sample_use_the_energy_that_was_trained(energy, monkeypatch):
    x = torch.randn(80, 3, generator=seeded(0)).numpy()
    method = demur.EBDEOriginal(langevin_steps=1, temperature=2.0, buffer_size=50, **energy)
    model = demur.EnsembleClassifier(method, max_steps=10, calibration_fraction=0.3)
    model.fit(x, x[:, 0] > 0)
    predictor = model.model_.predictor
    encoded = model.model_.encode(x)[torch.arange(80)].double().requires_grad_()
    outputs = predictor.ensemble(encoded)
    likelihood = predictor.likelihood
    values = (
        likelihood.evs(outputs) if "energy" in energy else likelihood.epds(outputs, "hellinger")
    )
    (gradient,) = torch.autograd.grad(values.sum() / 2, encoded)
    assert model.ood_score(x, "ams") == pytest.approx(gradient.norm(dim=1).numpy(), rel=1e-6)

    used = set()
    monkeypatch.setattr(
        Energy, "gradient", lambda own, x: used.add((own.kind, own.divergence)) or x
    )
    model.sample(1)
    assert used == {(method.energy, method.divergence)}
