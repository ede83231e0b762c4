"""Whether NA is a label, and which century a year of two digits lies in."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from demur import InputError, read_table
from demur.columns import centuries
from demur.data.files import open_data
from demur.data.table_file import open_table
from tests.schemas import infer

pytestmark = pytest.mark.filterwarnings("ignore::demur.errors.DemurWarning")


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.setattr(centuries, "this_year", lambda: 2026)

    def save(**columns):
        pd.DataFrame(columns).to_csv(tmp_path / "t.csv", index=False)
        return tmp_path / "t.csv"

    return save


@pytest.mark.parametrize(
    ("labels", "numbers", "is_class"),
    [
        (["EU", "APAC"], [1, 2, 3], True),
        (["EU", "APAC"], [1, "NA", 3], True),
        (["Europe", "Asia"], [1, 2, 3], True),
        (["male", "female"], [1, "NA", 3], False),
        (["LOW", "HIGH"], [1, "NA", 3], False),
        (["TRUE", "FALSE"], [1, 2, 3], False),
        ([0, 1], [1, 2, 3], False),
    ],
)
def test_na_is_a_class_unless_the_file_shows_that_it_is_a_blank(save, labels, numbers, is_class):
    path = save(x=numbers * 5, y=[*labels, "NA"] * 5)
    y = open_data(path).for_fitting(["y"], None, {}).y
    assert y[:3].tolist() == [*labels, "NA" if is_class else None]


def test_na_among_codes_is_a_category_from_a_file_and_from_a_frame(save):
    columns = {"region": ["EU", "NA", "APAC"] * 5, "size": ["small", "NA", "large"] * 5}
    for table in (columns, read_table(save(**columns))):
        schema = infer(table)
        assert [c.categories for c in schema.categorical] == [
            ("APAC", "EU", "NA"),
            ("large", "small"),
        ]
    with open_table(save(region=["NA"], size=["NA"]), schema) as table:
        assert schema.read(table.load()).codes.tolist() == [[2, -1]]


def days(first, last):
    return pd.Series(pd.date_range(f"{first}-01-13", f"{last}-12-31", periods=300).normalize())


@pytest.mark.parametrize(
    ("name", "first", "last"),
    [
        ("date_of_birth", 1945, 1999),
        ("DOB", 1922, 2005),
        ("birthday", 1930, 1960),
        ("born", 1930, 2025),
        ("day", 1945, 1999),
        ("day", 1995, 2024),
        ("day", 2024, 2035),
        ("day", 1995, 2050),
        ("maturity", 2030, 2060),
    ],
)
def test_years_of_two_digits_lie_in_their_century(save, name, first, last):
    path = save(**{name: days(first, last).dt.strftime("%d/%m/%y")})
    assert read_table(path)[name].tolist() == days(first, last).tolist()


def test_a_century_that_is_open_is_refused(save):
    path = save(day=days(1930, 1960).dt.strftime("%d %b %y"))
    with pytest.raises(InputError, match="--last-year"):
        read_table(path)
    assert read_table(path, last_year=2000).day.tolist() == days(1930, 1960).tolist()


def test_new_years_are_read_near_the_training_years_and_a_saved_parser_is_replayed(save):
    schema = infer({"day": days(1970, 1999)})
    posix = replace(schema, numeric=(replace(schema.numeric[0], last_year=None),))
    for model, year in ((schema, 1965), (posix, 2065)):
        with open_table(save(day=["25/03/65"]), model) as table:
            assert table.load().day.dt.year.tolist() == [year]
        number = model.read({"day": ["25/03/65"]}).numbers[0, 0]
        assert np.datetime64(int(number), "D") == np.datetime64(f"{year}-03-25")


def test_dates_that_may_start_with_their_year_are_refused(save):
    path = save(day=days(2023, 2024).dt.strftime("%y-%m-%d"))
    with pytest.raises(InputError, match="--date-order year-first"):
        read_table(path)
    assert read_table(path, date_order="year-first").day.tolist() == days(2023, 2024).tolist()
    month_ends = pd.date_range("2001-01-31", "2024-12-31", freq="ME")
    assert read_table(save(day=month_ends.strftime("%d/%m/%y"))).day.tolist() == list(month_ends)
