import pandas as pd

from benchmarks import report


def test_the_standard_error_is_over_the_seeds_means():
    runs = {
        ("wine", 0): {"figures": {"demur": {"auroc": 0.7}, "peer": {"auroc": 0.5}}},
        ("iris", 0): {"figures": {"demur": {"auroc": 0.9}}},
        ("wine", 1): {"figures": {"demur": {"auroc": 0.9}, "peer": {"accuracy": 0.5}}},
    }
    aurocs = report.by_contender(runs, ["table", "seed"]).auroc.unstack("contender")
    assert report.percent(report.by_seed(aurocs["demur"])) == "85.0 ± 5.0"
    assert report.percent(report.by_seed(aurocs["peer"])) == "50.0"


def test_ratios_are_averaged_geometrically():
    ratios = pd.Series([0.5, 2, 2, 8], pd.Index([0, 0, 1, 1], name="seed"))
    # The seeds give 1 and 4, whose logarithms have a standard error of ln 2.
    assert report.geometric_mean(report.geometric_by_seed(ratios), 2) == "2.00 ± 1.39"


def test_missing_figures_leave_blank_cells():
    rows = [{"table": "wine", "error": report.mean(pd.Series([]))}, {"table": "iris", "fits": 3}]
    assert report.markdown(rows).splitlines() == [
        "| table | error | fits |",
        "| --- | --- | --- |",
        "| wine |  |  |",
        "| iris |  | 3 |",
    ]
