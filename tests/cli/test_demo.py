import pandas as pd


def test_the_demo_leaves_a_model_scored_rows_and_a_report(demo):
    flagged = {
        name: pd.read_csv(demo / f"{name}-scored.csv")["is_ood"] for name in ("red", "white")
    }
    assert flagged["red"].mean() < 0.15 < 0.5 < flagged["white"].mean()
    assert "density = 99" in (demo / "printed").read_text("utf-8")
    assert "white wines" in (demo / "report.html").read_text("utf-8")
