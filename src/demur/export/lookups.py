"""The nodes that turn a column of strings into the codes of its categories."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from demur.columns.categories import UNSEEN, CategoryColumn
from demur.export.spellings import patterns_of, whole_cell

MAX_PATTERN_CHARS = 60_000
"""RE2 refuses an expression that would take much memory."""


def lookup_nodes(
    onnx: Any, column: CategoryColumn, missing: Iterable[str], source: str, result: str
) -> list[Any]:
    """From the strings `source` [N] to the float64 codes `result` [N]."""
    nodes: list[Any] = []

    def add(operation: str, *inputs: str, **attributes: Any) -> str:
        name = f"{result}/{len(nodes)}"
        nodes.append(onnx.helper.make_node(operation, inputs, [name], **attributes))
        return name

    def constant(value: int) -> str:
        return add("Constant", value=onnx.numpy_helper.from_array(np.array(value, np.float64)))

    codes = constant(UNSEEN)
    for tier in patterns_of(column, missing):
        for part in _parts(tier):
            # One expression for each bit of a pattern's number, and not one for each pattern.
            number = constant(0)
            for bit in (2**place for place in range(len(part).bit_length())):
                pattern = whole_cell(own for place, own in enumerate(part, 1) if place & bit)
                matches = add("RegexFullMatch", source, pattern=pattern)
                number = add("Add", number, add("Where", matches, constant(bit), constant(0)))
            table = onnx.numpy_helper.from_array(np.array([0, *part.values()], np.float64))
            place = add("Cast", add("Min", number, constant(len(part))), to=onnx.TensorProto.INT64)
            found = add("Gather", add("Constant", value=table), place)
            codes = add("Where", add("Greater", number, constant(0)), found, codes)
    return [*nodes, onnx.helper.make_node("Identity", [codes], [result])]


def _parts(tier: dict[str, int]) -> list[dict[str, int]]:
    """Each has one pattern for each of its codes."""
    by_code: dict[int, list[str]] = {}
    for pattern, code in tier.items():
        by_code.setdefault(code, []).append(pattern)
    parts: list[dict[str, int]] = []
    n_chars = MAX_PATTERN_CHARS
    for code, patterns in by_code.items():
        joined = "|".join(patterns)
        if (n_chars := n_chars + len(joined)) > MAX_PATTERN_CHARS:
            parts.append({})
            n_chars = len(joined)
        parts[-1][joined] = code
    return parts
