"""Text files with stray quotes, without a header, with totals among the rows, or cut off."""

import pandas as pd
import pytest

from demur import DemurWarning, InputError, collect_notices, read_table
from demur.io.tables import totals

pytestmark = pytest.mark.filterwarnings("error::demur.errors.DemurWarning")
TEXTS = [f"the parcel for order {300 + i} came late" for i in range(30)]


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "t").write_bytes(content.encode())
        return read_table(tmp_path / "t", **options)

    return read


def lines(rows, separator):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def texts_with(changes):
    return [changes.get(row, text) for row, text in enumerate(TEXTS)]


SWALLOWING = {3: '"Handle with care was on the box', 20: 'the screen is 24"'}


@pytest.mark.parametrize("separator", "\t|")
@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    "changes",
    [SWALLOWING, {8: '"Soon" is what you said'}, {0: '"never closed'}, {5: '"a', 6: '"b', 29: '"'}],
    ids=range(4),
)
def test_stray_quotes_are_text(read, changes, step, separator):
    texts = texts_with(changes)
    rows = [("n", "text"), *enumerate(texts)]
    with pytest.warns(DemurWarning, match="quote that encloses no cell.*--quote double"):
        table = read(lines((row[::step] for row in rows), separator))
    assert table.text.tolist() == texts
    assert table.n.tolist() == list(range(30))


def test_a_stray_quote_far_down_changes_no_other_row(read):
    start = 'n\ttext\n0\t"two\nlines"\n' + "1\tplain\n" * 20_000
    with pytest.warns(DemurWarning, match="Line 20004 has a quote"):
        table = read(start + '2\t"open\n3\tshut"\n')
    assert table.text.iloc[[0, -2, -1]].tolist() == ["two\nlines", '"open', 'shut"']


def test_a_short_row_between_two_stray_quotes_hides_neither(read):
    rows = [(n, "x", text) for n, text in enumerate(texts_with(SWALLOWING))]
    rows[10] = (10, "x")
    with collect_notices():
        assert read(lines([("n", "kind", "text"), *rows], "\t")).n.tolist() == list(range(30))


def test_a_quote_that_joins_the_lines_of_one_column_is_refused(read):
    content = lines([["text"], *zip(texts_with(SWALLOWING), strict=True)], "")
    with pytest.raises(InputError, match=r"joins 18 lines.*--quote none"):
        read(content)
    assert read(content, quote="none").text.tolist() == texts_with(SWALLOWING)


@pytest.mark.parametrize("changes", [SWALLOWING, {8: '"Soon" is what you said'}], ids=range(2))
def test_stray_quotes_between_commas_are_refused_until_the_option_is_given(read, changes):
    content = lines([("n", "text"), *enumerate(texts_with(changes))], ",")
    with pytest.raises(InputError, match="--quote none"):
        read(content)
    assert read(content, quote="none").text.tolist() == texts_with(changes)


def test_real_cells_may_span_lines_that_look_like_rows(read):
    assert len(read('n,text\n1,"a\nb, c\nd, e"\n2,"f, g"\n')) == 2
    assert len(read('n\ttext\n1\t"a\nb\tc"\n', quote="double")) == 1


FILMS = ["Slow, dull and too long.", "I would see it again.", "The plot, the cast, all fell flat."]


@pytest.mark.parametrize(
    ("rows", "separator"),
    [
        ([(FILMS[i % 3], i % 2) for i in range(30)], "\t"),
        ([(FILMS[0], i % 2) for i in range(30)], "\t"),
        ([(["ham", "spam"][i % 2], text) for i, text in enumerate(TEXTS)], "\t"),
        ([(text,) for text in TEXTS], ""),
        ([(FILMS[i % 3],) for i in range(30)], ""),
        ([("pe"[i % 2], "xbf"[i % 3]) for i in range(30)], ","),
    ],
    ids=range(6),
)
def test_texts_without_a_header_keep_their_first_row(read, rows, separator):
    with pytest.warns(DemurWarning, match="looks like data.*--header-line 1"):
        table = read(lines(rows, separator))
    assert list(table.itertuples(index=False, name=None)) == rows


