"""Saved files keep their results. `python -m tests.estimators.test_storage` adds the files of a new
format version; those of a released version must never be written again."""

import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import demur
from demur.estimators.description import describe_file
from demur.tensorfile import FORMAT_VERSION, read_tree, write_tree
from demur.training import Trainer
from tests.fuzz.fuzz_model_file import attempt
from tests.samples import mixed_table

DATA = Path(__file__).parents[1] / "data"
VERSIONS = [DATA / "formats" / str(version) for version in range(1, FORMAT_VERSION + 1)]
TINY = {"n_members": 2, "max_steps": 30, "max_stored_rows": 30, "random_state": 0}
TABLE = {"network": demur.MLP((6,), bins=3, axes=((0.5, 1.0, -2.0),)), **TINY}


def cases():
    penguins = pd.read_csv(DATA / "penguins.csv").dropna(subset="body_mass_g")[::3]
    new = penguins[::12].reset_index(drop=True)
    new.loc[1, "island"], new.loc[2, "bill_depth_mm"] = "Anvers", 170.0
    labels = np.arange(80) % 2
    images = (np.arange(80 * 64).reshape(80, 8, 8) ** 2 % 101 + 99 * labels[:, None, None]).astype(
        "u1"
    )
    cnn = demur.CNN(channels=2, features=4)
    mass, species = "body_mass_g", "species"
    return {
        "regressor": (
            demur.EnsembleRegressor(**TABLE),
            penguins.drop(columns=mass),
            penguins[mass],
            new,
        ),
        "classifier": (
            demur.EnsembleClassifier(**TABLE),
            penguins.drop(columns=species),
            penguins[species],
            new,
        ),
        "images": (demur.EnsembleClassifier(network=cnn, **TINY), images, labels, 255 - images[:6]),
    }


def results(model, new):
    return model.assess(new, false_alarm_rate=0.2, coverage=0.8)


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
@pytest.mark.parametrize("name", ["regressor", "classifier", "images"])
def test_a_released_model_gives_its_results(folder, name):
    expected = pd.read_json(folder / f"{name}.json", dtype=False)
    found = results(demur.load(folder / f"{name}.demur"), cases()[name][3])
    tolerance = 1e-3 if name == "images" else 1e-6
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=tolerance)


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_a_released_checkpoint_resumes(folder, tmp_path):
    model, X, y, new = cases()["regressor"]
    shutil.copytree(folder / "run", tmp_path / "run")
    model.fit(X, y, checkpoint=tmp_path / "run", resume=True)
    expected = pd.read_json(folder / "regressor.json").prediction
    np.testing.assert_allclose(model.predict(new), expected, rtol=1e-3)


def test_a_new_process_gives_the_same_results(tmp_path):
    X, y = mixed_table(200)
    model = demur.EnsembleRegressor(max_steps=20).fit(X, y)
    model.save(tmp_path / "m")
    X.to_pickle(tmp_path / "X")
    code = "import demur, pandas as pd; demur.load('m').assess(pd.read_pickle('X')).to_pickle('R')"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    pd.testing.assert_frame_equal(pd.read_pickle(tmp_path / "R"), model.assess(X), check_exact=True)


def test_a_clone_of_a_loaded_model_repeats_the_fit(tmp_path):
    X, y = mixed_table(100)
    settings = {"method": demur.FunctionWGD(noise=0.5), "columns": {"age": "ignore"}, **TABLE}
    model = demur.EnsembleRegressor(**settings).fit(X, y)
    model.save(tmp_path / "m.demur")
    loaded = demur.load(tmp_path / "m.demur")
    assert loaded.get_params() == model.get_params()
    assert (clone(loaded).fit(X, y).predict(X) == model.predict(X)).all()


def test_damaged_files_give_only_clear_errors(tmp_path):
    source = VERSIONS[-1] / "classifier.demur"
    outcomes = {attempt(random.Random(seed), source, tmp_path / "m") for seed in range(150)}
    assert {"damage_bytes refused", "damage_tree refused"} <= outcomes


@pytest.mark.parametrize("read", [describe_file, demur.load])
def test_a_tensor_in_place_of_the_weights_is_refused(read, tmp_path):
    tree = read_tree(VERSIONS[-1] / "classifier.demur", "model")
    tree["model"]["weights"] = tree["model"]["detector"]["weights"]
    write_tree(tmp_path / "m", "model", tree)
    with pytest.raises(demur.InputError, match="not a whole demur model"):
        read(tmp_path / "m")


if __name__ == "__main__":
    newest = VERSIONS[-1]
    newest.mkdir(parents=True)
    for name, (model, X, y, new) in cases().items():
        model.fit(X, y).save(newest / f"{name}.demur")
        results(model, new).to_json(newest / f"{name}.json", orient="records", double_precision=15)
    model, X, y, _ = cases()["regressor"]
    take_step = Trainer.take_step
    Trainer.take_step = lambda self: sys.exit() if self.step == 20 else take_step(self)
    model.fit(X, y, checkpoint=newest / "run", checkpoint_every=15)
