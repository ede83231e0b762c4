import math

import pytest
import torch

import demur
from demur import nn
from demur.randomness import normal, seeded
from demur.training.validation import Folds

X = normal(seeded(0), 240, 3)
Y = X[:, 0] * X[:, 1]
NETWORK = demur.MLP((16, 16), bins=4, gains=True).adapted(X, Y)
METHODS = [
    demur.EBDE(),
    demur.DeepEnsemble(),
    demur.WeightWGD(),
    demur.FunctionWGD(noise=0.3),
    demur.FeatureWGD(repulsion=0),
]


def trainer(method, y=Y, n_members=4, network=NETWORK, validation=None, **recipe):
    ensemble = nn.Ensemble(network, (3,), 2, n_members, shared_head=method.shared_head)
    recipe = nn.Recipe(**{"max_steps": 40, "batch_size": 240, "folds": 4} | recipe)
    data = nn.TableSpace.around(X), nn.Dataset(X, y), validation
    return nn.Trainer(ensemble, nn.Gaussian(), method, recipe, *data)


@pytest.mark.parametrize("method", METHODS, ids=lambda method: method.name)
def test_a_member_gets_no_gradient_from_the_targets_of_its_own_fold(method):
    def gradients(y):
        run = trainer(method, y, masking=0.2)
        run.take_step()
        return run.ensemble.bodies.layers[0].weight.grad

    same = gradients(Y) == gradients(torch.where(torch.arange(240) % 4 == 1, Y + 5, Y))
    assert same.flatten(1).all(1).tolist() == [False, False, True, True]


def test_the_energy_does_not_draw_a_member_to_the_others_on_its_own_fold():
    run, x = trainer(demur.EBDE(negatives=0.01)), X[:8]
    batch, outputs = nn.Batch(x, Y[:8]), []
    batch.learners = Folds.of(run.data, None, 4, 4).learners(torch.arange(8))
    run.ensemble.head.register_forward_hook(lambda *call: outputs.append(call[2]))
    loss = run.objective(batch)
    [gradient] = torch.autograd.grad(loss, outputs[-1])
    assert torch.equal(gradient[:, :8].any(2), batch.learners)


@pytest.mark.parametrize(("n_members", "n_folds"), [(8, 8), (5, 8), (12, 3)])
def test_each_validation_row_is_judged_by_just_the_members_that_never_learn_it(n_members, n_folds):
    folds = Folds.of(nn.Dataset(X, torch.arange(240)), None, n_folds, n_members)
    rows = folds.rows.y
    judges = folds.unseen(torch.arange(n_members)[:, None].expand(-1, len(rows)))
    expected = (~folds.learners(rows)).T.nonzero()[:, 1].view(-1, 2).T
    assert torch.equal(judges, expected)
    assert len(rows) == 240 * min(n_members // 2, n_folds) // n_folds


def test_weights_decide_how_often_a_row_validates():
    weights = (torch.arange(240) >= 120) * 2.0 + 1
    rows = Folds.of(nn.Dataset(X, torch.arange(240)), weights, 4, 4).rows.y
    assert (rows >= 120).float().mean() == pytest.approx(0.75, abs=0.01)


def test_the_temperature_from_pairs_is_nearer_the_whole_ensembles_than_a_pairs_own():
    generator, likelihood = seeded(0), nn.Categorical(5)
    logits = 2 * normal(generator, 20_000, 5).double()
    y = torch.multinomial(logits.softmax(1), 1, generator=generator)[:, 0]
    outputs = 1.5 * logits + 1.5 * normal(generator, 8, 20_000, 5)
    folds = Folds(nn.Dataset(logits, y), torch.zeros_like(y), 8, 8)
    whole, pair = (likelihood.fit_temperature(outputs[:count], y) for count in (8, 2))
    found = folds.temperature(likelihood, folds.unseen(outputs))
    assert abs(math.log(found / whole)) < 0.5 * math.log(pair / whole)


def test_the_energy_term_comes_at_every_third_step_if_asked():
    """A step without the term has the gradient of a run in which the term weighs nothing."""

    def gradient(step, weight):
        run = trainer(demur.EBDE(weight=weight), max_steps=10, contrast_every=3)
        run.step = step
        run.take_step()
        return run.ensemble.bodies.layers[0].weight.grad

    differing = [s for s in range(10) if not torch.equal(gradient(s, 1.0), gradient(s, 0.0))]
    assert differing == [0, 3, 6, 9]


def test_a_run_stops_once_validation_has_turned_and_stays_stopped_when_resumed(tmp_path):
    noise = normal(seeded(1), 240)
    settings = {"max_steps": 600, "learning_rate": 1e-2, "masking": 0.1}
    full, short, again = (
        trainer(demur.EBDE(), noise, patience=patience, **settings) for patience in (1, 0.2, 0.2)
    )
    expected = full.run()
    for run, resume in ((short, False), (again, True)):
        store = nn.Checkpoints(tmp_path, 1000, resume)
        assert run.run(store).kept_step == expected.kept_step
        assert run.step == expected.kept_step + 120
        assert torch.equal(run.ensemble(X), full.ensemble(X))


@pytest.mark.parametrize(
    ("method", "settings", "words"),
    [
        (demur.EBDEOriginal(), {}, "without folds or masking"),
        (demur.EBDE(), {"masking": 0.1, "network": demur.MLP()}, "an MLP with gains"),
        (demur.EBDE(), {"validation": nn.Dataset(X, Y)}, "no validation rows"),
        (demur.DeepEnsemble(), {"n_members": 1}, "at least 2 members"),
    ],
)
def test_what_cannot_work_is_refused(method, settings, words):
    with pytest.raises(demur.InputError, match=words):
        trainer(method, **settings)
