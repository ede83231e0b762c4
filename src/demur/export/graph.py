"""Trace a model, and give the graph the user's columns as inputs and labels as outputs."""

import contextlib
import io
import json
import logging
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from demur.atomic import replacing
from demur.encoding.table.calendar import CalendarBlock
from demur.encoding.table.encoder import TableEncoder
from demur.errors import InputError, import_extra
from demur.estimators.base import Estimator, assessor_of, rate_for
from demur.export.assessment import Assessment
from demur.export.lookups import lookup_nodes
from demur.notices import ignoring_warnings, warn
from demur.tasks.target import labels_of
from demur.torch_settings import in_standard_torch
from demur.version import __version__
from demur.wording import quoted

OPSET = 20


@in_standard_torch
def export_onnx(
    model: Estimator,
    path: str | os.PathLike[str],
    false_alarm_rate: float | None = None,
    coverage: float = 0.9,
    *,
    per_class: bool = False,
    max_error: float | None = None,
    quantiles: Sequence[float] = (),
    suspects: bool = True,
) -> dict[str, str]:
    """Write a table model as one ONNX file, whose outputs are those of `assess`.

    In place of `reason`, `suspect` names a flagged row's strangest column, and for a number,
    `suspect_low` and `suspect_high` give its range among similar training rows. Without
    `suspects`, the graph lacks those, and is quicker to write and to run.

    The graph has an input [N] for each column: float64 for numbers, and for dates as days since
    1970, on the local clock if they had a zone; strings for categories. `quantiles` adds an output
    such as `quantile_0.9` for each. Returns each input's kind, by name.

    Examples:
        >>> import demur
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> model = demur.EnsembleRegressor(max_steps=50, random_state=0).fit(X[:300], y[:300])
        >>> demur.export_onnx(model, "diabetes.onnx", suspects=False)["bmi"]
        'number'
    """
    fitted = assessor_of(model)
    if not isinstance(encoder := fitted.encoder, TableEncoder):
        raise InputError(
            f"A model of {encoder.noun} cannot be exported to ONNX; only table models can."
        )
    options: Any = {"per_class": per_class, "max_error": max_error, "quantiles": list(quantiles)}
    false_alarm_rate = rate_for(model, false_alarm_rate)
    request = fitted.request(false_alarm_rate, coverage, **options)
    assessment = Assessment(fitted, encoder, request, suspects).eval()
    onnx = import_extra("onnx", "export", "Export to ONNX")
    import_extra("onnxscript", "export", "Export to ONNX")

    traced = _trace(assessment, len(encoder.layout.names))
    _keep_products_apart(onnx, traced.graph)
    outputs = [output.name for output in traced.graph.output]
    inputs = _input_names(encoder.schema.used, outputs)
    # No column's name may be mistaken for one of the graph's own values.
    prefix = "demur/"
    while any(name.startswith(prefix) for name in inputs.values()):
        prefix += "/"
    proto = onnx.compose.add_prefix(traced, prefix)
    classes = labels_of(fitted.target)
    _attach_inputs(onnx, proto.graph, encoder, inputs, prefix)
    # The position of no suspect is the last.
    labelled = {"prediction": classes, "suspect": np.array([*encoder.layout.names, ""], object)}
    _attach_outputs(onnx, proto.graph, outputs, labelled, prefix)

    kinds = {inputs[name]: kind for name, kind, _ in encoder.schema.describe() if name in inputs}
    facts = {
        "inputs": kinds,
        "categories": {inputs[c.name]: c.categories for c in encoder.schema.categorical},
        "clocks": _local_clocks(encoder, inputs),
        "classes": None if classes is None else classes.tolist(),
        "false_alarm_rate": float(false_alarm_rate),
        "coverage": float(coverage),
        **options,
    }
    proto.producer_name = "demur"
    proto.producer_version = __version__
    onnx.helper.set_model_props(proto, {key: json.dumps(fact) for key, fact in facts.items()})
    onnx.checker.check_model(proto)
    with replacing(path) as partial:
        partial.write_bytes(proto.SerializeToString())
    return kinds


def _local_clocks(encoder: TableEncoder, inputs: dict[str, str]) -> dict[str, str]:
    """The inputs that are not in UTC, since a graph knows no zone's rules."""
    blocks = (block for block in encoder.layout.blocks if isinstance(block, CalendarBlock))
    clocks = {inputs[name]: str(zone) for block in blocks for name, zone in block.zones.items()}
    for name, clock in clocks.items():
        warn(
            f"The graph takes {quoted(name)} as days since 1970 by {clock}, and not by UTC. "
            "Drop the zone without converting, as tz_localize(None) does."
        )
    return clocks


