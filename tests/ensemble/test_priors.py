import numpy as np
import pandas as pd
import pytest
import torch
from torch.distributions import Normal, kl_divergence

import demur
from demur.likelihood.spherical import Spherical
from demur.trust.metrics import auroc


def test_the_divergences_are_those_of_gaussians_with_as_much_variance_as_dimensions():
    outputs = torch.randn(3, 4, 7, dtype=torch.float64, requires_grad=True)
    likelihood = Spherical(7)
    members = Normal(outputs[:, None], 7**0.5), Normal(outputs[None], 7**0.5)
    pairwise = kl_divergence(*members).sum((0, 1, 3)) / 6
    torch.testing.assert_close(likelihood.epds(outputs), pairwise)
    torch.testing.assert_close(likelihood.epds(outputs, "bhattacharyya"), pairwise / 4)
    [gradient] = torch.autograd.grad(pairwise.sum(), outputs)
    torch.testing.assert_close(likelihood.epds_gradient(outputs), gradient)


def ring(n_rows, radius, seed):
    rng = np.random.default_rng(seed)
    angle = rng.uniform(0, 2 * np.pi, n_rows)
    return np.c_[np.cos(angle), np.sin(angle)] * rng.normal(radius, 0.03, (n_rows, 1))


def test_without_a_target_the_energy_alone_finds_the_hole_in_a_ring():
    detector = demur.NoveltyDetector(random_state=0).fit(ring(1000, 1, 0))
    on, within = (detector.ood_score(ring(300, radius, 1), "energy") for radius in (1, 0.4))
    assert auroc(torch.tensor(on), torch.tensor(within)) > 0.95
    np.testing.assert_array_equal(on, detector.ood_score(ring(300, 1, 1), "epds"))
    assert np.abs(np.hypot(*detector.sample(50).to_numpy().T) - 1).mean() < 0.15


@pytest.mark.parametrize(("method", "has_priors"), [("ebde", True), ("deep-ensemble", False)])
def test_the_energy_rises_where_the_members_are_sure_of_a_class_beyond_the_data(method, has_priors):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(1300, 3)), columns=list("abc"))
    model = demur.EnsembleClassifier(method, random_state=0)
    model.fit(table[:1000], table.a[:1000] + rng.normal(size=1000) > 0)
    near, far = table[1000:], table[1000:].assign(a=table.a[1000:] / 4 + 4)
    energies = [torch.tensor(model.ood_score(rows, "energy")) for rows in (near, far)]
    if has_priors:
        assert auroc(*energies) > 0.85
    else:
        np.testing.assert_array_equal(energies[0], model.ood_score(near, "epds"))
