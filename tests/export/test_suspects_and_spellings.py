import re
import unicodedata

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import demur
from demur.columns.categories import CategoryColumn
from demur.columns.notation import blank_out
from demur.export.graph import OPSET
from demur.export.lookups import lookup_nodes

WORDS = (
    "New York",
    "café",
    "Straße",
    "Aa",
    "AA",
    "Na",
    "a.b*",
    "東京",
    "ΟΔΟΣ",
    "Inc.",
    "e5",
    "İzmir",
)
NUMBERS = ("3", "100", "0", "-2", "1.5", "0.125", "2.125", "1.1", "1.10")


def codes_by_graph(column, missing=()):
    nodes = lookup_nodes(onnx, column, missing, "cells", "codes")
    ends = [
        [onnx.helper.make_tensor_value_info(name, kind, ["N"])]
        for name, kind in (("cells", onnx.TensorProto.STRING), ("codes", onnx.TensorProto.DOUBLE))
    ]
    graph = onnx.helper.make_graph(nodes, "lookup", *ends)
    opsets = [onnx.helper.make_opsetid("", OPSET)]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return lambda cells: session.run(None, {"cells": np.array(cells, object)})[0].tolist()


def respelled(text):
    yield from (
        text,
        text.upper(),
        text.lower(),
        f" {text}\t",
        f"\ufeff{text}",
        f"{text}.",
        f"{text}x",
    )
    yield from (
        text.replace(" ", "  "),
        text.replace(" ", ""),
        text.replace(" ", "\xa0"),
        text[:-1],
    )
    yield from (unicodedata.normalize("NFD", text), text.replace(".", ","), f"+{text}", f"0{text}")
    yield from (f"{text}.0", f"{text}0", f"{text},0", f"{text},000", f"{text.replace('.', ',')}00")


@pytest.mark.parametrize(
    "column",
    [
        CategoryColumn("c", (*WORDS, *NUMBERS)),
        CategoryColumn("c", (*WORDS, *NUMBERS, "NA"), is_exact=True),
        CategoryColumn("c", ("True", "False"), "boolean"),
        CategoryColumn("c", ()),
    ],
)
def test_categories_are_matched_as_in_python(column):
    missing = ("-999", "unknown")
    texts = (*WORDS, *NUMBERS, *missing, "True", "1", "NA", "null", "?")
    cells = [cell for text in texts for cell in respelled(text)]
    expected = column.read(blank_out(pd.Series(cells, dtype=object), missing))[0].tolist()
    found = codes_by_graph(column, missing)(cells)
    assert {
        c: code for c, code, own in zip(cells, found, expected, strict=True) if code != own
    } == {}


def test_thousands_of_categories_keep_their_codes():
    names = [f"Product {number:x} of shelf" for number in range(2000)]
    found = codes_by_graph(CategoryColumn("c", tuple(names)))([name.upper() for name in names])
    assert found == list(range(2000))


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.text(max_size=6), min_size=1, max_size=6))
def test_any_category_is_matched_as_it_was_given(cells):
    column = CategoryColumn.learn("c", pd.Series(cells, dtype=object))
    expected = column.read(pd.Series(column.categories, dtype=object))[0].tolist()
    assert codes_by_graph(column)([*column.categories, ""]) == [*expected, -1]


def test_the_graph_names_the_column_and_the_range_that_a_reason_does(tmp_path):
    def table(n_rows, rng):
        size = rng.normal(size=n_rows)
        X = pd.DataFrame({"mass": 50 + 5 * size, "age": rng.integers(20, 60, n_rows)})
        X["length"] = (10 + size + 0.1 * rng.normal(size=n_rows)).round(2)
        X["kind"] = np.where(size > 0, "large", "small")
        X.loc[::9, "age"] = np.nan
        return X

    rng = np.random.default_rng(0)
    X = table(1500, rng)
    demur.export_onnx(
        model := demur.EnsembleRegressor(max_steps=20).fit(X, X.mass.to_numpy() ** 2),
        tmp_path / "m",
    )
    new = table(120, rng)
    new.loc[1:15, "mass"] *= 3
    new.loc[16:30, "age"] += 200
    new.loc[31:45, "length"] -= 4
    new.loc[46, "kind"], new.loc[47, "mass"], new.loc[48, "length"] = "huge", np.nan, np.inf
    session = onnxruntime.InferenceSession(tmp_path / "m")

    def outputs(rows):
        feed = {name: rows[name].to_numpy(object if name == "kind" else float) for name in rows}
        return session.run(["suspect", "suspect_low", "suspect_high"], feed)

    suspects, low, high = outputs(new)
    result = model.assess(new)
    assert np.array_equal(suspects != "", result.is_ood)
    assert suspects[46:49].tolist() == ["kind", "mass", "length"]
    n_compared = 0
    for row, reason in result.reason.items():
        if found := re.match(r"(\w+) = \S+ \(similar training rows: (\S+) to (\S+)\)", reason):
            assert suspects[row] == found[1]
            assert [low[row], high[row]] == pytest.approx(
                [*map(float, found.groups()[1:])], rel=1e-3
            )
            n_compared += 1
    assert n_compared > 40
    assert outputs(new[~result.is_ood][:1])[0].tolist() == [""]
