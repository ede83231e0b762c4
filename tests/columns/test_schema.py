import datetime as dt
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from demur import limits
from demur.columns.categories import MISSING, UNSEEN
from demur.columns.date_spellings import parse_date
from demur.columns.frames import as_frame
from demur.columns.schema import Schema
from demur.errors import InputError
from demur.tasks.target_column import as_classes, read_target
from tests.schemas import infer, notices_of

pytestmark = pytest.mark.filterwarnings("ignore::demur.errors.DemurWarning")
N = 300
RANDOM = np.random.default_rng(0)
NOISE = RANDOM.normal(size=N)
DAYS = pd.date_range("2021-01-01", periods=N)


def kind_of(name, values, **options):
    return infer({name: values, "noise": NOISE}, **options).describe()[0][1]


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("Unnamed: 0", np.arange(N), "left out"),
        ("n", RANDOM.permutation(N) + 1, "left out"),
        ("PassengerId", RANDOM.choice(10**6, N, replace=False), "left out"),
        ("customer", [f"C{i:05d}" for i in RANDOM.permutation(N)], "left out"),
        ("when", DAYS, "date"),
        ("when", DAYS.strftime("%d %b %Y"), "date"),
        ("t", 1_700_000_000 + np.cumsum(RANDOM.integers(1, 900, N)), "date"),
        ("note", [f"this is what we saw on visit {i % 120}" for i in range(N)], "left out"),
        ("clock", [f"{i % 24}:{i % 20:02d}" for i in range(N)], "number"),
        ("Datum", DAYS.strftime("%Y%m%d").astype(int), "date"),
        ("logged", DAYS.strftime("%Y%m%d%H%M"), "date"),
        ("created_at", 1.7e12 + np.abs(NOISE) * 1e9, "date"),
        ("user id", 1_700_000_000 + np.arange(N) ** 2, "left out"),
        ("revenue", (2e7 + 3e5 * NOISE).round(), "number"),
        ("sample number", np.arange(N) % 100 + 1, "left out"),
        ("season", [f"{2000 + i % 11}/{i % 11 + 1:02d}" for i in range(N)], "category"),
        ("month", [f"2008-{i % 12 + 1:02d}" for i in range(N)], "date"),
        ("animal", [f"{300 + i % 40}{'A' if i % 40 < 5 else ''}" for i in range(N)], "category"),
        ("grade", ["U" if i < 12 else str(i % 4) for i in range(N)], "category"),
        ("nothing", [None] * N, "left out"),
        ("nothing", ["?"] * N, "left out"),
        ("depth", np.sort(NOISE), "number"),
        ("fnlwgt", RANDOM.choice(10**6, N, replace=False), "number"),
        ("income", np.sort(RANDOM.choice(10**6, N, replace=False)), "number"),
        ("year", np.sort(RANDOM.integers(2007, 2010, N)), "number"),
        ("number of rooms", RANDOM.integers(1, 9, N), "number"),
        ("heat index", RANDOM.choice(1000, N, replace=False), "number"),
        ("constant", [1.5] * N, "number"),
        ("spelled", [str(value) for value in NOISE], "number"),
        ("price", [f"${value:.2f}" for value in np.abs(NOISE)], "number"),
        ("laid", RANDOM.permutation(DAYS.strftime("%d/%m/%Y")), "date"),
        ("zip", RANDOM.choice(["007", "012", "120"], N), "category"),
        ("doors", RANDOM.choice(["2", "4", "more"], N), "category"),
        ("term", RANDOM.choice(["36 months", "60 months"], N), "category"),
        ("version", RANDOM.choice(["1.2.10", "1.3.11"], N), "category"),
        ("flag", NOISE > 0, "category"),
        ("coded", pd.Categorical(RANDOM.integers(0, 4, N)), "category"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_guesses(name, values, kind):
    assert kind_of(name, values) == kind
    shuffled = pd.Series(values).sample(frac=1, random_state=0).reset_index(drop=True)
    assert kind_of(name, shuffled) == kind


def test_guesses_can_be_overridden():
    assert kind_of("id", np.arange(N), kinds={"ID": "number"}) == "number"
    assert kind_of("size", np.arange(N) % 3, kinds={"size": "category"}) == "category"
    assert kind_of("day", 20240101 + np.arange(N) % 28, kinds={"day": "date"}) == "date"
    assert kind_of("x", NOISE, kinds={"x": "ignore"}) == "left out"
    with pytest.raises(InputError, match='closest name is "size"'):
        kind_of("size", NOISE, kinds={"sise": "number"})


def test_arrays_and_only_columns_keep_their_counters():
    assert infer(np.c_[np.arange(N), NOISE]).used == ("x0", "x1")
    assert infer({"x": np.arange(N)}).used == ("x",)


@pytest.mark.parametrize("stray", ["3750 g", "inf", "#DIV/0!", "1_000", "10²", np.inf])
def test_stray_text_is_refused_at_fit_and_reported_at_scoring(stray):
    dirty = pd.DataFrame({"mass": [*NOISE[:7], stray, *NOISE[8:]]})
    with pytest.raises(InputError, match=r'Row 7 .*column "mass"'):
        infer(dirty)
    cells = infer({"mass": NOISE}).read(dirty)
    assert cells.unreadable == {7: [("mass", str(stray))]}
    np.testing.assert_array_equal(cells.numbers[:, 0], np.where(np.arange(N) == 7, np.nan, NOISE))


def test_decimal_commas_in_a_frame_are_numbers():
    table = {"x": [f"{value:.2f}".replace(".", ",") for value in NOISE]}
    np.testing.assert_allclose(infer(table).read(table).numbers[:, 0], NOISE, atol=0.005)


def test_a_stray_decimal_comma_is_refused_at_fit_and_read_by_its_value_at_scoring():
    dirty = pd.DataFrame({"mass": [*NOISE[:7], "12,5", *NOISE[8:]]})
    with pytest.raises(InputError, match=r'Row 7 .*column "mass"'):
        infer(dirty)
    assert infer({"mass": NOISE}).read(dirty).numbers[7, 0] == 12.5


@pytest.mark.parametrize(
    ("training", "cell", "value"),
    [
        (["1,183.16", "20.50"], "1,250", 1250),
        (["1.183,16", "20,50"], "1.250", 1250),
        (["1.183,16", "20,50"], "1,250", 1.25),
        (["83,16", "20,50"], "1.250", 1.25),
        ([3750, 4100], "1,250", 1250),
        ([37.5, 41.25], "1,250", np.nan),
    ],
)
def test_a_cell_with_two_meanings_is_read_as_training_cells_were_written(training, cell, value):
    cells = infer({"x": training}).read({"x": [cell]})
    np.testing.assert_equal(cells.numbers[0, 0], value)
    assert bool(cells.unreadable) == np.isnan(value)


def test_categories_come_from_training_rows_most_frequent_first():
    frame = as_frame({"c": ["b", "a", "None", "None", "?", "held out"]})
    schema = infer(frame, np.arange(5))
    assert schema.categorical[0].categories == ("None", "a", "b")
    cells = schema.read({"c": [" A ", "none", "n/a", None, "held out"]})
    assert cells.codes[:, 0].tolist() == [1, 0, MISSING, MISSING, UNSEEN]
    assert cells.unseen == {(4, 0): "held out"}


def test_spellings_of_a_category():
    table = {"n": [1, 1, 2.5], "b": [True, True, False], "gene": ["AA", "AA", "aa"]}
    schema = infer(table, kinds={"n": "category"})
    new = {"n": ["1.0", 1, "2,5"], "b": ["true", 1, "FALSE"], "gene": ["AA", "aa", "Aa"]}
    assert schema.read(new).codes.tolist() == [[0, 0, 0], [0, 0, 1], [1, 1, UNSEEN]]
    stray = infer({"sex": ["male"] * 9 + ["Male", "Biscoe\u0308", "Biscoë"]})
    assert stray.categorical[0].categories == ("male", "Biscoë")


def test_columns_are_matched_by_name_or_position():
    schema = infer({"bill length": [1.0, 2.0], "mass": [3.0, 4.0]})
    assert schema.read({"extra": [0], "MASS ": [5], "Bill_Length": [6]}).numbers.tolist() == [
        [6, 5]
    ]
    assert schema.read([[6, 5]]).numbers.tolist() == [[6, 5]]
    with pytest.raises(InputError, match=r'no column "mass".*closest name is "mas"'):
        schema.read({"bill length": [1], "mas": [2]})
    with pytest.raises(InputError, match="could be"):
        schema.read({"bill length": [1], "Mass": [2], "MASS": [3]})
    with pytest.raises(InputError, match="X has 1 features, but demur is expecting 2"):
        schema.read([[1]])
    with pytest.raises(InputError, match='no column "X"'):
        infer({"x": [1, 2], "X": [3, 5]}).read({"x": [1]})


def test_polars_reads_as_pandas_does():
    table = {
        "x": [1.5, None, float("nan")],
        "c": ["a", None, "b"],
        "b": [True, None, False],
        "d": [dt.date(1970, 1, 3), None, dt.date(1970, 1, 1)],
    }
    schema = infer(pl.DataFrame(table))
    assert schema == infer(pd.DataFrame(table))
    cells = schema.read(pl.DataFrame(table).lazy())
    np.testing.assert_array_equal(cells.numbers, [[1.5, 2], [np.nan, np.nan], [np.nan, 0]])
    assert cells.codes.tolist() == [[0, 1], [MISSING, MISSING], [1, 0]]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (sparse.eye(3), "Sparse"),
        (np.ones((2, 2), complex), "Complex data not supported"),
        (np.ones(3), "Reshape your data"),
        (np.ones((3, 0)), r"0 feature\(s\)"),
        ([[1, 2], [3]], "from 1 to 2 cells"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), 'named "a"'),
        (np.ones((1, limits.MAX_COLUMNS + 1)), "limit"),
        ({"c": [f"c{i}" for i in range(limits.MAX_CATEGORIES + 1)] * 3}, "limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(table, message):
    with pytest.raises(InputError, match=message):
        infer(table)


def test_a_cell_too_long_for_a_category_is_text():
    table = pd.DataFrame({"c": ["x" * (limits.MAX_CATEGORY_CHARS + 1)]})
    assert infer(table).others == (("c", "text"),)
    with pytest.raises(InputError, match="limit"):
        infer(table, np.arange(1), {"c": "category"})


@pytest.mark.parametrize(
    "text",
    [
        *(
            "2024-01-31",
            "2024/1/31",
            "31/01/2024",
            "1/31/24",
            "31.01.2024",
            "31-Jan-24",
            "20240131",
        ),
        *("January 31st, 2024", "Wed, 31 Jan 2024", "2024年1月31日", "1/31/2024 12:00 AM"),
        *("2024-01-31T02:00:00+02:00", "2024-01-30 19:00 -0500", "2024-01-31 00:00:00 UTC"),
    ],
)
def test_date_spellings(text):
    assert parse_date(text) == (dt.date(2024, 1, 31) - dt.date(1970, 1, 1)).days


def test_date_order_is_never_guessed():
    table = {"d": ["03/04/1970", "01/02/1970"]}
    with pytest.raises(InputError, match=r'"d".*03/04/1970.*--date-order'):
        infer(table)
    assert infer(table, date_order="month-first").read(table).numbers[:, 0].tolist() == [62, 1]
    # Another row of the same batch must not settle it either.
    cells = infer({"d": ["1970-01-05"]}).read({"d": ["03/04/1970", "13/01/1970", "30/02/1970"]})
    assert (list(cells.unreadable), cells.numbers[1, 0]) == ([0, 2], 12)


@pytest.mark.parametrize(
    ("values", "value", "text"),
    [
        (NOISE, 3.14159, "3.142"),
        (NOISE, 1e30, "1e+30"),
        (NOISE + 1e9, 1e9 + 0.3, "1000000000.3"),
        (NOISE * 1e5, 123456.0, "123456"),
        (DAYS, 365.0, "1971-01-01"),
    ],
    ids=range(5),
)
def test_show(values, value, text):
    assert infer({"x": values}).numeric[0].show(value) == text


CELLS = [
    st.floats(allow_infinity=False),
    st.booleans(),
    st.dates(dt.date(1900, 1, 1), dt.date(2200, 1, 1)),
    st.text(max_size=5).map("w{}".format),
]


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(
    st.dictionaries(
        st.text(max_size=6),
        st.sampled_from(CELLS).flatmap(
            lambda cell: st.lists(cell | st.none(), min_size=4, max_size=4)
        ),
        max_size=4,
    )
)
def test_round_trips_through_json_and_frames(table):
    table = {**table, "always here": [0.5, 1, 2, 3]}
    schema = infer(table)
    restored = Schema.from_json(json.loads(json.dumps(schema.to_json(), allow_nan=False)))
    assert restored == schema
    cells = restored.read(table)
    columns = zip(
        [*restored.numeric, *restored.categorical], [*cells.numbers.T, *cells.codes.T], strict=True
    )
    again = restored.read({column.name: column.restore(values) for column, values in columns})
    assert not cells.unseen
    np.testing.assert_array_equal(again.numbers, cells.numbers)
    np.testing.assert_array_equal(again.codes, cells.codes)
    last = restored.read({name: values[-1:] for name, values in table.items()})
    np.testing.assert_array_equal(last.numbers[0], cells.numbers[-1])


@pytest.mark.parametrize(
    ("name", "values", "task"),
    [
        ("quality", [3, 4, 5, 6, 7, 8], "regression"),
        ("y", [0.0, 1.0], "classification"),
        ("y", [3, 7, 42], "classification"),
        ("y", [0.5, 1.5], "regression"),
        ("Cover_Type", range(1, 8), "classification"),
        ("target", range(10), "classification"),
        ("y", ["cat", "dog"], "classification"),
    ],
)
def test_task_guess(name, values, task):
    y, guessed, _ = read_target(pd.DataFrame({name: values}), name)
    assert (guessed, y.tolist()) == (task, list(values))


def test_labels_take_the_models_spelling():
    labels = as_classes(pd.Series(["7.0", "3", "?", "9"]), np.array([3, 7]))
    assert labels.tolist() == [7, 3, None, "9"]


@pytest.mark.parametrize("fitted", [[0, 1, 2], [2, 0, 1]])
@pytest.mark.parametrize("scored", [[0, 1, 2], [2, 1, 0], ["1", "2", "0"]])
def test_numbered_columns_are_matched_by_name(fitted, scored):
    frame = pd.DataFrame([[10.0, 11, 12], [20, 21, 22]])
    new = pd.DataFrame({name: frame[int(name)] for name in scored})
    schema = infer(frame[fitted])
    np.testing.assert_array_equal(schema.read(new).numbers, frame[fitted])
    np.testing.assert_array_equal(schema.read(frame[fitted].to_numpy()).numbers, frame[fitted])


def arrow(*arguments):
    return pd.arrays.ArrowExtensionArray(pytest.importorskip("pyarrow").array(*arguments))


@pytest.mark.parametrize(
    "make",
    [
        lambda: arrow([[1], [2]] * 2),
        lambda: arrow([{"a": 1}, {"a": 2}] * 2),
        lambda: pd.Series(["a\udc80", "b"] * 2, dtype=object),
        lambda: np.array([1.5, 2.5] * 2, np.longdouble),
        lambda: pd.Series([1.5, 2.5] * 2, dtype="Float32"),
    ],
    ids=["list", "struct", "surrogate", "longdouble", "nullable"],
)
def test_unusual_types_are_read_and_saved(make):
    table = pd.DataFrame({"c": make()})
    schema = infer(table)
    json.dumps(schema.to_json(), ensure_ascii=False).encode()
    cells = schema.read(table)
    assert len(np.unique(np.c_[cells.numbers, cells.codes])) == 2


def test_a_dict_is_one_row_or_named_columns():
    schema = infer({"a": [1.0, 2.0], "b": [3.0, 4.0]})
    assert schema.read({"b": 5, "a": 6}).numbers.tolist() == [[6, 5]]
    with pytest.raises(InputError, match="not a table"):
        schema.read({"a": [1], "b": [1, 2]})


def test_numbers_that_are_named_like_codes_are_warned_of():
    table = {
        "TrafficType": np.arange(N) % 9,
        "is type": np.arange(N) % 2,
        "rooms": np.arange(N) % 9,
    }
    [notice] = notices_of(table)
    assert "--category TrafficType" in notice
    assert not notices_of(table, kinds={"TrafficType": "number"})


def test_a_few_amounts_are_numbers_if_none_repeats_or_the_user_says_so():
    prices = ["$1183.16", "$20.5", "-$45.25"]
    assert infer({"x": prices}).read({"x": prices}).numbers[:, 0].tolist() == [
        1183.16,
        20.5,
        -45.25,
    ]
    assert infer({"x": prices * 2}).describe()[0][1] == "category"
    assert infer({"x": prices * 2}, kinds={"x": "number"}).describe()[0][1:] == ("number", "in $")


def test_a_spreadsheets_counts_of_days_are_warned_of():
    [notice] = notices_of({"day": [45322, 45323, 45335], "rent": [45322, 45323, 45335]})
    assert '"day" is named like a date' in notice
