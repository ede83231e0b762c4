import pandas as pd

import demur
from tests.cli.commands import PENGUINS, run


def test_sample_follows_the_seed_and_the_target(wine, tmp_path):
    run("sample", wine, "-o", tmp_path / "s.csv", "-n", 3, "--y", 7, "--seed", 4)
    expected = demur.load(wine).sample(3, y=7.0, random_state=4)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "s.csv"), expected)
    assert "number" in run("sample", wine, "--y", "good", status=2)[1]


def test_sample_matches_a_typed_label_to_a_class(tmp_path):
    model = tmp_path / "m"
    settings = ["--task", "classification", "--method", "deep-ensemble", "--max-steps", 5]
    run("fit", PENGUINS, "--target", "year", "-o", model, *settings)
    run("sample", model, "-n", 2, "--label", "2008", "-o", tmp_path / "s.csv")
    assert len(pd.read_csv(tmp_path / "s.csv")) == 2
    assert "2007, 2008, 2009" in run("sample", model, "--label", "1999", status=2)[1]
