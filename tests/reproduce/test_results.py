import json
import math

import pytest
from scipy.stats import sem

from demur.reproduce import published
from demur.reproduce.results import Cell, Published, ResultTable


def test_a_cell_shows_ours_beside_the_published_figure():
    cell = Cell([1.0, 2.0, 6.0], Published(3.5, 0.25))
    assert cell.error == pytest.approx(sem([1, 2, 6]))
    assert str(cell) == "3.00 ± 1.53 (3.50 ± 0.25)"


def test_one_seed_has_no_standard_error():
    assert str(Cell([1.0], Published(2.0))) == "1.00 (2.00)"


def test_failed_runs_are_counted_and_not_averaged():
    cell = Cell([1.0, None, 3.0, math.nan])
    assert str(cell) == "2.00 ± 1.00 [2 of 4 failed]"
    assert json.loads(json.dumps(cell.to_json(), allow_nan=False))["values"] == [1, None, 3, None]
    assert str(Cell([None])) == "[1 of 1 failed]"


def test_a_table_keeps_cells_under_their_columns():
    table = ResultTable(
        "Title", {"a": {"x": Cell([1.0]), "y": Cell([2.0])}, "long": {"y": Cell([3.0])}}
    )
    assert str(table).splitlines()[2:] == [
        "|      | x    | y    |",
        "| ---- | ---- | ---- |",
        "| a    | 1.00 | 2.00 |",
        "| long |      | 3.00 |",
    ]


def test_published_figures_are_found_by_row_and_column():
    assert published.PLANE["two-moons/2", "ebde-original"] == (98.46, 1.35)
    assert published.FASHION["f-WGD-sm-n", "kmnist/ams"] == (96.71, 0.20)
    assert published.UCI["yacht/nll", "w-WGD"] == (-1.098, None)
