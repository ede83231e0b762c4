"""The inputs that a model takes, and a made-up one, for the systems that it is handed to."""

import io
from typing import Any, NamedTuple

import pandas as pd
from PIL import Image

from demur.columns.clock import CLOCK
from demur.columns.numbers import NumberColumn
from demur.encoding.images.collection import Images
from demur.encoding.table.encoder import TableEncoder
from demur.encoding.table.numbers import NumberBlock
from demur.notices import silenced
from demur.tasks.target import labels_of
from demur.trust.assessor import Assessor
from demur.trust.request import Request

EXAMPLE_DATE = "2020-01-01"
EXAMPLE_SIDE = 64


class InputColumn(NamedTuple):
    name: str
    kind: str
    """As for `columns`: "number", "category", "date", "text", or the kind of another block."""
    example: Any
    """A rounded mean, the commonest category, or something made up. It is no row's own."""
    categories: tuple[str, ...] = ()


def input_columns(model: Assessor) -> list[InputColumn]:
    """Those that each row of a table needs, in the user's order. Other inputs have none."""
    if not isinstance(encoder := model.encoder, TableEncoder):
        return []
    schema = encoder.schema
    blocks = (block for block in encoder.layout.blocks if isinstance(block, NumberBlock))
    centres = {coding.name: coding.centre for block in blocks for coding in block.codings}
    found = {name: InputColumn(name, kind, "some text") for name, kind in schema.others}
    for parser in schema.numeric:
        example: Any = parser.show(centres[parser.name]) if parser.name in centres else EXAMPLE_DATE
        if isinstance(parser, NumberColumn) and parser.unit != CLOCK:
            centre = centres[parser.name]
            example = round(centre) if parser.whole else round(centre, parser.decimals)
            example = f"{example}%" if parser.unit == "%" else example
        found[parser.name] = InputColumn(parser.name, parser.kind, example)
    for column in schema.categorical:
        commonest = column.restore(pd.RangeIndex(len(column.categories))[:1].to_numpy()).tolist()
        example = next(iter(commonest), "other")
        found[column.name] = InputColumn(column.name, "category", example, column.categories)
    columns = {name: found[name] for name in schema.used}
    if (history := encoder.history) is not None:
        time = InputColumn(history.time_column, "number", 1)
        if history.parser.kind == "date":
            time = InputColumn(history.time_column, "date", EXAMPLE_DATE)
        names = (InputColumn(name, "category", "a series") for name in history.columns)
        columns = {own.name: own for own in (time, *names)} | columns
    return [*columns.values(), *_output_columns(model)]


def _output_columns(model: Assessor) -> list[InputColumn]:
    """Where a guarded model's predictions are."""
    names = model.predictor.columns
    labels = labels_of(model.target)
    if len(names) == 1 and labels is not None and len(labels) > 2:
        return [InputColumn(names[0], "category", labels.tolist()[0])]
    return [InputColumn(name, "number", 1 / len(names)) for name in names]


def example_inputs(model: Assessor) -> Any:
    """One input, in a form that `assess` takes."""
    if columns := input_columns(model):
        return pd.DataFrame([{column.name: column.example for column in columns}])
    if model.encoder.kind == "tensor":
        return model.encoder.blanks(1)
    Image.new("RGB", (EXAMPLE_SIDE, EXAMPLE_SIDE), "grey").save(file := io.BytesIO(), "png")
    return Images([file.getvalue()])


def example_results(model: Assessor, request: Request) -> pd.DataFrame:
    """One row of `assess`. To make it also loads any pretrained encoder."""
    with silenced():
        return model.assess(model.encode(example_inputs(model)), request)
