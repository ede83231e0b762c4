"""What a model file holds, without building its network, which may need the user's code."""

import os
from typing import Any

import torch

from demur.encoding.structure import Structure
from demur.saved import Tree
from demur.storage.model_file import ENCODERS, read_model
from demur.tasks import TASKS
from demur.tensorfile import interpreting
from demur.trust.calibration import Calibration


def describe_file(
    path: str | os.PathLike[str],
) -> tuple[dict[str, Any], list[tuple[str, str, str]]]:
    """Facts about the model, and for a table, (column, kind, detail) for each column."""
    tree = read_model(path)
    with interpreting(path, "model"):
        model, record = tree["model"], tree["model"]["record"]
        calibration = model["calibration"] and Calibration.from_tree(model["calibration"])
        structure = Structure.from_tree(model["structure"])
        kind, predictor = ENCODERS[model["encoder"]["name"]], model["predictor"]
        encoder = kind.from_tree(model["encoder"], torch.device("cpu"))
        task = TASKS[model["task"]["name"]].from_tree(model["task"])
        stored = (
            model["detector"]["reference"]["bank"],
            calibration.alarms.points if calibration else (),
        )
        facts = {
            "input": encoder.kind,
            "task": task.name,
            "target": tree["target_name"],
            "classes": None if task.labels is None else len(task.labels),
            **(_of_ensemble(predictor) if predictor["name"] == "ensemble" else {}),
            **({"guards": predictor["called"]} if "called" in predictor else {}),
            "split_by": f"{structure.kind} {structure.column or ''}".strip() or None,
            "seed": record["seed"],
            **{f"{part}_rows": count for part, count in record["row_counts"].items()},
            "smallest_false_alarm_rate": calibration and calibration.scores.smallest,
            "outcomes_followed": calibration and calibration.n_outcomes,
            "stored_rows": sum(map(len, stored)),
            "signals": ", ".join(model["detector"]["names"]),
            "format_version": tree["format_version"],
            "written_by": f"demur {tree['written_by']}",
        }
        return facts, encoder.describe()


def _of_ensemble(tree: Tree) -> dict[str, Any]:
    unsaid = "name", "edges", "axes", "columns", "scaling"
    shown = {k: v for k, v in tree["network"].items() if k not in unsaid}
    settings = (f"{name}={value}" for name, value in shown.items())
    return {
        "method": tree["method"]["name"],
        "network": f"{tree['network']['name']}({', '.join(settings)})",
        "members": tree["n_members"],
        "weights": sum(weight.numel() for weight in tree["weights"].values()),
        "steps": tree["recipe"]["max_steps"],
        "kept_step": tree["history"]["kept_step"],
        "rollbacks": len(tree["history"]["rollbacks"]),
        "temperature": tree["temperature"],
    }
