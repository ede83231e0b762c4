"""Quarters, weeks and months, as people write them."""

import pandas as pd
import pytest

from demur import read_table
from demur.columns.categories import CategoryColumn
from demur.columns.dates import from_days
from demur.data.table_file import open_table
from tests.schemas import infer

pytestmark = pytest.mark.filterwarnings("ignore::demur.errors.DemurWarning")

QUARTERS = pd.period_range("1996Q1", periods=40, freq="Q")
MONTHS = pd.period_range("1966-07", periods=480, freq="M")
WEEKS = pd.period_range("1989-07-10", periods=200, freq="W")  # 1992 has 53


def first_days(schema, X):
    assert schema.dates == ["when"]
    return from_days(schema.read(X).numbers[:, 0]).tolist()


@pytest.mark.parametrize(
    ("periods", "spelling"),
    [
        *((QUARTERS, s) for s in ("%YQ%q", "%Y Q%q", "Q%q %Y", "%Y-Q%q", "Q%q-%y", "%qQ%y")),
        *((MONTHS, s) for s in ("%Y %b", "%b %Y", "%B-%y", "%b '%y", "%YM%m", "%Y-%m", "%Y-%B")),
        *((WEEKS, s) for s in ("%G W%V", "%G-W%V", "W%V %G", None)),
    ],
)
def test_a_label_is_the_first_day_of_its_period(tmp_path, periods, spelling):
    starts = periods.to_timestamp()
    labels = periods.astype(str)
    if spelling:
        labels = (starts if periods is WEEKS else periods).strftime(spelling)
    frame = pd.DataFrame({"when": labels, "x": 1.5})
    frame.to_csv(tmp_path / "t.csv", index=False)
    assert read_table(tmp_path / "t.csv").when.tolist() == starts.tolist()
    schema = infer(frame)
    assert first_days(schema, frame) == starts.tolist()
    with open_table(tmp_path / "t.csv", schema) as table:
        assert first_days(schema, table.load()) == starts.tolist()


@pytest.mark.parametrize("freq", ["Y", "Q-MAR", "M", "W-WED", "D", "h"])
@pytest.mark.parametrize("as_objects", [False, True])
def test_pandas_periods_are_their_first_moments(freq, as_objects):
    periods = pd.period_range("2001-01-01", periods=12, freq=freq)
    frame = pd.DataFrame({"when": periods.astype(object) if as_objects else periods})
    assert first_days(infer(frame), frame) == periods.to_timestamp().tolist()


@pytest.mark.parametrize(
    "labels",
    [
        pd.date_range("2023-01-01", periods=90).strftime("%b-%d").tolist(),
        ["Jan 5", "Jan 12", "Feb 16", "Mar 15"],
        ["Q1", "Q2", "Q3"],
        ["4512M07", "4513M08", "7001W12"],
    ],
)
def test_labels_without_a_year_are_no_dates(labels):
    assert infer(pd.DataFrame({"when": labels * 5, "x": 1.5})).dates == []


def test_a_week_that_its_year_lacks_cannot_be_read():
    schema = infer(pd.DataFrame({"when": ["2020-W52", "2020-W53"]}))
    assert list(schema.read({"when": ["2021-W52", "2021-W53"]}).unreadable) == [1]


def test_periods_may_name_columns(tmp_path):
    (tmp_path / "t.csv").write_text("2004Q1,Jul-04\n1.5,2.5\n3.5,4.5\n")
    assert list(read_table(tmp_path / "t.csv")) == ["2004Q1", "Jul-04"]


def test_a_model_that_has_periods_as_categories_finds_them_in_a_file(tmp_path):
    (tmp_path / "t.csv").write_text("when,x\n2004Q2,1.5\n2004Q1,2.5\n2004Q3,1\n")
    column = CategoryColumn("when", ("2004Q1", "2004Q2"))
    assert column.read(read_table(tmp_path / "t.csv").when)[0].tolist() == [1, 0, -2]
