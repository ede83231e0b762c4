"""From a file to the numbers that a model sees: nothing is misread, or lost, in silence."""

import datetime as dt
import io
import json
import warnings
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
import xlsxwriter

import demur
from demur.columns.categories import MISSING
from demur.columns.schema import Schema
from demur.data.table_file import open_table
from demur.data.tables import load_table, read_table
from demur.errors import DemurWarning, InputError
from demur.io.tables.options import ReadOptions
from demur.io.tables.writing import table_writer
from demur.tasks.target_column import as_classes, read_target
from tests.schemas import infer, notices_of

N = 60
ROWS = range(N)
pytestmark = pytest.mark.filterwarnings("error::demur.errors.DemurWarning")


@pytest.fixture
def save(tmp_path):
    def save(cells, separator=",", **others):
        table = pd.DataFrame({"x": cells, "z": np.arange(len(cells)) % 7 + 0.25, **others})
        table.to_csv(tmp_path / "t", sep=separator, index=False)
        return tmp_path / "t"

    return save


def learn(path, **options):
    """The schema as a saved model has it, its notices, and the training cells."""
    frame = read_table(path, **options)
    with demur.collect_notices() as notices:
        schema = infer(frame, kinds=options.get("columns"))
    saved = Schema.from_json(json.loads(json.dumps(schema.to_json())))
    return saved, " ".join(map(str, notices)), saved.read(frame)


def score(schema, path, **options):
    with open_table(path, schema, ReadOptions(**options)) as table:
        return schema.read(table.load())


def workbook(path, values, code):
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet("notes")
        sheet = book.add_worksheet("a & b")
        style = book.add_format({"num_format": code})
        sheet.write_blank(3, 0, None, style)
        sheet.write_formula(3, 1, '=""', None, "")
        sheet.write_row(1, 2, ["x", None, "z"])
        sheet.write_column(2, 2, values, style)
        sheet.write_column(2, 4, np.arange(len(values)) % 7 + 0.25)
    return path


def day(text):
    return (dt.date.fromisoformat(text) - dt.date(1970, 1, 1)).days


@pytest.mark.parametrize(
    ("spell", "value"),
    [
        (lambda i: f"{i}.50-" if i % 2 else f"{i}.50", lambda i: -i - 0.5 if i % 2 else i + 0.5),
        (lambda i: f"(${i}.50)" if i % 2 else "$1,200", lambda i: -i - 0.5 if i % 2 else 1200),
        (lambda i: f"EUR {i}.25", lambda i: i + 0.25),
        (lambda i: f"R$ {i + 1}.000,25", lambda i: 1000 * i + 1000.25),
        (
            lambda i: f"${i}.5M" if i % 2 else f"${i}K",
            lambda i: (i + 0.5) * 1e6 if i % 2 else i * 1e3,
        ),
        (lambda i: f"{i % 3 * 5}%", lambda i: i % 3 * 5),
        (lambda i: "00" if i == 9 else str(97 * i), lambda i: 0 if i == 9 else 97 * i),
        (lambda i: "050" if i == 9 else str(97 * i), lambda i: 50 if i == 9 else 97 * i),
        (lambda i: "6:00:00" if i % 2 else "06:00", lambda i: 21600),
        (lambda i: f"{i % 12 or 12}:30 PM", lambda i: 3600 * (i % 12 + 12.5)),
        (lambda i: f"{i}:05:38", lambda i: 3600 * i + 338),
        (lambda i: f"1:{i:02d}.5", lambda i: 60.5 + i),
        (lambda i: str(pd.Timedelta(hours=i - 5)), lambda i: 3600 * (i - 5)),
        (lambda i: f"202402{i % 28 + 1:02d}", lambda i: day("2024-02-01") + i % 28),
    ],
    ids=lambda function: str(function(1)),
)
def test_quantities_as_people_write_them(save, spell, value):
    path = save([spell(i) for i in ROWS])
    schema, notices, cells = learn(path)
    assert not notices
    np.testing.assert_array_equal(cells.numbers[:, 0], [value(i) for i in ROWS])
    np.testing.assert_array_equal(score(schema, path).numbers, cells.numbers)
    column = schema.numeric[0]
    again = column.read(pd.Series(column.restore(cells.numbers[:, 0])))[0]
    np.testing.assert_array_equal(again, cells.numbers[:, 0])


