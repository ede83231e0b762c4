"""Which signals a new model fuses, and how much each counts."""

from demur.tasks.target import CLASSIFICATION, MULTI_TARGET, NOVELTY, REGRESSION
from demur.trust.signals import SIGNALS
from demur.trust.signals.base import OrdinaryRows, Signal

_CLASS_EMBEDDINGS = {"epds": 1.0, "entropy": 1.0, "whitened": 1.5, "distance": 0.5}
_NUMBER_EMBEDDINGS = {"epds": 1.0, "whitened": 1.5, "distance": 0.5}
WEIGHTS: dict[str, dict[str, dict[str, float]]] = {
    CLASSIFICATION: {
        "table": {
            "features": 2.75,
            "priors": 2.0,
            "evs": 0.75,
            "distance": 1.5,
            "isolation": 1.0,
            "cell": 1.5,
            "text": 7.0,
        },
        "text": _CLASS_EMBEDDINGS,
        "pixels": {"epds": 2.0, "features": 3.0, "distance": 1.0, "entropy": 0.5},
        "embeddings": _CLASS_EMBEDDINGS,
        "single": {
            "features": 2.5,
            "ranks": 1.5,
            "distance": 1.0,
            "isolation": 1.0,
            "cell": 1.25,
            "text": 6.5,
            "output": 0.2,
        },
    },
    REGRESSION: {
        "table": {"epds": 1.0, "whitened": 3.0, "isolation": 0.5, "text": 4.0},
        "text": _NUMBER_EMBEDDINGS,
        "pixels": {"epds": 2.0, "features": 3.0, "distance": 1.0},
        "embeddings": _NUMBER_EMBEDDINGS,
        "single": {"whitened": 3.0, "isolation": 0.5, "text": 4.0, "output": 0.1},
    },
    NOVELTY: {
        "table": {"epds": 0.5, "distance": 2.0, "ranks": 2.0, "isolation": 1.0, "text": 5.0},
        "text": {"epds": 0.5, "distance": 2.0, "whitened": 1.0, "isolation": 0.5},
        "pixels": {"epds": 0.5, "distance": 2.0, "whitened": 2.0, "isolation": 1.0},
        "embeddings": {"epds": 0.5, "distance": 1.0, "whitened": 2.0, "isolation": 1.0},
        "patches": {"patches": 8.0, "epds": 0.25, "distance": 0.5, "whitened": 0.5},
    },
}
"""By the task, and then by the encoder's profile, or "single" for a predictor without members."""
WEIGHTS[MULTI_TARGET] = WEIGHTS[REGRESSION]
EPDS_WITH_PRIORS = 3.0


def weights_for(task: str, profile: str, offers: frozenset[str]) -> dict[str, float]:
    weights = WEIGHTS[task][profile if "members" in offers else "single"]
    return weights | {"epds": EPDS_WITH_PRIORS} if "priors" in offers else weights


def fit_signals(rows: OrdinaryRows, wanted: dict[str, float]) -> dict[Signal, float]:
    """Those of the `wanted` that this model can have, with their weights."""
    weights: dict[Signal, float] = {}
    for name, weight in wanted.items():
        parts = SIGNALS[name].fit(rows)
        weights |= {part: weight / len(parts) ** 0.5 for part in parts}
    return weights
