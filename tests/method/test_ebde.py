import itertools
import math
from dataclasses import astuple

import pytest
import torch
from torch.distributions import Categorical, kl_divergence

import demur
from demur import nn
from demur.method.ebde import contrast
from demur.randomness import normal, seeded


def bind(method, space=None):
    ensemble = nn.Ensemble(demur.MLP((8,)), (3,), 4, 3).double()
    space = space or nn.TableSpace(-torch.ones(3), torch.ones(3))
    return ensemble, method.bind(nn.Setup(ensemble, nn.Categorical(4), space, 100, seeded(0)))


def batch(n_rows=5):
    x = normal(seeded(1), 4, n_rows, 3).double()
    y = torch.arange(4 * n_rows).view(4, n_rows) % 4
    return nn.Batch(x[0], y[0], x[1:], y[1:])


def naive_energy(ensemble, x):
    pairs = itertools.permutations([Categorical(logits=z) for z in ensemble(x)], 2)
    return torch.stack([kl_divergence(p, q) for p, q in pairs]).mean(0)


@pytest.mark.parametrize("joint", [False, True])
def test_original_follows_algorithm_1(joint):
    method = demur.EBDEOriginal(alpha=0.3, temperature=2.0, joint=joint, buffer_size=5)
    ensemble, objective = bind(method)
    x, y, member_x, member_y = astuple(batch())[:4]
    loss = objective(nn.Batch(x, y, member_x, member_y))
    negatives = objective.state_dict()["buffer"]
    if joint:
        nll = -ensemble(x).softmax(-1).mean(0)[range(5), y].log().mean()
    else:
        losses = [
            torch.nn.functional.cross_entropy(ensemble(member_x[i])[i], member_y[i])
            for i in range(3)
        ]
        nll = sum(losses)
    gap = naive_energy(ensemble, x).mean() - naive_energy(ensemble, negatives).mean()
    weights = list(ensemble.parameters())
    torch.testing.assert_close(
        torch.autograd.grad(loss, weights), torch.autograd.grad(0.3 * nll + gap / 2, weights)
    )


def test_chains_start_from_the_buffer_with_the_replay_probability():
    method = demur.EBDEOriginal(langevin_steps=0, buffer_size=2000, replay=0.9)
    _, objective = bind(method)
    objective.load_state_dict({"buffer": torch.full((2000, 3), 99.0).double()})
    objective(batch(2000))
    ends = objective.state_dict()["buffer"]
    fresh = ends[ends[:, 0] != 99]
    assert len(fresh) / 2000 == pytest.approx(0.1, abs=0.02)
    assert 4.5 < fresh.abs().max() <= 5


@pytest.mark.parametrize("method", [demur.EBDE(), demur.EBDEOriginal(buffer_size=50)])
def test_negatives_keep_categories_one_hot(method):
    space = nn.TableSpace(-torch.ones(1), torch.ones(1), columns=torch.tensor([0, 1, 1]))
    _, objective = bind(method, space)
    data = batch(16)
    data.x[:, 1:] = torch.eye(2)[torch.arange(16) % 2]
    for _ in range(3):
        objective(data)
    marks = objective.state_dict()["buffer"][:, 1:]
    assert set(map(tuple, marks.tolist())) == {(0, 1), (1, 0)}


def test_the_bounded_terms_have_their_stated_values_and_stop_pushing():
    data, negatives = torch.tensor([1.0]), torch.tensor([4.0])
    margin = 0.5 + math.log1p(math.exp(2 - 4))
    logistic = 0.5 * math.log(1 + 1 / 2) + math.log(1 + 2 / 4)
    assert float(contrast(data, negatives, "margin", 2, 0.5)) == pytest.approx(margin)
    assert float(contrast(data, negatives, "logistic", 2, 0.5)) == pytest.approx(logistic, abs=1e-4)
    assert float(contrast(data, negatives, "none", 2, 0.5)) == -3.5
    for bound in ("margin", "logistic"):
        assert 0 <= contrast(0 * data, 1e9 * negatives, bound, 2, 0.5) < 1e-6


@pytest.mark.parametrize("option", [{"energy": "evs"}, {"divergence": "hellinger"}])
def test_other_energies_replace_epds_in_the_loss(option):
    ensemble, objective = bind(demur.EBDEOriginal(buffer_size=5, alpha=1e-9, **option))
    data, likelihood = batch(), nn.Categorical(4)
    loss = objective(data)
    energy = likelihood.evs if "energy" in option else lambda z: likelihood.epds(z, "hellinger")
    gap = energy(ensemble(data.x)) - energy(ensemble(objective.state_dict()["buffer"]))
    assert loss.item() == pytest.approx(gap.mean().item(), abs=1e-7)


def test_ebde_makes_members_disagree_off_the_data_where_a_plain_ensemble_agrees():
    angle = 6.283 * torch.rand(600, generator=seeded(0))
    x, y = 1.5 * torch.stack([angle.cos(), angle.sin()], 1), (angle > 3.14).long()
    inside = 0.4 * x[:200]
    wins = {}
    for method in (demur.EBDE(), demur.DeepEnsemble()):
        ensemble, likelihood = nn.Ensemble(demur.MLP((32, 32)), (2,), 2, 5), nn.Categorical(2)
        recipe = nn.Recipe(300, learning_rate=1e-2)
        space = nn.TableSpace.around(x)
        nn.Trainer(ensemble, likelihood, method, recipe, space, nn.Dataset(x, y)).run()
        ordinary, strange = (nn.score(ensemble, likelihood, rows) for rows in (x, inside))
        wins[method.name] = (strange[:, None] > ordinary).float().mean()
    assert wins["ebde"] > 0.9
    assert wins["ebde"] > wins["deep-ensemble"] + 0.1


@pytest.mark.parametrize(
    ("likelihood", "alpha", "expected"),
    [(nn.Categorical(2), "auto", 0.1), (nn.Categorical(2), None, 1), (nn.Gaussian(), "auto", 1)],
)
def test_only_a_table_of_classes_departs_from_the_thesis_s_alpha(likelihood, alpha, expected):
    def loss(alpha):
        ensemble = nn.Ensemble(demur.MLP((8,)), (3,), 2, 3).double()
        space = nn.TableSpace(-torch.ones(3), torch.ones(3))
        method = demur.EBDEOriginal(alpha, langevin_steps=0, buffer_size=5)
        x, y, member_x, member_y = astuple(batch())[:4]
        objective = method.bind(nn.Setup(ensemble, likelihood, space, 100, seeded(0)))
        return objective(nn.Batch(x, y % 2, member_x, member_y % 2))

    assert loss(alpha) == loss(expected) != loss(0.5)


def test_original_reports_members_that_agree_away_from_the_data():
    ensemble, objective = bind(demur.EBDEOriginal())
    x = 0.1 * normal(seeded(0), 100, 3).double()
    # Without biases the members' logits, and so their disagreement, grow with the input.
    for layer in (*ensemble.bodies.linears, ensemble.head):
        layer.bias.data.zero_()
    assert objective.shortfall(x) is None
    for weights in ensemble.parameters():
        weights.data[1:] = weights.data[0]
    assert "have not learnt to disagree" in objective.shortfall(x)
