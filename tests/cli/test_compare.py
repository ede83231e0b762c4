import json
import shutil

from tests.cli.commands import PENGUINS, run
from tests.samples import METHODS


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
