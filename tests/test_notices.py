"""A caller can collect the notices of one call."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import demur
from tests.samples import SMALL, mixed_table

X, Y = mixed_table(200)


def model():
    return demur.EnsembleRegressor(max_steps=10, **SMALL)


@pytest.mark.filterwarnings("error")
def test_collected_notices_are_not_shown_and_stay_with_the_model(capsys):
    with demur.collect_notices() as notices:
        fitted = model().fit(X.assign(id=range(200)), Y)
    assert [notice.message for notice in notices] == fitted.notes_
    assert [n.message[:13] for n in notices if n.is_warning] == ['Left out "id"']
    assert any(notice.message.startswith("Training 3") for notice in notices)
    assert capsys.readouterr() == ("", "")


def test_outside_the_block_a_warning_points_at_the_callers_line():
    with demur.collect_notices():
        pass
    with pytest.warns(demur.DemurWarning, match="Left out") as caught:
        model().fit(X.assign(id=range(200)), Y)
    assert caught[0].filename == __file__


def test_calls_side_by_side_each_get_their_own():
    fitted = model().fit(X, Y)
    columns = ["length", "mass", "pH"]
    together = threading.Barrier(len(columns))

    def assess(column):
        with demur.collect_notices() as notices:
            together.wait()
            fitted.assess(X.assign(**{column: np.nan}))
            together.wait()
        return [notice.message.split("'")[1] for notice in notices]

    with ThreadPoolExecutor(len(columns)) as pool:
        assert list(pool.map(assess, columns)) == [[column] for column in columns]


def test_a_row_that_a_warning_quotes_stays_out_of_the_model():
    y = Y.copy()
    y[:3] = 987654321.0
    with demur.collect_notices() as notices:
        fitted = model().fit(X, y)
    assert "987654321" in " ".join(map(str, notices))
    assert "absurd" in " ".join(fitted.notes_)
    assert "987654321" not in " ".join(fitted.notes_)