@pytest.mark.parametrize(
    ("spell", "kind", "notice"),
    [
        (
            lambda i: f"{i}'{i % 12}\"",
            "left out",
            "quantities in a spelling that is not understood",
        ),
        (lambda i: f"{i % 15} to {i % 15 + 5}", "category", "looks like numbers"),
        (lambda i: f"{i % 5:03d}", "category", "looks like numbers"),
        (lambda i: ["1", "1,4", "2", "2,3", "1,2,5"][i % 5], "category", "looks like numbers"),
        (lambda i: f"{i % 5 + 1},{i % 4 + 6}", "category", "looks like numbers"),
        (lambda i: "<0.05" if i % 5 < 3 else f"{i}.5", "number", '"<0.05" is read as 0.05'),
        (lambda i: "<0.05" if i % 10 == 0 else f"{i}.5", "number", '"<0.05" is read as 0.05'),
        (lambda i: ["<1", ">20", *range(1, 21)][i % 22], "number", '"<1" is read as 1'),
        (lambda i: 1_700_000_000 + 5000 * i, "date", "Unix time"),
        (lambda i: i, "left out", "a row number"),
        (lambda i: "", "left out", "no values"),
    ],
    ids=range(11),
)
def test_a_guess_that_loses_information_names_the_column_and_the_option(save, spell, kind, notice):
    path = save([spell(i) for i in ROWS])
    schema, notices, cells = learn(path)
    assert schema.describe()[0][1] == kind
    assert notice in notices
    assert '"x"' in notices
    assert "--" in notices
    np.testing.assert_array_equal(score(schema, path).codes, cells.codes)
    assert not learn(path, columns={"x": "ignore"})[1]


@pytest.mark.parametrize("every", [10, 1.5])
def test_a_marker_among_numbers_is_refused_however_common(save, every):
    path = save(["ND" if i % every < 1 else i + 0.5 for i in ROWS])
    with pytest.raises(InputError, match=r'Row 0.*"ND" is not a number.*--missing'):
        learn(path)
    assert learn(path, missing="ND")[0].describe()[0][1] == "number"


@pytest.mark.parametrize("other", ["2,5", "n.a."])
def test_a_number_that_ends_at_its_comma_is_unreadable_beside_any_cell(save, other):
    schema = learn(save([1.5, 2.5]))[0]
    assert list(score(schema, save(["12,", "1,5", "3,5", other], ";")).unreadable) == [0]


def test_minutes_beside_hours_are_refused(save):
    with pytest.raises(InputError, match=r'"59:30" beside "1:02:10"'):
        learn(save(["59:30", "1:02:10", "12:00"]))


def test_a_bare_number_is_no_clock_time(save):
    schema = learn(save([f"{i % 24}:15" for i in ROWS]))[0]
    assert list(score(schema, save(["6", "6:00"])).unreadable) == [0]
    assert schema.numeric[0].show(22500) == "6:15:00"


def test_a_saved_models_clock_categories_match_any_spelling(save, tmp_path):
    schema = learn(save(["6:00:00", "14:00:00", "6:00:00"]), columns={"x": "category"})[0]
    path = workbook(tmp_path / "t.xlsx", [14 / 24, 0.25], "hh:mm:ss")
    assert score(schema, path).codes[:, 0].tolist() == [1, 0]


@pytest.mark.parametrize("code", ["0.0%", "0%", "#,##0.00%;[Red]-0%"])
def test_a_workbooks_per_cents_score_like_text(save, tmp_path, code):
    percents = np.arange(N) * 1.5 + 0.1
    text = save([f"{value:.1f}%" for value in percents])
    book = workbook(tmp_path / "t.xlsx", percents / 100, code)
    for fitted, scored in ((text, book), (book, text)):
        schema = learn(fitted)[0]
        np.testing.assert_allclose(score(schema, scored).numbers[:, 0], percents)


def test_a_model_that_learnt_a_workbooks_fractions_keeps_them(save, tmp_path):
    fractions = np.arange(N) / 80
    schema = learn(save(fractions))[0]
    book = workbook(tmp_path / "t.xlsx", fractions, "0.00%")
    for path in (book, save([f"{100 * value:.2f}%" for value in fractions])):
        with pytest.warns(DemurWarning, match="50% is read as 0.5"):
            np.testing.assert_array_equal(score(schema, path).numbers[:, 0], fractions)


def test_a_per_cent_sign_that_is_only_printed_changes_nothing(tmp_path):
    assert read_table(workbook(tmp_path / "t.xlsx", [43.1, 5], '0.0"%"')).x.tolist() == [43.1, 5]


