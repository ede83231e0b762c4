import numpy as np
import pytest
import torch
from torch import nn as layers

import demur
from demur import nn
from demur.randomness import normal, seeded
from tests.samples import batch_norm_network

X = normal(seeded(0), 10, 4)


def test_a_batched_mlp_equals_its_members_run_alone():
    ensemble = nn.Ensemble(demur.MLP((6, 5)), (4,), 2, 3)
    own_inputs = torch.stack([X, 2 * X, -X])
    for member in range(3):
        hidden = own_inputs[member]
        for layer in ensemble.bodies.layers:
            hidden = torch.relu(hidden @ layer.weight[member] + layer.bias[member])
        expected = hidden @ ensemble.head.weight[member] + ensemble.head.bias[member]
        torch.testing.assert_close(ensemble(own_inputs, per_member=True)[member], expected)
        torch.testing.assert_close(ensemble(own_inputs[member])[member], expected)


def test_bins_skip_two_valued_columns_and_keep_the_raw_value():
    x = torch.stack([torch.arange(101.0), torch.arange(101.0) % 2], 1)
    network = demur.MLP(bins=4).adapted(x)
    # Each is the mean of a run of values: 0 to 5, 21 to 25, and so on.
    assert network.edges == ((2.5, 23, 48, 73, 98), ())
    ensemble = nn.Ensemble(network, (2,), 2, 2)
    assert not torch.allclose(*ensemble(torch.tensor([[200.0, 0], [300, 0]])).unbind(1))


@pytest.mark.parametrize("as_classes", [False, True])
def test_contrasts_are_the_faint_directions_that_predict_the_target(as_classes):
    load, wear, jitter, other, noise = torch.randn(5, 500, generator=seeded(0))
    x = 3 + torch.stack(
        [load, load + 0.01 * wear, other, other + 0.01 * jitter, 1.0 * (noise > 0)], 1
    )
    y = wear + load + 0.1 * noise
    y = torch.bucketize(y, torch.tensor([-1.0, 1.0])) if as_classes else y
    # Unequal faint variances keep the two pairs' directions apart.
    x[:, 3] += 0.05 * jitter
    ((constant, *weights),) = demur.MLP(contrasts=True).adapted(x, y).axes
    contrast = constant + x[:, :4] @ torch.tensor(weights)
    assert abs(torch.corrcoef(torch.stack([contrast, wear]))[0, 1]) > 0.98
    assert [contrast.mean(), contrast.std()] == pytest.approx([0, 1], abs=0.02)
    assert demur.MLP(contrasts=True).adapted(x, y.flip(0)).axes == ()


def test_the_default_finds_a_target_hidden_between_near_copies():
    load, wear = torch.randn(2, 400, generator=seeded(0)).numpy()
    X = np.stack([load, load + 0.005 * wear], 1)
    model = demur.EnsembleRegressor(max_steps=100, random_state=0).fit(X[:300], wear[:300])
    assert model.score(X[300:], wear[300:]) > 0.95


def test_a_factory_that_returns_one_module_still_gives_distinct_members():
    module = layers.Sequential(layers.Linear(4, 5), layers.Linear(5, 5))
    module[0].requires_grad_(False)
    before = module[1].weight.clone()
    with pytest.warns(demur.DemurWarning, match="same weights"):
        first, second = nn.Ensemble(lambda shape: module, (4,), 2, 2).bodies.members
    assert not torch.equal(first[1].weight, second[1].weight)
    assert torch.equal(first[0].weight, second[0].weight)
    assert first[1].weight is not module[1].weight
    assert torch.equal(module[1].weight, before)


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (lambda shape: "a network", "must return a torch.nn.Module"),
        (lambda shape: layers.Linear(9, 2), "fails on float32 inputs of shape"),
        (lambda shape: layers.Unflatten(1, (2, 2)), r"must return features \[B, H\]"),
    ],
)
def test_a_bad_factory_is_refused(factory, message):
    with pytest.raises(demur.InputError, match=message):
        nn.Ensemble(factory, (4,), 2, 2)


@pytest.mark.parametrize("method", [demur.EBDE(), demur.FunctionWGD(noise=3.0)])
def test_made_up_inputs_leave_running_statistics_and_modes_alone(method):
    ours, plain = (nn.Ensemble(batch_norm_network, (4,), 2, 2) for _ in range(2))
    for ensemble in (ours, plain):
        ensemble.bodies.members[0][3].eval()
    setup = nn.Setup(ours, nn.Gaussian(), nn.TableSpace.around(X), 10, seeded(0))
    method.bind(setup)(nn.Batch(X, X[:, 0])).backward()
    plain(X)
    torch.testing.assert_close(list(ours.buffers()), list(plain.buffers()))
    assert [m.training for m in ours.modules()] == [m.training for m in plain.modules()]
