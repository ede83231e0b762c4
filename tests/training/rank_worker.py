"""What each process of `test_ranks.py` runs."""

import atexit
import os
import sys
from pathlib import Path

import torch

import demur
from demur import nn
from demur.cli import main
from demur.randomness import normal, seeded
from demur.training import Ranks, Trainer
from tests.samples import SMALL, batch_norm_network, mixed_table

METHODS = [
    demur.DeepEnsemble(),
    demur.WeightWGD(repulsion=1.0, prior_precision=0.1),
    demur.FunctionWGD(space="logit", repulsion=1.0),
    demur.FunctionWGD(space="softmax", repulsion=1.0),
    demur.FeatureWGD.published(),
    demur.FeatureWGD(rank=2),
    demur.FeatureWGD(rank=None),
]


def first_gradients(ranks):
    x = normal(seeded(0), 40, 3).double()
    data, gradients = nn.Dataset(x, torch.arange(40) % 3), []
    for method in METHODS:
        ensemble = nn.Ensemble(demur.MLP((8,)), (3,), 3, 4, shared_head=method.shared_head).double()
        recipe, space = nn.Recipe(1, batch_size=16), nn.TableSpace.around(x)
        Trainer(ensemble, nn.Categorical(3), method, recipe, space, data, ranks=ranks).take_step()
        gradients.append([weight.grad for weight in ensemble.parameters()])
    return gradients


def fit_ebde(**checkpointing):
    model = demur.EnsembleRegressor(max_steps=150, batch_size=63, **SMALL)
    return model.fit(*mixed_table(601), **checkpointing)


def stop_at(step, action):
    real = Trainer.take_step
    Trainer.take_step = lambda self: action() if self.step == step else real(self)
    return real


def interrupt():
    raise KeyboardInterrupt


def list_threads(path):
    path.write_text("".join(name.read_text() for name in Path("/proc/self/task").glob("*/comm")))


def work(folder):
    atexit.register(list_threads, folder / "threads-at-exit.txt")  # it runs after demur's own
    ranks = Ranks.join(torch.device("cpu"))
    torch.save(first_gradients(ranks), folder / f"gradients-{ranks.rank}.pt")
    fit_ebde().save(folder / f"straight-{ranks.rank}.demur")

    checkpointing = {"checkpoint": folder / "run", "checkpoint_every": 40, "resume": True}
    real = stop_at(100, interrupt)
    try:
        fit_ebde(**checkpointing)
    except KeyboardInterrupt:
        Trainer.take_step = real
    fit_ebde(**checkpointing).save(folder / f"resumed-{ranks.rank}.demur")

    X, y = mixed_table(101)
    normed = demur.EnsembleRegressor(network=batch_norm_network, max_steps=10, batch_size=3)
    torch.save(torch.tensor(normed.fit(X, y).predict(X)), folder / f"normed-{ranks.rank}.pt")

    command = ["fit", str(folder / "table.csv"), "--target", "y", "--max-steps", "20", "-o"]
    assert main([*command, str(folder / f"command-{ranks.rank}.demur")]) == 0
    if ranks.rank == 1:
        stop_at(5, lambda: os._exit(9))
    return main([*command, str(folder / "never.demur")])


if __name__ == "__main__":
    sys.exit(work(Path(sys.argv[1])))