def test_merged_cells_hold_for_every_row_that_they_span(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["site", "depth", "y"])
        sheet.merge_range(1, 0, 3, 0, "north")
        sheet.merge_range(3, 1, 4, 1, "")
        sheet.write_column(1, 1, [1, 2, 3])
        sheet.write_column(1, 2, [5, 6, 7, 8])
    frame = read_table(tmp_path / "t.xlsx").fillna("blank")
    assert frame.site.tolist() == ["north", "north", "north", "blank"]
    assert frame.depth.tolist() == [1, 2, 3, 3]


@pytest.mark.parametrize("second", ["", '"{""ImportId"":""QID1""}","{""ImportId"":""QID2""}"\n'])
def test_a_surveys_questions_are_not_answers(tmp_path, second):
    text = f"Q1,Q2\nDo you like it?,Would you come back?\n{second}" + "yes,no\nno,yes\n" * 15
    (tmp_path / "t").write_text(text)
    with pytest.warns(DemurWarning, match="describes the columns"):
        assert read_table(tmp_path / "t").Q2.tolist() == ["no", "yes"] * 15


def test_missing_values_are_matched_by_value_and_remembered(save):
    schema, _, cells = learn(save(["-999.00", "-9.99e2", "3.5", "4"]), missing=[-999])
    assert np.isnan(cells.numbers[:, 0]).tolist() == [True, True, False, False]
    assert np.isnan(score(schema, save(["-999,0", "2,5"], ";")).numbers[0, 0])
    assert np.isnan(schema.read({"x": [-999], "z": [1]}).numbers[0, 0])
    schema = learn(save(["a", "b", "refused"]), missing="refused")[0]
    assert schema.read({"x": ["refused", "a"], "z": [1, 1]}).codes[:, 0].tolist() == [MISSING, 0]


def test_na_can_be_a_label(save):
    path = save(["NA", "EU", "NA", ""])
    with pytest.warns(DemurWarning, match='"x", "NA" is read as a label.*--missing NA'):
        schema = learn(path)[0]
    assert score(schema, path).codes[:, 0].tolist() == [0, 1, 0, MISSING]
    assert read_table(path, missing="NA").x.count() == 1
    schema = learn(path, not_missing="NA")[0]
    assert score(schema, path).codes[:, 0].tolist() == [0, 1, 0, MISSING]
    labels = read_target(read_table(path, not_missing="NA"), "x")[0]
    assert labels.tolist() == as_classes(labels, np.array(["EU", "NA"])).tolist()
    assert labels.tolist() == ["NA", "EU", "NA", None]
    with pytest.warns(DemurWarning, match='"n/a"'):
        load_table(save(["low", "n/a"]), ReadOptions(), targets=["x"])


def test_two_digit_years(save):
    path = save(["25/03/45", "17/06/80"])
    with pytest.warns(DemurWarning, match=r'"x".*1881 to 1980.*--last-year.*year-first'):
        assert read_table(path).x[0].year == 1945
    schema, _, cells = learn(path, last_year=2025)
    assert cells.numbers[:, 0].tolist() == [day("1945-03-25"), day("1980-06-17")]
    assert score(schema, save(["13/01/30"])).numbers[0, 0] == day("1930-01-13")
    schema, _, cells = learn(
        save(["24-03-15", "99-12-31"]), date_order="year-first", last_year=2030
    )
    assert cells.numbers[:, 0].tolist() == [day("2024-03-15"), day("1999-12-31")]
    assert score(schema, save(["25-01-14"])).numbers[0, 0] == day("2025-01-14")
    assert "1881 to 1980" in notices_of({"d": ["25/03/45", "17/06/80"]})[0]


def test_the_model_knows_its_date_order_and_a_file_can_prove_another(save):
    schema = learn(save(["13/01/2024", "14/01/2024"]))[0]
    with pytest.warns(DemurWarning, match="is read day-first"):
        assert score(schema, save(["03/04/2024"])).numbers[0, 0] == day("2024-04-03")
    other = save(["03/04/2024", "03/14/2024", "03/15/2024"])
    assert score(schema, other).numbers[0, 0] == day("2024-03-04")
    with pytest.warns(DemurWarning, match="is read day-first"):
        cells = score(schema, save(["03/04/2024"] * 20 + ["03/14/2024"]))
    assert (cells.numbers[0, 0], list(cells.unreadable)) == (day("2024-04-03"), [20])


