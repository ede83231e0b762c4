"""The OpenAPI description of one model's requests and replies."""

from typing import Any

from demur.analysis.interface import InputColumn
from demur.limits import MAX_REQUEST_IMAGES, MAX_REQUEST_ROWS
from demur.serving.model import Served
from demur.serving.rows import records_of
from demur.tasks.target import OPTIONS
from demur.wording import listed

Schema = dict[str, Any]
LISTED_CATEGORIES = 20
_SHARE = {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}
_RESULT_TYPES = {"b": "boolean", "i": "integer", "u": "integer", "f": ["number", "null"]}
_TEXT = {"type": "string"}


def _object(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _list(items: Schema, **more: Any) -> Schema:
    return {"type": "array", "items": items, **more}


def _json(description: str, schema: Schema) -> Schema:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def assess_operation(served: Served) -> Schema:
    fault = _object(row={"type": "integer"}, column={"type": ["string", "null"]}, message=_TEXT)
    error = _object(detail=_TEXT, errors=_list(fault))
    causes = {
        "400": "The body cannot be parsed.",
        "401": "The token is absent or wrong.",
        "413": "The request is too large.",
        "415": "The body is of the wrong type.",
        "422": "An input or an option cannot be used.",
    }
    return {
        "summary": "Predict, say how sure that is, and flag unfamiliar inputs",
        "parameters": _parameters(served),
        "requestBody": {"required": True, "content": _body(served)},
        "responses": {
            "200": _json("A result for each input, in order.", _reply(served)),
            **{status: _json(cause, error) for status, cause in causes.items()},
        },
    }


def _parameters(served: Served) -> list[Schema]:
    optional = {
        "coverage": _SHARE | {"default": 0.9},
        "per_class": {"type": "boolean", "default": False},
        "max_error": _SHARE,
    }
    schemas = {
        "false_alarm_rate": _SHARE | {"default": served.usual_rate},
        **{name: own for name, own in optional.items() if name in OPTIONS[served.model.task]},
        "strict": {
            "type": "boolean",
            "default": True,
            "description": "If false, an input that cannot be read is flagged, and not refused.",
        },
    }
    return [{"name": name, "in": "query", "schema": own} for name, own in schemas.items()]


def _body(served: Served) -> Schema:
    encoder = served.model.encoder
    if encoder.kind == "image":
        file = {"type": "string", "format": "binary"}
        files = _list(file, minItems=1, maxItems=MAX_REQUEST_IMAGES)
        return {"multipart/form-data": {"schema": _object(files=files)}}
    more = {}
    if served.columns:
        item = _object(**{column.name: _cell(column) for column in served.columns})
        more["example"] = [{column.name: column.example for column in served.columns}]
    else:
        item = {"type": "number"}
        for length in reversed(encoder.space.shape):
            item = _list(item, minItems=length, maxItems=length)
    rows = _list(item, minItems=1, maxItems=MAX_REQUEST_ROWS)
    return {"application/json": {"schema": rows, **more}}


def _cell(column: InputColumn) -> Schema:
    description = column.kind
    if column.categories:
        description += f": {listed(column.categories, LISTED_CATEGORIES)}"
    types = ["number", "string"] if column.kind == "number" else ["string", "number", "boolean"]
    return {"type": [*types, "null"], "description": description}


def _reply(served: Served) -> Schema:
    example = served.example
    columns: Schema = {}
    for name in example:
        kind = _RESULT_TYPES.get(example[name].dtype.kind)
        columns[name] = {} if kind is None else {"type": kind}
    if "label_set" in columns:
        columns |= {"prediction": {}, "label_set": _list({})}
    result = _object(**columns | {"reason": _TEXT}) | {"examples": records_of(example)}
    return _object(results=_list(result), notices=_list(_TEXT))
