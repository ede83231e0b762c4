import random
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import demur
from demur.tensorfile import read_tree, write_tree
from demur.training import Checkpoints, Trainer
from tests.sabotage import interrupted_at, no_training
from tests.samples import SMALL, batch_norm_network, mixed_table

X, Y = mixed_table(200)
RUNS = {
    "ebde": {"method": "ebde", **SMALL},
    "noisy": {**SMALL, "method": demur.FunctionWGD(noise=0.5), "network": batch_norm_network},
    "original": {"method": demur.EBDEOriginal(langevin_steps=2, buffer_size=100), **SMALL},
}


def fit(name, steps=60, data=X, **checkpointing):
    model = demur.EnsembleRegressor(max_steps=steps, calibration_fraction=0.2, **RUNS[name])
    return model.fit(data, Y, **checkpointing)


def saved_bytes(model, path):
    model.save(path)
    return path.read_bytes()


@pytest.mark.parametrize("name", RUNS)
def test_an_interrupted_fit_resumes_to_the_same_file(name, tmp_path):
    folder = {"checkpoint": tmp_path / "run", "checkpoint_every": 7, "resume": True}
    for step in (9, 45):
        with interrupted_at(step):
            fit(name, **folder)
    with no_training(before=42):
        resumed = saved_bytes(fit(name, **folder), tmp_path / "resumed.demur")
    assert resumed == saved_bytes(fit(name), tmp_path / "straight.demur")


def test_a_cross_validated_fit_resumes_to_the_same_file(tmp_path):
    model = demur.EnsembleRegressor(max_steps=20, **SMALL)
    folder = {"checkpoint": tmp_path / "run", "checkpoint_every": 7, "resume": True}
    with interrupted_at(9):
        model.fit(X, Y, **folder)
    resumed = saved_bytes(model.fit(X, Y, **folder), tmp_path / "resumed.demur")
    assert resumed == saved_bytes(model.fit(X, Y), tmp_path / "straight.demur")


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


def test_a_second_fit_in_one_folder_is_refused(tmp_path, monkeypatch):
    waiting, real = Checkpoints(tmp_path), Trainer.take_step

    def start_another(self):
        monkeypatch.setattr(Trainer, "take_step", real)
        with pytest.raises(demur.InputError, match="Another run is using"):
            fit("ebde", 10, checkpoint=tmp_path)
        return real(self)

    monkeypatch.setattr(Trainer, "take_step", start_another)
    fit("ebde", 10, checkpoint=tmp_path)
    assert Trainer.take_step is real
    with pytest.raises(demur.InputError, match="Another run is using"), waiting.locked():
        pass


def channels_last(shape):
    layers = [nn.Conv2d(shape[0], 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 3), nn.Flatten()]
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def test_a_channels_last_network_resumes_exactly(tmp_path):
    images, labels = np.random.default_rng(0).integers(256, size=(60, 8, 8, 3)), np.arange(60) % 2

    def run(**checkpointing):
        model = demur.EnsembleClassifier(
            "deep-ensemble", network=channels_last, n_members=2, max_steps=12, random_state=0
        )
        return model.fit(images, labels, **checkpointing).predict_proba(images)

    folder = {"checkpoint": tmp_path, "checkpoint_every": 5, "resume": True}
    with interrupted_at(7):
        run(**folder)
    np.testing.assert_array_equal(run(**folder), run())


def test_a_checkpoint_from_a_gpu_is_refused_on_a_cpu(tmp_path):
    fit("ebde", 10, checkpoint=tmp_path)
    tree = read_tree(tmp_path / "checkpoint.demur", "checkpoint")
    tree["state"]["ranks"][0]["now"]["generator"] = torch.zeros(16, dtype=torch.uint8)
    write_tree(tmp_path / "checkpoint.demur", "checkpoint", tree)
    with pytest.raises(demur.InputError, match="another kind of device"):
        fit("ebde", 10, checkpoint=tmp_path, resume=True)
