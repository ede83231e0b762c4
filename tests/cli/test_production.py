"""The commands that follow a fit, on the demo's model."""

import contextlib
import io
import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

import demur
from demur.cli import main
from tests.samples import METHODS

PENGUINS = Path(__file__).parents[1] / "data" / "penguins.csv"


def run(*arguments, status=0):
    """Standard output and standard error."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        assert main(list(map(str, arguments))) == status, err.getvalue()
    return out.getvalue(), err.getvalue()


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    (folder / "printed").write_text(run("demo", "-o", folder, "--max-steps", 30)[0], "utf-8")
    return folder


@pytest.fixture
def model(demo):
    return demo / "wine.demur"


def test_the_demo_leaves_a_model_scored_rows_and_a_report(demo):
    flagged = {
        name: pd.read_csv(demo / f"{name}-scored.csv")["is_ood"] for name in ("red", "white")
    }
    assert flagged["red"].mean() < 0.15 < 0.5 < flagged["white"].mean()
    assert "density = 99" in (demo / "printed").read_text("utf-8")
    assert "white wines" in (demo / "report.html").read_text("utf-8")


def test_evaluate_prints_flat_json(demo, model):
    outliers = ["--outliers", demo / "wrong-unit.csv", "--outliers", demo / "red.csv"]
    figures = json.loads(run("evaluate", model, demo / "red.csv", *outliers, "--json")[0])
    scored = pd.read_csv(demo / "red-scored.csv")
    assert figures["coverage"] == scored["quality"].between(scored["lower"], scored["upper"]).mean()
    assert figures["auroc_wrong_unit"] > 0.9
    assert figures["auroc_red"] == pytest.approx(0.5)
    assert all(key.islower() and isinstance(v, int | float) for key, v in figures.items())


def test_evaluate_without_the_target_column(demo, model, tmp_path):
    data = tmp_path / "rows.csv"
    pd.read_csv(demo / "red.csv").rename(columns={"quality": "mark"}).to_csv(data, index=False)
    out, err = run("evaluate", model, data, "--outliers", demo / "wrong-unit.csv")
    assert "only the alarms" in err
    assert ("auroc" in out, "rmse" in out) == (True, False)
    assert "rmse" in run("evaluate", model, data, "--target", "mark")[0]
    assert '"mark"' in run("evaluate", model, data, "--target", "marks", status=2)[1]
    assert "overwrite" in run("evaluate", model, data, "--report", data, status=2)[1]


def test_drift_sets_the_exit_status(demo, model, tmp_path, monkeypatch):
    assert run("drift", model, demo / "red.csv", "--level", 0.001)[0].startswith("No drift")
    red = pd.read_csv(demo / "red.csv")
    red.assign(alcohol=red["alcohol"] + 1).to_csv(tmp_path / "strong.csv", index=False)
    assert "alcohol" in run("drift", model, tmp_path / "strong.csv", status=3)[0]

    monkeypatch.setattr(sys.modules["demur.cli.drift"], "MAX_DRIFT_ROWS", 300)
    found = json.loads(run("drift", model, demo / "white.csv", "--json", status=3)[0])
    assert (found["drifted"], found["rows"]) == (True, 300)
    assert found["effect_size"] > 0.7
    assert "total sulfur dioxide" in found["columns"]


def test_explain_shares_out_each_row(demo, model, tmp_path):
    assert "line 2" in run("explain", model, demo / "wrong-unit.csv", "-o", tmp_path)[0]
    shares = pd.read_csv(tmp_path / "shares.csv", index_col="line").filter(like="share_")
    assert shares.idxmax(axis=1)[[2, 3]].tolist() == ["share_density", "share_alcohol"]
    assert (tmp_path / "shares.png").read_bytes().startswith(b"\x89PNG")
    assert "folder" in run("explain", model, demo / "red.csv", "-o", model, status=2)[1]


def test_sample_follows_the_seed_and_the_target(model, tmp_path):
    run("sample", model, "-o", tmp_path / "s.csv", "-n", 3, "--y", 7, "--seed", 4)
    expected = demur.load(model).sample(3, y=7.0, random_state=4)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "s.csv"), expected)
    assert "number" in run("sample", model, "--y", "good", status=2)[1]


def test_sample_matches_a_typed_label_to_a_class(tmp_path):
    model = tmp_path / "m"
    settings = ["--task", "classification", "--method", "deep-ensemble", "--max-steps", 5]
    run("fit", PENGUINS, "--target", "year", "-o", model, *settings)
    run("sample", model, "-n", 2, "--label", "2008", "-o", tmp_path / "s.csv")
    assert len(pd.read_csv(tmp_path / "s.csv")) == 2
    assert "2007, 2008, 2009" in run("sample", model, "--label", "1999", status=2)[1]


def test_compare_runs_every_method(tmp_path):
    settings = ["--target", "species", "--max-steps", 3, "--members", 2]
    out = run("compare", PENGUINS, *settings, "--report", tmp_path / "r.html")[0]
    assert [line.split()[0] for line in out.splitlines()[1:7]] == METHODS
    assert '"Chinstrap" (68 rows) was withheld' in out
    assert "Best at catching outliers" in (tmp_path / "r.html").read_text("utf-8")

    shutil.copy(PENGUINS, tmp_path / "odd.csv")
    one = [*settings, "--method", "weight-wgd", "--outliers", tmp_path / "odd.csv"]
    assert 0.3 < json.loads(run("compare", PENGUINS, *one, "--json")[0])["weight_wgd_auroc"] < 0.7
    (tmp_path / "odd.csv").write_text("island,x\nBiscoe,1\n")
    assert "Training" not in run("compare", PENGUINS, *one, status=2)[1]