def test_unix_time_in_another_unit_is_unreadable():
    schema = infer({"timestamp": [1.7e9, 1.7e9 + 60]}, np.arange(2))
    cells = schema.read({"timestamp": [86400 * 20_000, 86400e3 * 20_000, "2024-10-04"]})
    assert (cells.numbers[[0, 2], 0].tolist(), list(cells.unreadable)) == ([20_000] * 2, [1])


def test_a_model_of_whole_numbers_settles_a_lone_thousands_mark(save):
    schema = learn(save([3750, 4100, 2900]))[0]
    for cell, separator in (("3,750", ","), ("3.750", ";")):
        assert score(schema, save([cell], separator, z=[1])).numbers[0, 0] == 3750


def test_targets_that_are_quantities_never_become_classes(save):
    amounts = read_table(save([f"${i}.5M" if i % 2 else f"${i}K" for i in ROWS]))
    y, task, _ = read_target(amounts, "x")
    assert (task, y[1], y[2]) == ("regression", 1.5e6, 2e3)
    assert read_target(pd.DataFrame({"y": ["0:30", "1:00"]}), "y")[0].tolist() == [1800, 3600]
    heights = pd.DataFrame({"y": [f"{i} ft {i % 12}" for i in ROWS]})
    with pytest.raises(InputError, match=r"60 different labels.*--task classification"):
        read_target(heights, "y")
    assert read_target(heights, "y", "classification")[1] == "classification"
    with pytest.warns(DemurWarning, match="look like numbers"):
        read_target(pd.concat([heights] * 3), "y")


def test_a_folder_of_parquet_parts(tmp_path):
    frame = pd.DataFrame({"x": [1.5, 2.5, 3.5], "town": ["a b", "a b", "c"], "year": [1, 2, 2]})
    frame.to_parquet(tmp_path / "t", partition_cols=["town", "year"])
    (tmp_path / "t" / "_SUCCESS").touch()
    assert read_table(tmp_path / "t").to_dict("list") == frame.to_dict("list")
    frame[["x"]].to_parquet(tmp_path / "t" / "z.parquet")
    with pytest.raises(InputError, match=r"z\.parquet has other columns"):
        read_table(tmp_path / "t")


def pass_through(path, output, schema):
    with open_table(path, schema=schema) as table, table_writer(output) as write:
        for written, _ in table.stream(typed=True):
            write(written)
    return output


def test_unused_columns_pass_through_as_written(save, tmp_path):
    schema = learn(save([1.5, 2]))[0]
    texts = {"phone": ["+4915112345678", "+12"], "version": ["1.10", "2"], "well": ["1E5", "2E3"]}
    texts |= {"tags": ["1,2", "3"], "land": ["NA", "1"], "long": ["9007199254740993", "1"]}
    path = save(["1.50", "2.00"], **texts, count=["1", ""], share=["0.5", "2.0"])
    frame = pd.read_parquet(pass_through(path, tmp_path / "o.parquet", schema))
    assert frame[list(texts)].to_dict("list") == texts
    assert frame[["x", "count", "share"]].iloc[0].tolist() == [1.5, 1, 0.5]


def test_a_parquet_index_passes_through_and_is_no_input(tmp_path):
    frame = pd.DataFrame({"x": [1.5, 2.5]}, index=["ann", "bo"])
    frame.to_parquet(tmp_path / "t.parquet")
    schema = learn(tmp_path / "t.parquet")[0]
    assert schema.names == ("x",)
    written = pd.read_parquet(pass_through(tmp_path / "t.parquet", tmp_path / "o.parquet", schema))
    assert written.to_dict() == frame.to_dict()


# Properties, on seeded tables with a column of each kind.

SLIPS = ["1,3", "2,5", "1.234,5", "1,234,567", "0.5", "00", "007", "n/a", "x", "<5", "04/13/2024"]
SLIPS += ["13/04/2024", "12:30", "5%", "$3", "12345678901234567", "20240131", "-999", ""]


def typed_table(seed):
    random = np.random.default_rng(seed)
    days = pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(0, 700, N), "D")
    return pd.DataFrame(
        {
            "weight": random.integers(1001, 9000, N) / 1000,
            "income": random.integers(100, 90_000, N),
            "rate": random.integers(0, 1000, N) / 10,
            "start": [dt.time(hour, 30) for hour in random.integers(0, 24, N)],
            "took": pd.to_timedelta(random.integers(0, 200_000, N), "s"),
            "day": days,
            "shop": random.choice(["north", "south", "east"], N),
        }
    )


