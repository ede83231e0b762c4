"""Cycles follow the local clock, while order and durations follow UTC."""

import json

import numpy as np
import pandas as pd
import pytest

from demur import read_table
from demur.columns.dates import from_days
from demur.columns.schema import Schema
from demur.data.table_file import open_table
from tests.schemas import infer

pytestmark = pytest.mark.filterwarnings("ignore::demur.errors.DemurWarning")


def hours(start, count, zone="America/New_York", freq="h"):
    return pd.Series(pd.date_range(start, periods=count, freq=freq, tz=zone))


def learnt(stamps):
    schema = infer(pd.DataFrame({"at": stamps}))
    return Schema.from_json(json.loads(json.dumps(schema.to_json())))


def assert_read_as(schema, X, stamps):
    times = schema.read(X).zoned["at"]
    assert from_days(times.clock, "s").tolist() == stamps.dt.tz_localize(None).tolist()
    assert from_days(times.days, "s").tolist() == stamps.dt.tz_convert(None).tolist()
    assert not times.is_unsure.any()


@pytest.mark.parametrize("zone", ["America/New_York", "Europe/London", "Australia/Adelaide"])
@pytest.mark.parametrize("route", ["zoned", "objects", "text", "read_table", "file"])
def test_the_clock_is_local_across_summer_time(zone, route, tmp_path):
    winter = hours("2024-01-10", 50, zone)
    year = pd.concat([hours("2024-01-10", 700, zone, "13h"), hours("2024-11-03", 4, zone)])

    def given(stamps, schema=None):
        frame = pd.DataFrame({"at": stamps.reset_index(drop=True), "x": 1.5})
        frame.to_csv(tmp_path / "t.csv", index=False)
        if route == "file" and schema:
            with open_table(tmp_path / "t.csv", schema) as table:
                return table.load()
        if route in ("read_table", "file"):
            return read_table(tmp_path / "t.csv")
        return frame.astype({"at": {"zoned": stamps.dtype, "objects": object, "text": str}[route]})

    for training in (winter, year):
        schema = learnt(given(training)["at"])
        assert_read_as(schema, given(year, schema), year)


def test_other_zones_are_converted_to_a_named_one_and_bare_times_are_in_it():
    schema = learnt(hours("2024-01-10", 50))
    new = hours("2024-03-09", 60)
    utc = new.dt.tz_convert("UTC")
    texts = utc.dt.strftime("%Y-%m-%dT%H:%M:%SZ")
    for cells in (utc, texts, new.dt.tz_convert("Asia/Tokyo"), new.dt.tz_localize(None)):
        assert_read_as(schema, pd.DataFrame({"at": cells}), new)


def test_a_polars_frame_keeps_its_zone():
    polars = pytest.importorskip("polars")
    stamps = hours("2024-03-09", 60)
    frame = polars.DataFrame({"at": [stamp.to_pydatetime() for stamp in stamps]})
    assert_read_as(infer(frame), frame, stamps)


def test_one_offset_all_year_is_a_zone():
    stamps = hours("2024-01-01", 60, "Asia/Kolkata", "150h")
    in_utc = pd.DataFrame({"at": stamps.dt.tz_convert("UTC")})
    assert_read_as(learnt(stamps.astype(str)), in_utc, stamps)


def test_rows_of_many_places_keep_their_own_clocks():
    cells = pd.Series(["2024-01-10 09:00+01:00", "2024-01-10 03:00-05:00"])
    schema = learnt(cells)
    times = schema.read({"at": cells.map(pd.Timestamp)}).zoned["at"]
    assert np.round(times.clock % 1 * 24).tolist() == [9, 3]
    assert times.days[0] == times.days[1]


def test_a_column_in_utc_stays_in_it():
    schema = learnt(hours("2024-01-10", 50, "UTC"))
    cells = schema.read({"at": ["2024-07-10 01:00+01:00"]})
    assert not cells.zoned
    assert cells.numbers[0, 0] % 1 == 0
