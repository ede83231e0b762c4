"""What a model file holds, without building its network, which may need the user's code."""

import os
from typing import Any

from demur.encoding.schema import Schema
from demur.tensorfile import interpreting, read_tree


def describe_file(
    path: str | os.PathLike[str],
) -> tuple[dict[str, Any], list[tuple[str, str, str]]]:
    """Facts about the model, and for a table, (column, kind, detail) for each column."""
    tree = read_tree(path, "model")
    with interpreting(path, "model"):
        model = tree["model"]
        schema = model["encoder"].get("schema")
        return _facts(tree, model), Schema.from_json(schema).describe() if schema else []


def _facts(tree: dict[str, Any], model: dict[str, Any]) -> dict[str, Any]:
    network = {k: v for k, v in model["network"].items() if k not in ("edges", "axes")}
    calibration = model["calibration"]
    name, settings = network.pop("name"), ", ".join(f"{k}={v}" for k, v in network.items())
    n_calibration = model["row_counts"]["calibration"]
    classes = model["task"]["target"].get("classes")
    return {
        "input": model["modality"],
        "task": model["task"]["name"],
        "target": tree["target_name"],
        "classes": None if classes is None else len(classes),
        "method": model["method"]["name"],
        "network": f"{name}({settings})",
        "members": model["n_members"],
        "weights": sum(weight.numel() for weight in model["weights"].values()),
        "steps": model["recipe"]["max_steps"],
        "kept_step": model["history"]["kept_step"],
        "rollbacks": len(model["history"]["rollbacks"]),
        "temperature": model["task"]["temperature"],
        "seed": model["seed"],
        **{f"{part}_rows": count for part, count in model["row_counts"].items()},
        "smallest_false_alarm_rate": 1 / (n_calibration + 1) if calibration else None,
        "stored_rows": len(model["detector"]["reference"]["bank"])
        + (len(calibration["points"]) if calibration else 0),
        "signals": ", ".join(model["detector"]["names"]),
        "format_version": tree["format_version"],
        "written_by": f"demur {tree['written_by']}",
    }
