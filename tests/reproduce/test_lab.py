from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import mannwhitneyu, norm

from demur import EBDE, MLP, DeepEnsemble, DemurWarning, FeatureWGD, WeightWGD
from demur.method import ebde
from demur.nn import Checkpoints, Recipe, score
from demur.reproduce.data.tables import UCITable
from demur.reproduce.lab import Lab, Run
from tests.sabotage import no_training

RECIPE = Recipe(20, 32, 1e-2, rollback=False)
RUN = Run(UCITable("yacht"), DeepEnsemble(), MLP((8,)), 3, RECIPE, seed=0)


@pytest.fixture
def new_lab(tmp_path, data):
    return lambda folder="out", **options: Lab(tmp_path / folder, data, **options)


def n_runs(lab):
    return len(list(lab.output.glob("runs/run-*")))


def test_a_finished_run_is_not_trained_again(new_lab):
    first = new_lab().measure(RUN)
    with no_training():
        assert new_lab().measure(RUN).metrics == first.metrics


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"n_members": 2},
        {"method": WeightWGD()},
        {"method": FeatureWGD()},
        {"network": MLP((8,), "silu")},
        {"recipe": replace(RECIPE, learning_rate=1e-3)},
    ],
)
def test_other_settings_are_another_run(new_lab, change):
    assert new_lab().measure(RUN).metrics != new_lab().measure(replace(RUN, **change)).metrics
    assert n_runs(new_lab()) == 2


def test_other_data_are_another_run(new_lab, data):
    first = new_lab().train(RUN)
    path = data / "tables/yacht.csv"
    pd.read_csv(path).assign(target=lambda frame: frame.target**2).to_csv(path, index=False)
    assert new_lab().train(RUN).history != first.history
    assert n_runs(new_lab()) == 2


def test_other_defaults_are_another_run(new_lab, monkeypatch):
    first = new_lab().train(replace(RUN, method=EBDE()))
    monkeypatch.setitem(ebde.DEFAULTS["table"], "weight", 0.123)
    assert new_lab().train(replace(RUN, method=EBDE())).history != first.history
    assert n_runs(new_lab()) == 2


def test_other_outliers_are_scored_afresh_without_training(new_lab):
    near, far = ({"made": torch.full((5, 6), value)} for value in (0.0, 30.0))
    new_lab().train(RUN)
    with no_training():
        aurocs = [new_lab().measure(RUN, outliers).metrics["made/epds"] for outliers in (near, far)]
    assert aurocs[0] != aurocs[1]


def test_an_interrupted_run_goes_on_from_its_checkpoint(new_lab, monkeypatch):
    run, write = replace(RUN, method=EBDE()), Checkpoints.write

    def write_and_stop(checkpoints, state):
        write(checkpoints, state)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "is_due", lambda self, step: step == 13)
        patch.setattr(Checkpoints, "write", write_and_stop)
        with pytest.raises(KeyboardInterrupt):
            new_lab().train(run)
    lab = new_lab()
    with no_training(before=13):
        resumed = lab.measure(run)
    assert resumed.metrics == new_lab("uninterrupted").measure(run).metrics
    assert not list(lab.output.rglob("*.unfinished"))


def test_training_further_gives_the_run_trained_in_one_go(new_lab):
    short, middle, long = (
        replace(RUN, method=EBDE(), recipe=replace(RECIPE, max_steps=10 * n, n_checks=n))
        for n in (1, 2, 3)
    )
    lab = new_lab()
    further = [lab.train_further(short).history]
    with no_training(before=10):
        further.append(lab.train_further(long).history)
    # This one finds a checkpoint that is past it.
    further.append(lab.train_further(middle).history)
    assert further == [new_lab("straight").train(run).history for run in (short, long, middle)]


def test_a_damaged_run_is_trained_again(new_lab):
    lab = new_lab()
    nll = lab.train(RUN).validation_nll
    (path,) = lab.output.rglob("run-*")
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.warns(DemurWarning, match="computed again"):
        assert new_lab().train(RUN).validation_nll == nll


def test_a_divergence_is_recorded_and_not_retried(new_lab):
    run, lab = replace(RUN, recipe=replace(RECIPE, learning_rate=1e30)), new_lab()
    assert lab.measure(run) is None
    assert "diverged" in next(iter(lab.used.values()))["failure"]
    with no_training():
        assert new_lab().measure(run) is None


def test_only_a_search_tries_the_grid(new_lab):
    grid = [replace(RUN, recipe=replace(RECIPE, learning_rate=rate)) for rate in (1e30, 1e-2, 1e-6)]
    with no_training():
        assert new_lab().choose(grid[2], grid) == grid[2]
    assert new_lab(search=True).choose(grid[2], grid) == grid[1]


def test_metrics_agree_with_scipy(new_lab):
    lab, outliers = new_lab(), 2 * torch.randn(700, 6, generator=torch.Generator().manual_seed(0))
    metrics = lab.measure(RUN, {"made": outliers}).metrics
    ensemble, problem = lab.train(RUN).ensemble, lab.problem(RUN.source, 0)
    mean, raw = ensemble(problem.test.x).detach().double().numpy().transpose(2, 0, 1)
    y = problem.test.y.numpy()
    density = norm.pdf(y, mean, np.sqrt(np.logaddexp(0, raw) + 1e-6)).mean(0)
    assert metrics["nll"] == pytest.approx(-np.log(density).mean())
    assert metrics["mse"] == pytest.approx(((mean.mean(0) - y) ** 2).mean())
    for kind in ("evs", "epds", "ams"):
        high, low = (
            score(ensemble, problem.likelihood, x, kind) for x in (outliers, problem.test.x)
        )
        expected = 100 * mannwhitneyu(high, low).statistic / (len(high) * len(low))
        assert metrics[f"made/{kind}"] == pytest.approx(expected)
