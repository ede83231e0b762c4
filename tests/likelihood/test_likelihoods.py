import itertools

import numpy as np
import pytest
import torch
from scipy import integrate, stats
from torch import distributions

from demur.likelihood import Categorical, Gaussian, Likelihood

both = pytest.mark.parametrize("likelihood", [Categorical(4), Gaussian()], ids=lambda x: x.name)


def outputs_for(likelihood, n_members=3, n_rows=6):
    generator = torch.Generator().manual_seed(n_members)
    return torch.randn(n_members, n_rows, likelihood.n_outputs, generator=generator).double()


def members(likelihood, outputs):
    if isinstance(likelihood, Categorical):
        return [distributions.Categorical(logits=member) for member in outputs]
    return [distributions.Normal(m[:, 0], (m[:, 1].exp().log1p() + 1e-6).sqrt()) for m in outputs]


def gaussian_outputs(means, variances):
    raw = torch.tensor(variances, dtype=torch.float64).sub(1e-6).expm1().log()
    return torch.stack([torch.tensor(means, dtype=torch.float64), raw], -1)[:, None]


@both
@pytest.mark.parametrize("n_members", [2, 3, 10])
def test_epds_and_its_gradient_equal_the_sum_over_pairs(likelihood, n_members):
    outputs = outputs_for(likelihood, n_members).requires_grad_()
    pairs = itertools.permutations(members(likelihood, outputs), 2)
    naive = torch.stack([distributions.kl_divergence(p, q) for p, q in pairs]).mean(0)
    (gradient,) = torch.autograd.grad(naive.sum(), outputs)
    torch.testing.assert_close(likelihood.epds(outputs), naive, rtol=1e-12, atol=1e-12)
    torch.testing.assert_close(likelihood.epds_gradient(outputs), gradient, rtol=1e-12, atol=1e-12)


@both
def test_nll_of_members_and_of_the_mixture(likelihood):
    outputs, y = outputs_for(likelihood), torch.tensor([0, 1, 2, 3, 0, 1])
    log_probs = torch.stack([member.log_prob(y) for member in members(likelihood, outputs)])
    torch.testing.assert_close(likelihood.nll(outputs, y), -log_probs)
    torch.testing.assert_close(likelihood.mixture_nll(outputs, y), -log_probs.exp().mean(0).log())


def test_the_variance_floor_is_the_least_variance():
    outputs, y = torch.tensor([[[0.0, -50.0]]]), torch.tensor([0.3])
    assert Gaussian(0.01).nll(outputs, y).item() == pytest.approx(-stats.norm.logpdf(0.3, 0, 0.1))


def test_gaussian_epds_survives_float32_when_members_nearly_agree():
    outputs = gaussian_outputs([1.0, 1.0001, 0.9999], [0.5, 0.5001, 0.4999]).float()
    exact = Gaussian().epds(outputs.double())
    assert float(Gaussian().epds(outputs)) == pytest.approx(float(exact), rel=0.01)


def test_categorical_scores_equal_scipy():
    likelihood = Categorical(4)
    outputs = outputs_for(likelihood)
    probs = outputs.softmax(-1).numpy()
    total, own = stats.entropy(probs.mean(0), axis=-1), stats.entropy(probs, axis=-1).mean(0)
    evs = sum(stats.entropy(member, probs.mean(0), axis=-1) for member in probs)
    overlaps = np.array([np.sqrt(p * q).sum(-1) for p, q in itertools.permutations(probs, 2)])
    np.testing.assert_allclose(likelihood.evs(outputs), evs)
    np.testing.assert_allclose(likelihood.entropy(outputs), total)
    np.testing.assert_allclose(likelihood.uncertainty(outputs), [own, total - own])
    cooled = probs.mean(0) ** 2
    cooled /= cooled.sum(1, keepdims=True)
    np.testing.assert_allclose(likelihood.summary(outputs, temperature=0.5)[0], cooled)
    np.testing.assert_allclose(len(outputs) * likelihood.summary(outputs)[2], evs)
    np.testing.assert_allclose(likelihood.epds(outputs, "hellinger"), 1 - overlaps.mean(0))
    np.testing.assert_allclose(likelihood.epds(outputs, "bhattacharyya"), -np.log(overlaps).mean(0))


def test_gaussian_scores_equal_numerical_integration():
    means, variances = [0.0, 1.5], [1.0, 0.4]
    outputs = gaussian_outputs(means, variances)
    p, q = (stats.norm(m, v**0.5).pdf for m, v in zip(means, variances, strict=True))

    def mixture(y):
        return (p(y) + q(y)) / 2

    def area(function):
        return integrate.quad(function, -9, 9)[0]

    evs = area(lambda y: sum(f(y) * np.log(f(y) / mixture(y)) for f in (p, q)))
    variance = area(lambda y: (y - 0.75) ** 2 * mixture(y))
    entropy = stats.norm(scale=variance**0.5).entropy()
    overlap = area(lambda y: np.sqrt(p(y) * q(y)))
    assert float(Gaussian().evs(outputs)) == pytest.approx(evs, rel=1e-4)
    assert float(Gaussian().entropy(outputs)) == pytest.approx(entropy, rel=1e-4)
    assert float(Gaussian().epds(outputs, "hellinger")) == pytest.approx(1 - overlap)


def test_total_variance_counts_the_spread_of_the_means():
    aleatoric, epistemic = Gaussian().uncertainty(gaussian_outputs([0.0, 2.0], [9.0, 9.0]))
    assert (float(aleatoric), float(epistemic)) == pytest.approx((9, 1))


def test_temperature_undoes_a_known_overconfidence():
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(1, 20_000, 4, generator=generator).double()
    labels = torch.multinomial(logits[0].softmax(-1), 1, generator=generator)[:, 0]
    assert Categorical(4).fit_temperature(3 * logits, labels) == pytest.approx(3, rel=0.05)
    y = 2 * torch.randn(20_000, generator=generator).double()
    unit = gaussian_outputs([0.0], [1.0]).expand(1, len(y), 2)
    assert Gaussian().fit_temperature(unit, y) == pytest.approx(4, rel=0.05)


def test_the_temperature_for_classes_is_the_one_that_the_general_search_finds(monkeypatch):
    generator = torch.Generator().manual_seed(0)
    outputs = 3 * torch.randn(3, 50, 7, generator=generator, dtype=torch.float64)
    likelihood, y = Categorical(7), torch.arange(50) % 7
    found = likelihood.fit_temperature(outputs, y)
    monkeypatch.setattr(Categorical, "_nll_by_temperature", Likelihood._nll_by_temperature)
    assert found == pytest.approx(likelihood.fit_temperature(outputs, y), rel=1e-9)
