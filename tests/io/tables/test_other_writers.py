"""Parquet files and workbooks as Spark, Dask, scripts and LibreOffice write them."""

import datetime as dt
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from demur import InputError, read_table
from demur.data.table_file import open_table
from demur.io.tables.writing import table_writer
from tests.schemas import infer


def test_sparks_time_stamps_reach_from_the_year_1_to_9999(tmp_path):
    ends = [dt.datetime(2024, 5, 1), dt.datetime(9999, 12, 31), dt.datetime(1, 1, 1)]
    pq.write_table(pa.table({"end": ends}), tmp_path / "t", use_deprecated_int96_timestamps=True)
    assert read_table(tmp_path / "t").end.tolist() == ends


def test_parts_are_read_in_counting_order_and_in_types_that_hold_them_all(tmp_path):
    amounts = [*range(10), 0.5, None]
    (folder := tmp_path / "rows").mkdir()
    for part, amount in enumerate(amounts):
        pd.DataFrame({"part": [part], "x": [amount]}).to_parquet(folder / f"part.{part}.parquet")
    with open_table(folder, None) as table, table_writer(tmp_path / "o.parquet") as write:
        for written, _ in table.stream(typed=True):
            write(written)
    expected = pd.DataFrame({"part": range(12), "x": amounts})
    pd.testing.assert_frame_equal(read_table(folder), expected)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "o.parquet"), expected)

    pd.DataFrame({"part": [12], "x": ["many"]}).to_parquet(folder / "part.12.parquet")
    with pytest.raises(InputError, match=r"part\.12\.parquet has other types"):
        read_table(folder)


def by_xlsxwriter(path, rows):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)


def by_openpyxl(path, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)


@pytest.mark.parametrize("write", [by_xlsxwriter, by_openpyxl])
def test_formulas_without_results_are_no_values(tmp_path, write):
    path = tmp_path / "t.xlsx"
    write(path, [["price", "twice"], [1.5, "=2*A2"], [2.5, "=2*A3"]])
    with pytest.raises(InputError, match=r'Line 2, column "twice".*"=2\*A2".*without its result'):
        read_table(path)
    assert read_table(path, columns={"twice": "ignore"}).price.tolist() == [1.5, 2.5]
    schema = infer({"price": [1.5, 2.5], "twice": [3.5, 5.5]})
    with open_table(path, schema) as table:
        assert list(schema.read(table.load()).unreadable) == [0, 1]


@pytest.mark.filterwarnings("ignore:.*taken for totals")
def test_formulas_with_results_or_outside_the_data_are_fine(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["shop", "price", "twice"])
        for row, price in enumerate([0, 2.5], 1):
            sheet.write_row(row, 0, ["north", price])
            sheet.write_formula(row, 2, f"=2*B{row + 1}", None, 2 * price)
        sheet.write_row(3, 0, ["Total", "=SUM(B2:B3)"])
    assert read_table(tmp_path / "t.xlsx").twice.tolist() == [0, 5]


def test_opendocument_durations_and_per_cents_keep_their_values(tmp_path):
    def cell(kind, attribute, value):
        return f'<table:table-cell office:value-type="{kind}" office:{attribute}="{value}"/>'

    rows = [cell("string", "string-value", "took") + cell("string", "string-value", "share")]
    for took in ("PT01H30M00S", "PT26H05M38S", "PT100H00M00.5S"):
        rows.append(cell("time", "time-value", took) + cell("percentage", "value", 0.5))
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(tmp_path / "t.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f'<table:table table:name="a">{body}</table:table>')
    table = read_table(tmp_path / "t.ods")
    assert infer(table).read(table).numbers.tolist() == [[5400, 0.5], [93938, 0.5], [360000.5, 0.5]]
