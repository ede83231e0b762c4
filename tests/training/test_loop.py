import copy

import pytest
import torch

import demur
from demur import nn
from demur.randomness import normal, seeded
from demur.training.batches import BatchOrder
from demur.training.optimisers import learning_rate

X = normal(seeded(0), 200, 3)
Y = X[:, 0] * X[:, 1]


def trainer(recipe, method=None, validation=None):
    ensemble = nn.Ensemble(demur.MLP((16, 16)), (3,), 2, 2)
    method, data = method or demur.DeepEnsemble(), nn.Dataset(X, Y)
    space = nn.TableSpace.around(X)
    return nn.Trainer(ensemble, nn.Gaussian(), method, recipe, space, data, validation)


def test_an_epoch_has_full_batches_of_distinct_rows_for_each_stream():
    order = BatchOrder(n_rows=10, batch_size=3, n_streams=2, seed=0)
    first, second = (torch.cat([order.at(step + i) for i in range(3)], 1) for step in (0, 3))
    assert [len(set(stream.tolist())) for stream in first] == [9, 9]
    assert not torch.equal(first[0], first[1])
    assert not torch.equal(first, second)
    assert torch.equal(BatchOrder(10, 3, 2, 0).at(4), second[:, 3:6])


def test_schedules():
    stepped = nn.Recipe(300, learning_rate=0.1, drops=(0.5, 0.75))
    smooth = nn.Recipe(100, learning_rate=1, schedule="cosine", warmup=0.1)
    rates = [learning_rate(stepped, step) for step in (149, 150, 225)]
    assert rates == pytest.approx([0.1, 0.01, 0.001])
    assert [learning_rate(smooth, step) for step in (0, 50)] == pytest.approx([0.1, 0.5])


def test_the_weights_kept_are_those_with_the_best_validation_nll():
    # Validation targets that contradict training make later weights worse.
    run = trainer(nn.Recipe(200, learning_rate=1e-2), validation=nn.Dataset(X, -Y))
    history = run.run()
    nll = nn.Gaussian().mixture_nll(run.ensemble(X), -Y).mean().item()
    assert nll == pytest.approx(min(history.validation_nll), rel=1e-4)
    assert history.kept_step < 100


def test_later_weights_win_a_tie_in_error_but_ties_do_not_add_up():
    run = trainer(nn.Recipe(280, n_checks=4, keep="error"), validation=nn.Dataset(X, Y))
    losses = iter([0.5, 0.5015, 0.503, 0.6])
    run._validate = lambda: (0.0, next(losses))
    assert run.run().kept_step == 140


def test_barely_trained_weights_are_not_kept_for_a_lucky_error():
    run = trainer(nn.Recipe(160, n_checks=4, keep="error"), validation=nn.Dataset(X, Y))
    losses = iter([0.1, 0.6, 0.5, 0.7])
    run._validate = lambda: (0.0, next(losses))
    assert run.run().kept_step == 120


def test_sparsity_drops_the_input_that_tells_nothing():
    def sizes(sparsity):
        run = trainer(nn.Recipe(300, 32, learning_rate=1e-2, sparsity=sparsity))
        run.run()
        return run.ensemble.bodies.linears[0].weight.square().mean((0, 2)).sqrt()

    plain, sparse = sizes(0), sizes(0.5)
    assert sparse[2] < plain[2] / 5
    assert (sparse[:2] > plain[:2] / 2).all()


def test_rollback_restores_weights_optimiser_and_buffer_together():
    run = trainer(nn.Recipe(30, n_checks=3), demur.EBDE())
    real, seen = run.take_step, {}

    def sabotaged():
        parts = run.ensemble.state_dict(), run.objective.state_dict()
        state = copy.deepcopy([*parts, run.optimiser.state_dict()["state"]])
        seen.setdefault(run.step, []).append(state)
        if run.step == 15 and not run.history.rollbacks:
            run.ensemble.head.weight.data.fill_(float("nan"))
        return real()

    run.take_step = sabotaged
    assert run.run().rollbacks == [15]
    torch.testing.assert_close(*seen[10], rtol=0, atol=0)
    assert run.optimiser.param_groups[0]["lr"] == pytest.approx(3e-4)


def test_a_hopeless_run_stops_with_advice():
    with pytest.raises(demur.DivergenceError, match="lower learning rate"):
        trainer(nn.Recipe(50, learning_rate=1e30)).run()


def test_the_gradient_of_each_term_is_logged_at_each_check():
    # At this rate the weights stay as they are, and the prior's gradient is ω times them.
    run = trainer(nn.Recipe(20, 200, 1e-12, n_checks=2), demur.WeightWGD(0, prior_precision=0.3))
    weights = list(run.ensemble.parameters())
    nll = nn.Gaussian().nll(run.ensemble(X), Y).mean(1).sum()
    of_nll = torch.cat([gradient.flatten() for gradient in torch.autograd.grad(nll, weights)])
    expected = {
        "likelihood": of_nll.norm().item(),
        "prior": 0.3 * run.ensemble.member_weights().norm().item(),
        "repulsion": 0,
    }
    logged = run.run().gradient_norms
    assert logged == {name: pytest.approx([norm] * 2, rel=1e-4) for name, norm in expected.items()}
