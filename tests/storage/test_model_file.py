"""Saved files keep their results."""

import random
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import reduce
from operator import getitem

import pandas as pd
import pytest
from sklearn.base import clone

import demur
from demur.storage.description import describe_file
from demur.storage.model_file import read_model
from demur.tensorfile import FORMAT_VERSION, read_tree, write_tree
from tests.fuzz.fuzz_model_file import attempt
from tests.samples import mixed_table
from tests.storage.fixtures import (
    ENCODER,
    FORMATS,
    SENTENCES,
    TABLE,
    cases,
    fitted,
    results,
    weigh,
)

VERSIONS = [FORMATS / str(version) for version in range(1, FORMAT_VERSION + 1)]
pytestmark = pytest.mark.filterwarnings("ignore:.*(is left out|its trend)")


def assert_recorded(model, folder, name, tolerance):
    expected = pd.read_json(folder / f"{name}.json", dtype=False)
    found = results(model, cases()[name].new)
    # JSON has null for NaN.
    expected = expected.astype({name: float for name in found if found[name].isna().all()})
    if int(folder.name) < 3:
        # Reasons used to quote other rows. They still name the same cause first.
        for frame in (found, expected):
            frame["reason"] = frame.reason.str.split(r" \(|;").str[0]
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=tolerance)


@pytest.mark.parametrize(
    ("folder", "name"),
    [(f, name) for f in VERSIONS for name in cases() if (f / f"{name}.demur").exists()],
    ids=lambda value: getattr(value, "name", value),
)
def test_a_released_model_gives_its_results_and_keeps_them_when_saved_again(folder, name, tmp_path):
    encoders = {
        "pretrained": ENCODER,
        "defects": ENCODER,
        "text": SENTENCES,
        "novelty-text": SENTENCES,
    }
    network = demur.Pretrained(encoders[name]) if name in encoders else None
    code = {"model": weigh} if name in ("guard", "guard-reference") else {}
    tolerance = 1e-3 if name in (*encoders, "images", "novelty-images") else 1e-6
    model = demur.load(folder / f"{name}.demur", network, **code)
    assert_recorded(model, folder, name, tolerance)
    model.save(tmp_path / "again")
    assert_recorded(demur.load(tmp_path / "again", **code), folder, name, tolerance)
    assert describe_file(folder / f"{name}.demur")[0]["format_version"] == int(folder.name)


def layout(tree):
    if isinstance(tree, dict):
        return {key: layout(value) for key, value in tree.items()}
    if isinstance(tree, list) and tree and isinstance(tree[0], dict):
        return list(map(layout, tree))
    return None


@pytest.mark.parametrize("name", cases())
def test_the_layout_changes_only_with_the_format_version(name, tmp_path):
    fitted(cases()[name]).save(tmp_path / "m")
    files = tmp_path / "m", VERSIONS[-1] / f"{name}.demur"
    assert layout(read_tree(files[0], "model")) == layout(read_tree(files[1], "model"))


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
    tree["model"]["predictor"]["weights"] = tree["model"]["detector"]["fusion"]["weights"]
    write_tree(tmp_path / "m", "model", tree)
    with pytest.raises(demur.InputError, match="not a whole demur model"):
        read(tmp_path / "m")


@pytest.mark.parametrize(
    ("name", "place", "value"),
    [
        ("classifier", ["predictor", "n_members"], 12_000),
        ("classifier", ["predictor", "network", "hidden"], [150_000, 150_000]),
        ("classifier", ["encoder", "blocks", -1, "columns", 0, "own_slots"], 10**12),
        ("classifier", ["predictor", "temperature"], float("nan")),
        ("classifier", ["predictor", "temperature"], 0.0),
        ("classifier", ["encoder", "blocks", 0, "columns", 0, "scale"], float("nan")),
        ("images", ["encoder", "space", "shape"], [3, 200_000, 200_000]),
        ("images", ["encoder", "point_size"], [200_000, 200_000]),
    ],
)
def test_sizes_and_numbers_are_checked_before_they_are_used(name, place, value, tmp_path):
    tree = read_model(VERSIONS[0] / f"{name}.demur")
    reduce(getitem, place[:-1], tree["model"])[place[-1]] = value
    write_tree(tmp_path / "m", "model", {k: v for k, v in tree.items() if k != "format_version"})
    with pytest.raises(demur.InputError, match=r"it states|than|not a number|temperature must"):
        demur.load(tmp_path / "m")


@dataclass(frozen=True)
class Named(demur.DeepEnsemble):
    name = "mine"
    strength: float = 2.0


@dataclass(frozen=True)
class Unnamed(demur.DeepEnsemble):
    strength: float = 2.0


@pytest.mark.parametrize(("method", "name"), [(Named(), "mine"), (Unnamed(), "Unnamed")])
def test_a_file_tells_how_its_model_was_fitted(method, name, tmp_path):
    X, y = mixed_table(60)
    model = demur.EnsembleRegressor(method, max_steps=3).fit(X, y)
    model.set_params(max_steps=99, method="ebde").save(tmp_path / "m")
    demur.load(tmp_path / "m").set_params(max_steps=7).save(tmp_path / "m")
    loaded = demur.load(tmp_path / "m")
    assert (loaded.max_steps, loaded.method.name) == (3, name)
    assert loaded.method.to_json()["strength"] == 2
    assert describe_file(tmp_path / "m")[0]["method"] == name
    with pytest.raises(demur.InputError, match="your own method"):
        clone(loaded).fit(X, y)


def test_a_file_forgets_where_its_encoder_used_to_be(tmp_path):
    place = shutil.copytree(ENCODER, tmp_path / "moved")
    demur.load(VERSIONS[0] / "pretrained.demur", demur.Pretrained(place)).save(tmp_path / "m")
    assert demur.load(tmp_path / "m").network.source == str(place)
    assert str(place) in describe_file(tmp_path / "m")[0]["network"]


def lengths(node):
    """Of every tensor's axes, and of every list."""
    if isinstance(node, dict):
        return {length for value in node.values() for length in lengths(value)}
    if isinstance(node, list):
        return {len(node)}.union(*map(lengths, node))
    return set(getattr(node, "shape", ()))


@pytest.mark.parametrize(
    "name", ["classifier", "images", "pretrained", "text", "groups", "time", "guard", "novelty"]
)
def test_stored_rows_are_in_one_part_of_the_file(name, tmp_path):
    case = cases()[name]

    def saved(count):
        case.estimator.set_params(max_stored_rows=count)
        fitted(case).save(tmp_path / "m")
        return read_tree(tmp_path / "m", "model")["model"]

    assert saved(0)["stored_rows"] is None
    # A number of rows that nothing else in the file has by chance.
    count = max(set(range(21, 40)) - lengths(saved(10)))
    model = saved(count)
    assert count in lengths(model.pop("stored_rows"))
    assert count not in lengths(model)
