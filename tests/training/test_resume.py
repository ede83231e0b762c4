import random
import subprocess
import sys
import time
from pathlib import Path

import pytest

import demur
from demur.training import Trainer
from tests.samples import SMALL, batch_norm_network, mixed_table

X, Y = mixed_table(200)
RUNS = {
    "ebde": {"method": "ebde", **SMALL},
    "noisy": {**SMALL, "method": demur.FunctionWGD(noise=0.5), "network": batch_norm_network},
    "original": {"method": demur.EBDEOriginal(langevin_steps=2, buffer_size=100), **SMALL},
}


def fit(name, steps=60, data=X, **checkpointing):
    return demur.EnsembleRegressor(max_steps=steps, **RUNS[name]).fit(data, Y, **checkpointing)


def saved_bytes(model, path):
    model.save(path)
    return path.read_bytes()


def interrupt(monkeypatch, at, run):
    real = Trainer.take_step

    def take_step(self):
        if self.step == at:
            raise KeyboardInterrupt
        return real(self)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "take_step", take_step)
        with pytest.raises(KeyboardInterrupt):
            run()


@pytest.mark.parametrize("name", RUNS)
def test_an_interrupted_fit_resumes_to_the_same_file(name, tmp_path, monkeypatch):
    folder = {"checkpoint": tmp_path / "run", "checkpoint_every": 7, "resume": True}
    for step in (9, 45):
        interrupt(monkeypatch, step, lambda: fit(name, **folder))
    steps, real = [], Trainer.take_step
    monkeypatch.setattr(Trainer, "take_step", lambda self: steps.append(self.step) or real(self))
    resumed = saved_bytes(fit(name, **folder), tmp_path / "resumed.demur")
    assert steps[0] == 42
    assert resumed == saved_bytes(fit(name), tmp_path / "straight.demur")


@pytest.mark.parametrize("name", ["ebde", "noisy"])
def test_a_killed_process_resumes_to_the_same_file(name, tmp_path):
    folder = tmp_path / "run"
    code = (
        "import sys; from tests.training.test_resume import fit; "
        "fit(sys.argv[1], 150, checkpoint=sys.argv[2], checkpoint_every=1)"
    )
    root = Path(__file__).parents[2]
    with subprocess.Popen([sys.executable, "-c", code, name, folder], cwd=root) as process:
        while process.poll() is None and not (folder / "checkpoint.demur").exists():
            time.sleep(0.01)
        time.sleep(random.Random(name).uniform(0, 0.3))
        process.kill()
    assert (folder / "checkpoint.demur").exists()
    resumed = saved_bytes(fit(name, 150, checkpoint=folder, resume=True), tmp_path / "a.demur")
    assert resumed == saved_bytes(fit(name, 150), tmp_path / "b.demur")


def test_resuming_another_run_is_refused(tmp_path):
    fit("ebde", 10, checkpoint=tmp_path)
    with pytest.raises(demur.InputError, match="already holds a checkpoint"):
        fit("ebde", 10, checkpoint=tmp_path)
    with pytest.raises(demur.InputError, match="different max_steps"):
        fit("ebde", 20, checkpoint=tmp_path, resume=True)
    with pytest.raises(demur.InputError, match="different method"):
        fit("original", 10, checkpoint=tmp_path, resume=True)
    with pytest.raises(demur.InputError, match="different data"):
        fit("ebde", 10, X.assign(pH=X.pH**2), checkpoint=tmp_path, resume=True)


def test_a_fit_without_a_seed_resumes_with_the_checkpoints(tmp_path):
    model = demur.EnsembleRegressor(max_steps=10, **{**SMALL, "random_state": None})
    first = model.fit(X, Y, checkpoint=tmp_path).predict(X)
    assert (model.fit(X, Y, checkpoint=tmp_path, resume=True).predict(X) == first).all()
