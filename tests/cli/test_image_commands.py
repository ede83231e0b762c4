import io
import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import demur
from demur.cli import main
from tests.pictures import noise, shapes, write_folder

X, Y = shapes(260)
QUICK = ("--max-steps", 2, "--members", 2)


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        returned = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert returned == status, err
        return out, err

    return run


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """photos/ trained m.demur, and new/ holds ordinary, strange and broken files."""
    home = tmp_path_factory.mktemp("images")
    write_folder(home / "photos", X[:200], Y[:200])
    write_folder(home / "new", [*X[200:203], *noise(2, 30)], ["a", "a", "a", "$odd^^$", "$odd^^$"])
    (home / "new/cut.jpg").write_bytes(b"\xff\xd8\xff")
    (home / "new/notes.txt").touch()
    fit = ["fit", home / "photos", "-o", home / "m.demur", "--max-steps", 40, "--members", 2]
    assert main([str(argument) for argument in fit]) == 0
    return home


def test_predict_scores_a_folder_in_batches_and_flags_what_is_broken(home, run, monkeypatch):
    monkeypatch.setattr("demur.encoding.images.encoder.ImageEncoder.batch_size", 4)
    out, err = run("predict", home / "m.demur", home / "new")
    table = pd.read_csv(io.StringIO(out))
    assert [path[-7:-4] for path in table["path"]] == ["003", "004", "000", "001", "002", "cut"]
    assert table["is_ood"][[0, 1, 5]].all()
    assert table["prediction"][2:5].tolist() == Y[200:203].tolist()
    assert "cut.jpg" in table["reason"][5]
    assert "1 file(s) that are not images" in err


def test_a_table_of_paths_trains_a_regressor_and_passes_its_columns_through(home, run, tmp_path):
    paths = sorted(path.relative_to(home) for path in home.glob("photos/*/*"))
    listing = pd.DataFrame({"id": range(200), "file": paths, "mass": np.linspace(0, 9, 200)})
    listing.to_csv(home / "list.csv", index=False)
    _, err = run("fit", home / "list.csv", "--target", "mass", "-o", tmp_path / "m", *QUICK)
    assert 'Column "file" lists images' in err
    listing.assign(file=[None, *paths[1:]]).head(3).to_csv(home / "few.csv", index=False)
    table = pd.read_csv(io.StringIO(run("predict", tmp_path / "m", home / "few.csv")[0]))
    assert list(table)[:6] == ["id", "file", "mass", "prediction", "lower", "upper"]
    assert "missing" in table["reason"][0]
    expected = demur.load(tmp_path / "m").predict([home / path for path in paths[1:3]])
    np.testing.assert_allclose(table["prediction"][1:], expected, rtol=1e-4)
    assert "rmse" in json.loads(run("evaluate", tmp_path / "m", home / "few.csv", "--json")[0])


def test_an_npz_file_trains_and_is_scored(run, tmp_path):
    np.savez(tmp_path / "a.npz", x=X, y=np.arange(260) % 5)
    _, err = run("fit", tmp_path / "a.npz", "-o", tmp_path / "m", *QUICK)
    assert "labelled with 5 classes" in err
    assert "CNN" in err
    table = pd.read_csv(io.StringIO(run("predict", tmp_path / "m", tmp_path / "a.npz")[0]))
    assert table["image"].tolist() == list(range(260))


def test_evaluate_labels_generated_corruptions(home, run, tmp_path):
    write_folder(tmp_path / "few", X[200:210], Y[200:210])
    options = ["--outliers", home / "new", "--report", tmp_path / "r.html", "--corrupted", "--json"]
    out, err = run("evaluate", home / "m.demur", tmp_path / "few", *options)
    figures = json.loads(out)
    assert figures["accuracy"] >= 0.9
    assert figures["generated_corruption_nll"] > figures["nll"]
    assert "not comparable with CIFAR-C" in err
    assert "data:image/png" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_explain_and_sample_write_pictures(home, run, tmp_path):
    out, _ = run("explain", home / "m.demur", home / "new", "-o", tmp_path, "--top", 3)
    assert "cut.jpg" in out
    assert len(pd.read_csv(tmp_path / "alarms.csv")) == 6
    run("sample", home / "m.demur", "-o", tmp_path / "grid.png", "-n", 5)
    for name, size in {"sheet-1.png": (875, 555), "grid.png": (304, 204)}.items():
        with Image.open(tmp_path / name) as picture:
            assert picture.size == size
            assert np.asarray(picture.convert("L")).mean() < 220


def test_drift_and_compare_take_folders(home, run):
    write_folder(home / "moved", 255 - X[:30], Y[:30])
    run("drift", home / "m.demur", home / "moved", status=3)
    options = ["--outliers", home / "new", "--method", "deep-ensemble", "--json", *QUICK]
    assert "deep_ensemble_auroc" in json.loads(run("compare", home / "photos", *options)[0])


def test_mistakes_get_a_message(home, run, tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n1,2\n")
    (tmp_path / "empty").mkdir()
    for arguments, message in [
        (("fit", home / "photos/bar", "-o", tmp_path / "m"), "no labels"),
        (("fit", tmp_path / "empty", "-o", tmp_path / "m"), "holds no images"),
        (("fit", home / "photos", "--target", "age", "-o", tmp_path / "m"), "subfolders name"),
        (("predict", home / "m.demur", tmp_path / "t.csv"), "no column of paths"),
        (("sample", home / "m.demur", "-o", tmp_path / "s.csv"), ".png"),
    ]:
        assert message in run(*arguments, status=2)[1]
