"""Each loss's gradient against its update rule, written out with explicit loops."""

import math

import numpy as np
import pytest
import torch

import demur
from demur import nn
from demur.method.repulsion import repulsion
from demur.randomness import normal, seeded

N_ROWS, BATCH, N_INPUTS = 40, 6, 3


def stated_push(u, rule):
    """ρ_i = (2/b_i) Σ_j k_ij (u_i − u_j) / Σ_j k_ij."""
    u, n = u.detach().numpy(), len(u)
    distances = np.array([[np.sum((a - b) ** 2) for b in u] for a in u])
    pushes = []
    for i in range(n):
        if rule == "median":
            bandwidth = np.median(distances) / math.log(n + 1) + 1e-12
        else:
            bandwidth = np.median(distances[i]) ** 2 / math.log(n) + 1e-12
        kernel = np.exp(-distances[i] / bandwidth)
        pushes.append(
            2 / bandwidth * sum(kernel[j] * (u[i] - u[j]) for j in range(n)) / kernel.sum()
        )
    return torch.tensor(np.array(pushes))


def problem(method, n_members, regression=False):
    likelihood = nn.Gaussian() if regression else nn.Categorical(4)
    ensemble = nn.Ensemble(
        demur.MLP((7, 5), "silu"),
        (N_INPUTS,),
        likelihood.n_outputs,
        n_members,
        shared_head=method.shared_head,
    ).double()
    x = 2 * normal(seeded(1), BATCH, N_INPUTS).double()
    y = x[:, 0].sin() if regression else torch.arange(BATCH) % 4
    setup = nn.Setup(ensemble, likelihood, nn.TableSpace.around(x), N_ROWS, seeded(2))
    weights = list(ensemble.parameters())
    ours = torch.autograd.grad(method.bind(setup)(nn.Batch(x, y)), weights)
    return setup, x, y, weights, ours


