import json
import sys

import pandas as pd

from tests.cli.commands import run


def test_drift_sets_the_exit_status(demo, wine, tmp_path, monkeypatch):
    assert run("drift", wine, demo / "red.csv", "--level", 0.001)[0].startswith("No drift")
    red = pd.read_csv(demo / "red.csv")
    red.assign(alcohol=red["alcohol"] + 1).to_csv(tmp_path / "strong.csv", index=False)
    assert "alcohol" in run("drift", wine, tmp_path / "strong.csv", status=3)[0]

    monkeypatch.setattr(sys.modules["demur.cli.drift"], "MAX_DRIFT_ROWS", 300)
    found = json.loads(run("drift", wine, demo / "white.csv", "--json", status=3)[0])
    assert (found["drifted"], found["rows"]) == (True, 300)
    assert found["effect_size"] > 0.7
    assert "total sulfur dioxide" in found["columns"]
