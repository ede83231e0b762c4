"""A model file of format 2, as one of format 3."""

import torch
from torch import Tensor

from demur.encoding.table.calendar import ALL_DAYS
from demur.saved import Tree
from demur.trust.overlap import BloomFilter

ADDED_SETTINGS: dict[str, Tree] = {
    "feature-wgd": {"repulsion": 1.0, "relative": False, "standardise": False},
    "ebde-original": {"precision": "float32"},
}
"""Settings of methods that a file leaves out where they have these values."""
NORMALISED_ANYWAY = {
    "do_normalize": True,
    "do_rescale": True,
    "rescale_factor": None,
    "unmasked": False,
    **dict.fromkeys(("do_flip_channel_order", "do_flip_channels", "rescale_offset", "include_top")),
}
"""How 0.1.0 prepared pixels for any encoder. Its models may have been saved again in format 2."""


def from_2(tree: Tree) -> Tree:
    old = tree["model"]
    task = old["task"]
    reference = old["detector"]["reference"]
    model = {
        "encoder": _encoder(old["encoder"]),
        "task": task["name"],
        # The parts take their own keys, and pass over the rest.
        "target": task | {"is_guarded": task.get("verbatim"), "fill": None, "loading": 0.0},
        "conformity": task,
        "predictor": _predictor(old["predictor"], task),
        "detector": {
            "signals": [_signal(name, reference) for name in old["detector"]["names"]],
            "fusion": old["detector"],
            "gaussian": reference,
        },
        "stored_rows": _stored_rows(old) if len(reference["bank"]) else None,
        "summaries": None,
        "seen": BloomFilter.of(reference["bank"]).to_tree() if len(reference["bank"]) else None,
        "record": old["record"],
        "structure": _structure(old["structure"]),
        "batch_check": _batch_check(old["encoder"]),
        "confidences": None,
        "calibration": old["calibration"] and _calibration(old["calibration"]),
        "correction": old["correction"],
    }
    params = tree["params"]
    if isinstance(params.get("method"), dict):
        params = params | {"method": whole_method(params["method"])}
    return tree | {"model": model, "params": params}


def whole_method(old: Tree) -> Tree:
    return old | {k: v for k, v in ADDED_SETTINGS.get(old["name"], {}).items() if k not in old}


def _predictor(old: Tree, task: Tree) -> Tree:
    if old["name"] != "ensemble":
        return old
    return old | {
        "method": whole_method(old["method"]),
        "variance_floor": task.get("variance_floor"),
    }


def _parser(old: Tree) -> Tree:
    if old["is_date"]:
        kept: tuple[str, ...] = ("name", "date_order", "last_year", "unit", "whole")
        return {"kind": "date", "zone": None, "fill": None, **{key: old[key] for key in kept}}
    kept = ("name", "unit", "has_bounds", "whole", "decimals")
    marks = {"decimal": ".", "thousands": ""}
    return {"kind": "number", "marks": marks, "fill": None, **{key: old[key] for key in kept}}


def _category(old: Tree) -> Tree:
    kept = {key: old[key] for key in ("name", "categories", "values")}
    return kept | {"has_rare": False, "is_exact": False}


def _encoder(old: Tree) -> Tree:
    if old["name"] == "table":
        schema = old["schema"] | {"numeric": list(map(_parser, old["schema"]["numeric"]))}
        schema["index"] = None
        schema["categorical"] = list(map(_category, schema["categorical"]))
        return old | {"schema": schema, "blocks": list(map(_block, old["blocks"]))}
    encoder = old | {"traits": old["gallery"]["traits"]}
    if old["name"] == "embeddings":
        encoder |= {"side": old["origin"]["side"], "preparations": [NORMALISED_ANYWAY]}
        encoder |= {"origin": _origin(old["origin"]), "patching": None}
    return encoder


def _batch_check(encoder: Tree) -> Tree:
    """All that such a model knows of its columns is how often each was blank."""
    columns = []
    for block in encoder.get("blocks", ()):
        named = (
            encoder["schema"]["categorical"] if block["kind"] == "category" else block["columns"]
        )
        for column, coding in zip(named, block["columns"], strict=True):
            usual = {"shares": {"blank": coding["blank_share"]}, "effects": {"blank": 1.0}}
            columns.append({"name": column["name"], "sizes": None, **usual})
    return {"columns": columns}