def as_text(table, date_format="%d/%m/%Y"):
    return table.assign(
        weight=table.weight.map("{:.3f}".format),
        rate=table.rate.map("{:.1f}%".format),
        took=[
            f"{s // 3600}:{s // 60 % 60:02d}:{s % 60:02d}" for s in table.took // pd.Timedelta("1s")
        ],
        day=table.day.dt.strftime(date_format),
    ).astype(str)


def values_of(cells):
    return np.c_[cells.numbers, cells.codes]


@pytest.fixture(params=range(3))
def case(request, tmp_path):
    """A table as text in one of several locales, how to save it, and a generator."""
    seed = request.param
    table = as_text(typed_table(seed), ["%d/%m/%Y", "%m/%d/%Y"][seed % 2])
    separator = ",\t;"[seed]
    if separator == ";":
        table = table.replace(r"\.", ",", regex=True)
        table["income"] = [f"{int(value):,}".replace(",", ".") for value in table.income]

    def write(table):
        table.to_csv(tmp_path / "t", sep=separator, index=False)
        return tmp_path / "t"

    with warnings.catch_warnings(action="ignore"):
        yield table, write, np.random.default_rng(seed)


@pytest.mark.filterwarnings("ignore::demur.errors.DemurWarning")
def test_one_cell_never_changes_how_another_is_read(case):
    table, write, random = case
    schema, _, cells = learn(write(table))
    loaded = read_table(write(table))
    for slip in SLIPS:
        changed, row, name = table.copy(), random.integers(N), random.choice(table.columns)
        changed.loc[row, [name, "weight"][random.integers(2)]] = slip
        path, others = write(changed), np.arange(N) != row
        np.testing.assert_array_equal(
            values_of(score(schema, path))[others], values_of(cells)[others]
        )
        assert read_table(path)[others].to_dict("list") == loaded[others].to_dict("list"), slip


@pytest.mark.filterwarnings("ignore::demur.errors.DemurWarning")
def test_an_unused_column_never_changes_how_another_is_read(case):
    table, write, _ = case
    schema, _, cells = learn(write(table))
    for slip in SLIPS[:5] + SLIPS[10:12]:
        path = write(table.assign(extra=slip))
        np.testing.assert_array_equal(values_of(score(schema, path)), values_of(cells))
        assert learn(path, columns={"extra": "ignore"})[0].numeric == schema.numeric


def test_the_order_of_the_rows_never_changes_how_they_are_read(case):
    table, write, random = case
    table = pd.concat([table] * 5, ignore_index=True)
    table["row"] = range(len(table))
    table["mixed"] = [str(3 * i) if i < 210 else "<1" for i in range(len(table))]
    table["stamp"] = 1_700_000_000 + 3600 * table.row
    schema, notices, cells = learn(write(table))
    for order in (random.permutation(len(table)), table.index[::-1], table.day.argsort()):
        other = learn(write(table.iloc[order]))
        assert (asdict(other[0]), other[1]) == (asdict(schema), notices)
        np.testing.assert_array_equal(values_of(other[2]), values_of(cells)[order])


def as_workbook(table):
    with xlsxwriter.Workbook(buffer := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, table.columns)
        codes = {"rate": "0.0%", "start": "h:mm", "took": "[h]:mm:ss", "day": "dd/mm/yyyy"}
        stored = table.assign(rate=table.rate / 100, took=table.took / pd.Timedelta("1D"))
        for column, name in enumerate(table):
            style = book.add_format({"num_format": codes.get(name, "General")})
            sheet.write_column(1, column, stored[name].tolist(), style)
    return buffer.getvalue()


@pytest.mark.parametrize("seed", range(3))
def test_csv_excel_and_parquet_are_read_alike(tmp_path, seed):
    table = typed_table(seed)
    paths = [tmp_path / name for name in ("t.csv", "t.xlsx", "t.parquet")]
    as_text(table).to_csv(paths[0], index=False)
    paths[1].write_bytes(as_workbook(table))
    table.assign(rate=as_text(table).rate).to_parquet(paths[2])
    expected = values_of(learn(paths[0])[2])
    assert expected[:, 4].tolist() == table.took.dt.total_seconds().tolist()
    for fitted in paths:
        schema = learn(fitted)[0]
        for scored in paths:
            np.testing.assert_array_equal(values_of(score(schema, scored)), expected)