@pytest.mark.parametrize("name", ["text", "Customer review text", "What did you think of it?"])
def test_a_name_above_texts_is_the_header(read, name):
    assert read(lines([[name], *zip(TEXTS, strict=True)], "")).to_dict("list") == {name: TEXTS}


def test_a_label_may_name_its_own_column(read):
    rows = [(text, ["ham", "spam"][i % 2]) for i, text in enumerate(TEXTS)]
    assert list(read(lines([("text", "spam"), *rows], ";"))) == ["text", "spam"]


@pytest.mark.parametrize("spelling", ["{}\t{} {}\n", "{}\t{}   {}\n", "{} {}\t{}\n"])
def test_a_tab_and_spaces_both_part_columns(read, spelling):
    rows = [(7 * i + 5, i % 4, 30.125 - i) for i in range(20)]
    with pytest.warns(DemurWarning, match="looks like data"):
        table = read("".join(spelling.format(*row) for row in rows))
    assert list(table.itertuples(index=False, name=None)) == rows


def test_spaces_inside_a_cell_part_nothing(read):
    assert read("n\tphone number\n1\t030 12345\n2\t040 67890\n").shape == (2, 2)
    assert read("7\t1 234\n3\t12 500\n", header_line=0).x1.tolist() == [1234, 12500]


GROUPS = {"north": [(120, 1250.5), (80, 990.25), (45, 7.5)], "south": [(7, 3100.0), (61, 40.75)]}
SALES = [(region, *row) for region, rows in GROUPS.items() for row in rows]


@pytest.mark.parametrize("separator", ",;")
@pytest.mark.parametrize("is_above", [False, True])
@pytest.mark.parametrize("label", ["Total", "{} Total", "Subtotal {}"])
def test_totals_among_the_rows_are_skipped(read, label, is_above, separator, monkeypatch):
    monkeypatch.setattr(totals, "_CHUNK_ROWS", 4)
    rows = []
    for region, group in GROUPS.items():
        rows += [(region, *row) for row in group]
        rows.append((label.format(region), "", sum(sales for _, sales in group)))
    rows.append(("Grand Total", "", sum(row[2] for row in SALES)))
    step = -1 if is_above else 1
    content = lines([("region", "visitors", "sales"), *rows[::step]], separator)
    with pytest.warns(DemurWarning, match=r"Skipped 3 row\(s\) of totals"):
        table = read(content.replace(".", ",") if separator == ";" else content)
    assert list(table.itertuples(index=False, name=None)) == SALES[::step]


def test_a_row_that_is_only_named_total_is_data(read):
    firms = pd.DataFrame({"firm": ["Shell", "BP", "Total"] * 9, "price": range(100, 127)})
    pd.testing.assert_frame_equal(read(firms.to_csv(index=False)), firms)


def test_a_file_that_is_cut_off_is_refused(read):
    with pytest.raises(InputError, match="cut off: line 4 stops after 2 of 3 cells"):
        read("z,area,floor\n0.1,120,3\n0.2,250,1\n0.0,35")


def test_a_last_line_may_lack_its_end(read):
    assert read("z,area,floor\n0.1,120,3\n0.0,352,4").shape == (2, 3)
    with pytest.warns(DemurWarning, match="Line 3 has only 2 of 3"):
        assert read("z,area,floor\n0.1,120,3\n0.2,250\n0.0,35").shape == (3, 3)


@pytest.mark.parametrize("content", ['{"a": 1}\n{"a": 2}', '[{"a": 1},\n{"a": 2}]'])
def test_json_in_a_markdown_fence(read, content):
    assert read(f"```json\n{content}\n```\n").a.tolist() == [1, 2]