def _origin(old: Tree) -> Tree:
    return old | {"stored_fingerprint": None}


def _block(old: Tree) -> Tree:
    """No date was too far off. Of a text, only the opening was read, and only by the encoder."""
    if old["kind"] == "category":
        return old | {"means": []}
    if old["kind"] == "calendar":
        return old | {"columns": [c | {"usual_days": list(ALL_DAYS)} for c in old["columns"]]}
    if old["kind"] != "text":
        return old
    columns = [column | {"ngrams": None} for column in old["columns"]]
    return old | {"origin": _origin(old["origin"]), "reading": None, "columns": columns}


def _signal(name: str, reference: Tree) -> Tree:
    text_ids = {"text_ids": reference["apart"]}
    closest = {"n_neighbours": reference["n_closest"]}
    if name.startswith("text "):
        number = int(name.removeprefix("text "))
        state = {"number": number, "coordinates": reference["apart"] == number}
        return {"name": "text", "state": state | closest}
    whitening = {"axes": reference["whitening_axes"], "variances": reference["whitening_variances"]}
    relative, absolute = reference["radius_floors"]
    floors = {"relative_floor": relative, "absolute_floor": absolute}
    states = {
        "distance": {"n_neighbours": reference["n_neighbours"]},
        "features": closest,
        "whitened": whitening | text_ids | closest,
        "isolation": whitening | text_ids | closest | floors,
        "ranks": text_ids | {"n_neighbours": 10, "n_quantiles": 500},
        "mahalanobis": text_ids | {"gaussian": reference},
    }
    return {"name": name, "state": states.get(name, {})}


def _dependence(kind: str, units: Tensor | None) -> Tree:
    return {
        "groups": units if kind == "groups" else None,
        "times": units if kind == "time" else None,
        "weights": None,
    }


def _stored_rows(old: Tree) -> Tree:
    reference = old["detector"]["reference"]
    # The starts of texts and the names of files served only to be quoted, and are left behind.
    gallery = old["encoder"].get("gallery")
    features = None
    if old["predictor"]["name"] == "ensemble" or "features" in old["detector"]["names"]:
        features = {
            "rows": reference["feature_bank"],
            "centre": reference["feature_centre"],
            "axes": reference["feature_axes"],
        }
    calibration = old["calibration"]
    return {
        "training": {
            "points": reference["bank"],
            "dependence": _dependence(old["structure"]["kind"], old["structure"]["stored_units"]),
            "features": features,
            "thumbnails": gallery and gallery["thumbnails"],
        },
        "calibration": calibration["alarms"]["points"] if calibration else torch.empty(0, 0),
    }


def _structure(old: Tree) -> Tree:
    structure: Tree = {"groups": None, "time": None, "weights": None}
    if old["kind"] == "groups":
        structure["groups"] = {"column": old["column"]}
    if old["kind"] == "time":
        parser = _parser(old["schema"]["numeric"][0])
        structure["time"] = {"column": old["column"], "parser": parser}
    return structure


def _calibration(old: Tree) -> Tree:
    rows = {name: values for name, values in old["rows"].items() if name != "units"}
    if old["structure"] == "groups" and "units" in old["rows"]:
        rows["group"] = old["rows"]["units"]
    if "position" in rows:
        rows["position_below"] = rows["position_above"] = rows.pop("position")
    if "wrong" in rows:
        rows["decision_score"] = rows["score"][-len(rows["wrong"]) :]
        rows["scored_label"] = rows["label"]
        rows["label_score"] = rows["decision_score"]
    dependence = _dependence(old["structure"], old["alarms"]["units"])
    alarms = old["alarms"] | {"dependence": dependence}
    none = torch.empty(0, dtype=torch.long)
    ledger = {"rows": none, "batches": none}
    return old | {
        "rows": rows,
        "alarms": alarms,
        "trackers": {name: _tracker(part) for name, part in old["trackers"].items()},
        "extrapolates": False,
        "weight_unit": 1.0,
        "least_effects": {},
        "receipts": {"inputs": ledger, "outcomes": ledger, "times": none.double()},
        "is_cross_validated": False,
    }


def _tracker(old: Tree) -> Tree:
    """All rates looked back equally far, and no threshold was bounded."""
    pace = old["pace"] | {"min_misses": 0, "reach": None}
    return old | {"pace": pace, "sizes": [], "groups": None, "weights": None}
