import json

import pandas as pd
import pytest

from tests.cli.commands import run
from tests.samples import patients


def test_evaluate_prints_flat_json(demo, wine):
    outliers = ["--outliers", demo / "wrong-unit.csv", "--outliers", demo / "red.csv"]
    figures = json.loads(run("evaluate", wine, demo / "red.csv", *outliers, "--json")[0])
    scored = pd.read_csv(demo / "red-scored.csv")
    assert figures["coverage"] == scored["quality"].between(scored["lower"], scored["upper"]).mean()
    assert figures["auroc_wrong_unit"] > 0.9
    assert figures["auroc_red"] == pytest.approx(0.5)
    assert all(key.islower() and isinstance(v, int | float) for key, v in figures.items())


def test_evaluate_without_the_target_column(demo, wine, tmp_path):
    data = tmp_path / "rows.csv"
    pd.read_csv(demo / "red.csv").rename(columns={"quality": "mark"}).to_csv(data, index=False)
    out, err = run("evaluate", wine, data, "--outliers", demo / "wrong-unit.csv")
    assert "only the alarms" in err
    assert ("auroc" in out, "rmse" in out) == (True, False)
    assert "rmse" in run("evaluate", wine, data, "--target", "mark")[0]
    assert '"mark"' in run("evaluate", wine, data, "--target", "marks", status=2)[1]
    assert "overwrite" in run("evaluate", wine, data, "--report", data, status=2)[1]


def test_flagged_rows_show_their_id_only_on_request(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = patients(300, visits=1)
    table = X.rename(columns={"patient": "order_id"}).assign(y=y)
    table.to_csv("train.csv", index=False)
    table.loc[5, "dose"] = 90.0
    table.to_csv("new.csv", index=False)
    run("fit", "train.csv", "--target", "y", "-o", "m", "--max-steps", 60, "--members", 2)
    run("evaluate", "m", "new.csv", "--report", "r.html")
    page = (tmp_path / "r.html").read_text()
    assert "line 7" in page
    assert "p0-5" not in page
    run("evaluate", "m", "new.csv", "--report", "r.html", "--identifiers")
    assert "order_id p0-5 (line 7)" in (tmp_path / "r.html").read_text()
