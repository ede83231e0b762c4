"""A table gives the same model from its file, from `read_table`, and from pandas."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import demur
from demur.cli import main
from tests.schemas import infer

pytestmark = pytest.mark.filterwarnings("ignore::demur.errors.DemurWarning")
N = 150
SHOPS = pd.DataFrame({"shop": ["north", "south", "east"], "staff": [3, 5, 8]})


def sales(separator):
    rng = np.random.default_rng(0)
    turnover = rng.uniform(100, 90_000, N).round(2)
    days = pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(0, 700, N), "D")
    table = pd.DataFrame(
        {
            "shop": rng.choice(SHOPS.shop, N),
            "turnover": [f"{value:,.2f}" for value in turnover],
            "visits": [f"{value:,}" for value in rng.integers(10_000, 99_000, N)],
            "rent": [f"{value:,.2f} €" for value in rng.uniform(900, 5000, N)],
            "margin": [f"{value:.1f}%" for value in rng.uniform(1, 40, N)],
            "floor": [f"{v:.1f}" if v > 25 else "-999" for v in rng.uniform(20, 90, N)],
            "opens": [f"{hour}:30" for hour in rng.integers(6, 11, N)],
            "day": days.strftime("%d/%m/%Y"),
            "region": rng.choice(["NA", "EU"], N),
            "profit": [f"{value:,.0f}" for value in 1000 + 3 * turnover],
        }
    )
    if separator == ";":
        table = table.map(lambda cell: cell.translate(str.maketrans(",.", ".,")))
    return table


def fit(frame, **settings):
    model = demur.EnsembleRegressor(max_steps=20, random_state=0, **settings)
    return model.fit(frame.drop(columns="profit"), frame.profit)


@pytest.mark.parametrize("separator", [",", ";"])
def test_every_route_gives_one_model(separator, tmp_path):
    own, whole = tmp_path / "own.csv", tmp_path / "whole.csv"
    table = sales(separator)
    table.to_csv(own, sep=separator, index=False)
    table.merge(SHOPS, how="left").to_csv(whole, sep=separator, index=False)
    words = {"missing": ["-999"], "not_missing": ["NA"]}
    flags = ["--missing", "-999", "--not-missing", "NA", "--max-steps", "20", "-q"]
    assert main(["fit", str(whole), "--target", "profit", *flags, "-o", str(tmp_path / "m")]) == 0
    from_file = demur.load(tmp_path / "m")
    assert len(from_file.schema_.used) == 10

    # Left to itself, pandas would take 12.345 in the German file for a fraction.
    text = dict.fromkeys(["visits", "profit"], str) if separator == ";" else None
    by_pandas = pd.read_csv(own, sep=separator, keep_default_na=False, dtype=text)
    by_pandas = by_pandas.merge(SHOPS, how="left")
    by_demur = demur.read_table(whole, **words)
    merged = demur.read_table(own, **words).merge(SHOPS, how="left")
    expected = from_file.assess(by_demur)
    for frame, settings in ((by_demur, {}), (merged, {}), (by_pandas, words)):
        model = fit(frame, **settings)
        assert model.schema_.describe() == from_file.schema_.describe()
        assert (model.schema_.missing, model.schema_.not_missing) == (("-999",), ("NA",))
        pd.testing.assert_frame_equal(model.assess(frame), expected, check_exact=True)
        pd.testing.assert_frame_equal(model.assess(by_demur), expected, check_exact=True)
        assert demur.evaluate(model, frame, frame.profit)["rmse"] < 100_000


def test_pandas_floats_show_that_a_lone_comma_parts_thousands(tmp_path):
    (tmp_path / "t.csv").write_text('a,b\n"1,234",0.5\n"2,000",1\n')
    frame = pd.read_csv(tmp_path / "t.csv")
    assert infer(frame).read(frame).numbers[:, 0].tolist() == [1234, 2000]
    with pytest.raises(demur.InputError, match=r'"a".*"1,234".*read_table'):
        infer(frame[["a"]])


def test_the_parsers_import_no_torch():
    code = "import sys, demur.columns.learning; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
