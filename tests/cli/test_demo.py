import re

import pandas as pd


def test_the_demo_leaves_a_model_scored_rows_and_a_report(demo):
    flagged = {
        name: pd.read_csv(demo / f"{name}-scored.csv")["is_ood"] for name in ("red", "white")
    }
    assert flagged["red"].mean() < 0.15 < 0.5 < flagged["white"].mean()
    assert "density = 99" in (demo / "printed").read_text("utf-8")
    assert "white wines" in (demo / "report.html").read_text("utf-8")


def test_the_demos_figures_agree(demo):
    def figures(pattern, name):
        found = re.search(pattern, (demo / name).read_text("utf-8"), re.S)
        return [int(figure.replace(",", "")) for figure in found.groups()]

    rows, copies, tested, fitted = figures(
        r"Of (\S+) rows, (\S+) are.*?, (\S+) are.*?and (\S+) go", "said"
    )
    used = figures(r"steps on (\S+) rows; .*? and (\S+) more calibrate", "said")
    assert rows == copies + tested + fitted
    assert sum(used) == fitted
    assert figures(r"ebde on (\S+) inputs.*?and (\S+) more calibrated", "report.html") == used
    assert figures(r"of these (\S+) inputs", "printed") == [tested]
    assert "chosen by its error, not its NLL" in (demo / "said").read_text("utf-8")
