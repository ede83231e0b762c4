"""A model file of format 1, as one of format 2."""

import math

from demur.saved import Tree


def from_1(tree: Tree) -> Tree:
    old = tree["model"]
    calibration = tree["model"]["calibration"]
    encoder = _table_from_1 if old["modality"] == "table" else _images_from_1
    neighbours = {"apart": None, "n_closest": 3, "n_neighbours": 5, "radius_floors": [0.1, 1e-3]}
    regression = {"bounds": [None, None], "shape": None, "variance_floor": 1e-6, "verbatim": False}
    # The parts take their own keys, and pass over the rest.
    model = {
        "encoder": encoder(old["encoder"]),
        "task": old["task"] | old["task"]["target"] | regression,
        "predictor": old | {"name": "ensemble", "temperature": old["task"]["temperature"]},
        "detector": old["detector"] | {"reference": old["detector"]["reference"] | neighbours},
        "record": old | {"reweighted": False},
        "structure": {"kind": "", "column": None, "schema": None, "stored_units": None},
        "calibration": calibration and _calibration_from_1(calibration),
        "correction": None,
    }
    return tree | {"model": model}


def _calibration_from_1(old: Tree) -> Tree:
    rows = {"score": old["scores"], "conformity": old["conformity"]}
    unfollowed: Tree = {"trackers": {}, "bias": None, "n_outcomes": 0}
    return old | {"alarms": old | {"units": None}, "rows": rows, "structure": ""} | unfollowed


def _table_from_1(old: Tree) -> Tree:
    def surprise(share: float) -> float:
        return max(math.log(0.02 / max(share, min(1 / old["n_rows"], 1e-3) / 2)), 0.0)

    for column, described in zip(old["numbers"], old["schema"]["numeric"], strict=True):
        column["name"] = described["name"]
        described |= {"has_bounds": False, "last_year": None}
        column["change_surprise"] = surprise(0) if column["constant"] else 0.0
    for column in old["categories"]:
        column["unseen_surprise"] = surprise(column["unseen_share"])
    for column in old["numbers"] + old["categories"]:
        column["blank_surprise"] = surprise(column["blank_share"])
    squash = {"linear_up_to": 4.0, "largest": 24.0}
    numbers = {"kind": "number", "columns": old["numbers"], "squash": squash}
    categories = {"kind": "category", "columns": old["categories"]}
    blocks = [block for block in (numbers, categories) if block["columns"]]
    schema = old["schema"] | {"others": [], "missing": [], "not_missing": []}
    return {"name": "table", "schema": schema, "blocks": blocks}


def _images_from_1(old: Tree) -> Tree:
    old["gallery"]["traits"] = {"ranges": old["gallery"]["ranges"], "slack": 0.005}
    if old["name"] == "pixels":
        scale = min(1.0, math.sqrt(800 / math.prod(shape := old["space"]["shape"])))
        old["point_size"] = [max(1, int(scale * side)) for side in shape[1:]]
    return old
