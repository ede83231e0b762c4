"""From fit to update, on rows that are ordered in time or come in groups."""

import json

import numpy as np
import pandas as pd
import pytest

import demur
from demur.cli import main
from tests.samples import daily_sales, patients

QUICK = ["--max-steps", "60", "--members", "2", "-q"]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, X, y):
    X.assign(y=y).to_csv(name, index=False)


def test_a_week_of_work_in_time(capsys, tmp_path):
    write("past.csv", *daily_sales(0, 150))
    X, y = daily_sales(150, 164)
    write("week.csv", X, 2 * y)
    assert (
        main(
            [
                "fit",
                "past.csv",
                "--target",
                "y",
                "--time",
                "date",
                "--bounds",
                "0:",
                "-o",
                "m",
                *QUICK,
            ]
        )
        == 0
    )
    assert main(["drift", "m", "week.csv", "--ignore", "y"]) == 0
    assert main(["drift", "m", "week.csv", "--reference", "past.csv"]) == 3
    assert "(coverage)" in capsys.readouterr().out
    assert main(["evaluate", "m", "week.csv", "--report", "r.html"]) == 0
    assert "demur update" in capsys.readouterr().out
    assert "By period" in (tmp_path / "r.html").read_text()

    expected = demur.load("m").update(X, 2 * y)
    assert main(["update", "m", "week.csv"]) == 0
    assert (
        main(
            ["predict", "m", "week.csv", "--quantile", "0.1", "--quantile", "0.9", "-o", "out.csv"]
        )
        == 0
    )
    found = pd.read_csv("out.csv")
    np.testing.assert_allclose(found.upper, expected.assess(X).upper)
    np.testing.assert_allclose(
        found[["quantile_0.1", "quantile_0.9"]], expected.predict_quantiles(X, [0.1, 0.9])
    )

    before = (tmp_path / "m").read_bytes()
    write("bad.csv", X, "many")
    assert [main([command, "m", "bad.csv"]) for command in ("update", "calibrate")] == [2, 2]
    assert main(["calibrate", "m", "week.csv", "-o", "other"]) == 0
    assert (tmp_path / "m").read_bytes() == before != (tmp_path / "other").read_bytes()


def test_groups_weights_and_decisions(capsys):
    X, _ = patients(90)
    write("train.csv", X.assign(cost=1 + (X.dose > 0)), np.where(X.dose > 0.8, "high", "low"))
    options = ["--group", "patient", "--weight", "cost", "--class-weight", "balanced"]
    assert main(["fit", "train.csv", "--target", "y", "-o", "m", *options, *QUICK]) == 0
    table = demur.read_table("train.csv")
    same = demur.EnsembleClassifier(
        max_steps=60, n_members=2, class_weight="balanced", random_state=0
    )
    same.fit(table.drop(columns="y"), table.y, groups="patient", sample_weight="cost")

    X, _ = patients(30, seed=1)
    write("new.csv", X.assign(id=np.arange(len(X)), cost=2), np.where(X.dose > 0.8, "high", "low"))
    asked = ["--per-class", "--max-error", "0.2"]
    assert main(["predict", "m", "new.csv", *asked, "--probabilities", "-o", "out.csv"]) == 0
    found = pd.read_csv("out.csv")
    assert list(found)[-4:] == ["reason", "decided", "probability_high", "probability_low"]
    np.testing.assert_allclose(found.iloc[:, -2:], same.predict_proba(X), atol=1e-9)
    assert found.decided.tolist() == same.assess(X, per_class=True, max_error=0.2).decided.tolist()
    capsys.readouterr()
    assert main(["evaluate", "m", "new.csv", *asked, "--json"]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert figures["decided"] == found.decided.mean()
    assert {"worst_group_coverage", "worst_class_coverage", "auc"} <= set(figures)
    assert main(["calibrate", "m", "new.csv"]) == 0
    assert main(["predict", "m", "new.csv", "--quantile", "0.5"]) == 2
    assert main(["fit", "train.csv", "--target", "y", "-o", "m", "--bounds", "0:1"]) == 2
    assert "--bounds does not apply to classification" in capsys.readouterr().err
