import pandas as pd

from tests.cli.commands import run


def test_explain_shares_out_each_row(demo, wine, tmp_path):
    assert "line 2" in run("explain", wine, demo / "wrong-unit.csv", "-o", tmp_path)[0]
    shares = pd.read_csv(tmp_path / "shares.csv", index_col="line").filter(like="share_")
    assert shares.idxmax(axis=1)[[2, 3]].tolist() == ["share_density", "share_alcohol"]
    assert (tmp_path / "shares.png").read_bytes().startswith(b"\x89PNG")
    assert "folder" in run("explain", wine, demo / "red.csv", "-o", wine, status=2)[1]