def _trace(assessment: Assessment, n_columns: int) -> Any:
    cells = torch.zeros(7, n_columns, dtype=torch.float64)
    names = list(assessment(cells))
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    # The exporter has much to say of its own affairs, and on a failure prints the whole graph.
    logger.setLevel(logging.ERROR)
    try:
        with ignoring_warnings(), contextlib.redirect_stderr(io.StringIO()):
            program = torch.export.export(
                assessment, (cells,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},), strict=False
            )
            # The full optimiser takes a term under 1e-8 for zero, such as a tiny target's mean.
            exported = torch.onnx.export(
                program, output_names=names, opset_version=OPSET, optimize=False, verbose=False
            )
    except Exception as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(f"This model's network cannot be exported to ONNX: {cause}") from error
    finally:
        logger.setLevel(level)
    assert exported is not None
    optimiser = import_extra("onnxscript.optimizer", "export", "Export to ONNX")
    optimiser.fold_constants(exported.model)
    optimiser.remove_unused_nodes(exported.model)
    proto = exported.model_proto
    graph = proto.graph
    # These hold stack traces, with paths on this machine.
    for part in (
        graph,
        *graph.node,
        *graph.value_info,
        *graph.input,
        *graph.output,
        *graph.initializer,
    ):
        del part.metadata_props[:]
    del graph.value_info[:]
    return proto


def _keep_products_apart(onnx: Any, graph: Any) -> None:
    """onnxruntime fuses a transposition into the product after it, and 1.23 then finds no kernel
    for float64. Between them goes a reshaping that changes nothing, and copies nothing."""
    node = onnx.helper.make_node
    transposed = {each.output[0] for each in graph.node if each.op_type == "Transpose"}
    nodes = []
    for each in graph.node:
        for place, name in enumerate(each.input):
            if each.op_type == "MatMul" and name in transposed:
                apart = f"{each.output[0]}/factor_{place}"
                nodes.append(node("Shape", [name], [f"{apart}/shape"]))
                nodes.append(node("Reshape", [name, f"{apart}/shape"], [apart], allowzero=1))
                each.input[place] = apart
        nodes.append(each)
    del graph.node[:]
    graph.node.extend(nodes)


def _input_names(columns: tuple[str, ...], outputs: list[str]) -> dict[str, str]:
    """Outputs keep their names; a column that clashes with one is renamed, as by `predict`."""
    names = {}
    for column in columns:
        name = column
        while not name or name in outputs or (name != column and name in columns):
            name = f"input_{name}"
        names[column] = name
    return names


def _attach_inputs(
    onnx: Any, graph: Any, encoder: TableEncoder, inputs: dict[str, str], prefix: str
) -> None:
    """Replace the graph's one input by the columns that it is made of."""
    node = onnx.helper.make_node
    types = onnx.TensorProto
    axis = f"{prefix}axis"
    categorical = {column.name: column for column in encoder.schema.categorical}
    graph.initializer.append(onnx.numpy_helper.from_array(np.array([1], np.int64), axis))
    nodes = []
    cells = [f"{prefix}cells/{i}" for i in range(len(encoder.layout.names))]
    for name, cell in zip(encoder.layout.names, cells, strict=True):
        source = inputs[name]
        if name in categorical:
            codes = f"{cell}/codes"
            nodes += lookup_nodes(onnx, categorical[name], encoder.schema.missing, source, codes)
            source = codes
        nodes.append(node("Unsqueeze", [source, axis], [cell]))
    nodes += [node("Concat", cells, [graph.input[0].name], axis=1), *graph.node]
    del graph.node[:], graph.input[:]
    graph.node.extend(nodes)
    for column, name in inputs.items():
        kind = types.STRING if column in categorical else types.DOUBLE
        graph.input.append(onnx.helper.make_tensor_value_info(name, kind, ["N"]))


def _attach_outputs(
    onnx: Any, graph: Any, names: list[str], labelled: dict[str, NDArray[Any] | None], prefix: str
) -> None:
    """An output that is `labelled` holds positions among its labels, and gets those instead."""
    for output, name in zip(graph.output, names, strict=True):
        operation = "Identity"
        sources = [output.name]
        if (own := labelled.get(name)) is not None:
            wide = {"b": bool, "i": np.int64, "u": np.int64, "f": float}.get(own.dtype.kind)
            labels = onnx.numpy_helper.from_array(
                own.astype(wide or object), f"{prefix}labels/{name}"
            )
            graph.initializer.append(labels)
            operation = "Gather"
            sources = [labels.name, output.name]
            output.type.tensor_type.elem_type = labels.data_type
        graph.node.append(onnx.helper.make_node(operation, sources, [name]))
        output.name = name
        output.type.tensor_type.shape.dim[0].dim_param = "N"