def assert_same(ours, stated):
    for mine, theirs in zip(ours, stated, strict=True):
        torch.testing.assert_close(mine, theirs, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize(
    ("rule", "u", "push"),
    [
        ("median", [0, 2], [-0.219722, 0.219722]),
        ("median", [0, 1, 3], [-0.554541, 0.535516, 0.021608]),
        ("squared-median", [0, 2], [-0.231049, 0.231049]),
        ("squared-median", [0, 1, 3], [-0.549536, 0.503951, 0.187380]),
    ],
)
def test_repulsion_gives_the_reference_vectors(rule, u, push):
    particles = torch.tensor(u, dtype=torch.float64)[:, None].requires_grad_()
    repulsion(particles, rule).backward()
    np.testing.assert_allclose(-particles.grad[:, 0], push, atol=1e-6)


def test_repelled_particles_recover_a_gaussians_spread():
    particles = (0.1 * normal(seeded(0), 60, 1).double()).requires_grad_()
    optimiser = torch.optim.Adam([particles], 0.03)
    for _ in range(800):
        optimiser.zero_grad()
        (((particles - 1) / 2).square().sum() / 2 + repulsion(particles, "median")).backward()
        optimiser.step()
    assert particles.mean().item() == pytest.approx(1, abs=0.05)
    # The kernel adds its own width to the density, so the particles sit a little closer.
    assert particles.std().item() == pytest.approx(2, rel=0.15)


@pytest.mark.parametrize("n_members", [2, 3, 10])
@pytest.mark.parametrize("weight", [None, 0.7])
def test_weight_update(n_members, weight):
    method = demur.WeightWGD(repulsion=weight, prior_precision=0.3)
    setup, x, y, weights, ours = problem(method, n_members)
    likelihood = torch.autograd.grad(setup.summed_nll(setup.ensemble(x), y), weights)
    pushes = stated_push(torch.cat([w.flatten(1) for w in weights], 1), "median")
    pushes = pushes.split([w[0].numel() for w in weights], 1)
    stated = [
        gradient + 0.3 * w - (weight or 1 / N_ROWS) * push.view_as(w)
        for gradient, w, push in zip(likelihood, weights, pushes, strict=True)
    ]
    assert_same(ours, stated)


@pytest.mark.parametrize("n_members", [2, 5])
@pytest.mark.parametrize("noise", [0.0, 0.5])
@pytest.mark.parametrize("space", ["logit", "softmax", "mean"])
def test_function_update(n_members, noise, space):
    method = demur.FunctionWGD(space=space, noise=noise, repulsion=0.7)
    setup, x, y, weights, ours = problem(method, n_members, regression=space == "mean")
    likelihood = torch.autograd.grad(setup.summed_nll(setup.ensemble(x), y), weights)
    outputs = setup.ensemble(x + noise * normal(seeded(2), *x.shape).double())
    u = {"logit": outputs, "softmax": outputs.softmax(-1), "mean": outputs[..., 0]}[space].flatten(
        1
    )
    pulled_back = torch.autograd.grad(u, weights, stated_push(u, "median"))
    assert_same(ours, [a - 0.7 * b for a, b in zip(likelihood, pulled_back, strict=True)])


@pytest.mark.parametrize("n_members", [2, 10])
@pytest.mark.parametrize("prior", ["half-cauchy", "half-normal", "uniform"])
@pytest.mark.parametrize("bandwidth", ["median", "squared-median"])
@pytest.mark.parametrize("subspace", ["largest", "smallest"])
def test_feature_and_head_updates(n_members, prior, bandwidth, subspace):
    method = demur.FeatureWGD(prior, 0.2, 5, subspace, bandwidth, relative=False)
    setup, x, y, weights, ours = problem(method, n_members)
    head = setup.ensemble.head
    h = setup.ensemble.features(x)
    features = h.detach()
    errors = (features @ head.weight[0] + head.bias).softmax(-1).detach() - torch.eye(4)[y]
    gradients = (errors @ head.weight[0].detach().T).flatten(1)
    directions = torch.linalg.svd(gradients, full_matrices=False).Vh
    basis = (directions[:5] if subspace == "largest" else directions[-5:]).T
    push = stated_push(features.flatten(1) @ basis, bandwidth) @ basis.T
    by_prior = {
        "half-cauchy": 0.4 * features / (1 + 0.2 * features**2),
        "half-normal": 0.2 * features,
        "uniform": 0 * features,
    }[prior]
    encoders = torch.autograd.grad(
        h, weights[:-2], ((gradients - push).view_as(h) + by_prior) / BATCH
    )
    by_weight = (features.mT @ errors).mean(0, keepdim=True) / BATCH
    assert_same(ours, [*encoders, by_weight, errors.mean((0, 1), keepdim=True)])


@pytest.mark.parametrize("n_members", [2, 5])
@pytest.mark.parametrize("relative", [False, True])
def test_a_weighted_repulsion_in_the_centred_subspace(n_members, relative):
    method = demur.FeatureWGD(repulsion=0.3, relative=relative)
    setup, x, y, weights, ours = problem(method, n_members)
    head, h = setup.ensemble.head, setup.ensemble.features(x)
    errors = head(h).softmax(-1).detach() - torch.eye(4)[y]
    gradients = (errors @ head.weight[0].detach().T).flatten(1)
    basis = torch.linalg.qr((gradients[1:] - gradients[0]).T).Q
    u = (h - h.mean(1, keepdim=True)).flatten(1) if relative else h.flatten(1)
    u = u / u.std(1, correction=0, keepdim=True) if relative else u
    push = stated_push(u @ basis, "median") @ basis.T
    if relative:
        push = torch.autograd.grad(u, h, push.detach(), retain_graph=True)[0].flatten(1)
        push *= gradients.norm() / push.norm()
    stated = torch.autograd.grad(h, weights[:-2], (gradients - 0.3 * push).view_as(h) / BATCH)
    assert_same(ours[:-2], stated)


def test_identical_members_feel_no_force():
    ensemble = nn.Ensemble(demur.MLP((5,)), (N_INPUTS,), 4, 2, shared_head=True)
    for weights in ensemble.bodies.parameters():
        weights.data[1] = weights.data[0]
    x, y = normal(seeded(1), BATCH, N_INPUTS), torch.arange(BATCH) % 4
    setup = nn.Setup(ensemble, nn.Categorical(4), nn.TableSpace.around(x), N_ROWS, seeded(2))
    demur.FeatureWGD().bind(setup).terms(nn.Batch(x, y))["repulsion"].backward()
    assert all(not weights.grad.any() for weights in ensemble.bodies.parameters())


def test_a_precision_alone_still_asks_for_the_half_cauchy_prior():
    alone, named = (demur.FeatureWGD(prior, 0.2) for prior in ("auto", "half-cauchy"))
    assert_same(problem(alone, 3)[-1], problem(named, 3)[-1])


def test_a_space_that_does_not_fit_the_task_is_refused():
    with pytest.raises(demur.InputError, match="For regression, space"):
        problem(demur.FunctionWGD(space="softmax"), 2, regression=True)
