"""What a model file holds, without building its network, which may need the user's code."""

import os
from typing import Any

import torch

from demur.data.structure import Structure
from demur.encoding.encoder import Encoder
from demur.encoding.images.embeddings import EmbeddingEncoder
from demur.encoding.table.encoder import TableEncoder
from demur.saved import Tree
from demur.storage.model_file import encoder_from_tree, read_model, target_from_tree
from demur.tasks.target import labels_of
from demur.tensorfile import interpreting
from demur.trust.assessor import reference_of
from demur.trust.calibration import Calibration
from demur.trust.detector import Detector
from demur.trust.stored import StoredRows
from demur.trust.summaries import Summaries


def describe_file(
    path: str | os.PathLike[str],
) -> tuple[dict[str, Any], list[tuple[str, str, str]]]:
    """Facts about the model, and for a table, (column, kind, detail) for each column."""
    tree = read_model(path)
    with interpreting(path, "model"):
        model = tree["model"]
        predictor = model["predictor"]
        calibration = model["calibration"] and Calibration.from_tree(model["calibration"])
        structure = Structure.from_tree(model["structure"])
        encoder = encoder_from_tree(model["encoder"], torch.device("cpu"))
        labels = labels_of(target_from_tree(model))
        stored = model["stored_rows"] and StoredRows.from_tree(model["stored_rows"])
        summaries = model["summaries"] and Summaries.from_tree(model["summaries"])
        detector = Detector.from_tree(model["detector"], reference_of(stored, summaries))
        facts = {
            "input": encoder.kind,
            "task": model["task"],
            "target": tree["target_name"],
            "classes": None if labels is None else len(labels),
            **(_of_ensemble(predictor) if predictor["name"] == "ensemble" else {}),
            **({"guards": predictor["called"]} if "called" in predictor else {}),
            "split_by": f"{structure.kind} {structure.column or ''}".strip() or None,
            "seed": model["record"]["seed"],
            **{f"{part}_rows": count for part, count in model["record"]["row_counts"].items()},
            "cross_validated": bool(calibration and calibration.is_cross_validated),
            "smallest_false_alarm_rate": calibration and calibration.scores.smallest,
            "outcomes_followed": calibration and calibration.n_outcomes,
            "stored_rows": stored.n_rows if stored else 0,
            **_of_series(encoder),
            **_of_patches(encoder),
            "clusters": len(summaries.centres.points) if summaries else None,
            "signals": ", ".join(signal.label for signal in detector.signals),
            "format_version": tree["format_version"],
            "written_by": f"demur {tree['written_by']}",
        }
        return facts, encoder.describe()


def _of_series(encoder: Encoder) -> dict[str, Any]:
    if not isinstance(encoder, TableEncoder) or (history := encoder.history) is None:
        return {}
    return {
        "series": len(history.names),
        "periods_ahead": history.reach,
        "stored_outcomes": len(history.values),
    }


def _of_patches(encoder: Encoder) -> dict[str, Any]:
    if not isinstance(encoder, EmbeddingEncoder) or encoder.patching is None:
        return {}
    return {"maps_defects_at_size": encoder.patching.largest}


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
