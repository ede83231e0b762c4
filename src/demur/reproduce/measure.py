"""The thesis's metrics: error and NLL of the mean prediction, and AUROC by three scores."""

from dataclasses import dataclass
from typing import Any

import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor

from demur.encoding.space import Rows, index_chunks
from demur.nn import Ensemble, Likelihood, score
from demur.reproduce.problem import Problem, fingerprint
from demur.reproduce.store import Store

SCORES = ("evs", "epds", "ams")
CHUNK_ROWS = 500


@dataclass(frozen=True)
class Measured:
    """What one run scored.

    `metrics` holds "nll", "accuracy" (per cent) or "mse", and for each set of outliers and each
    score an AUROC (per cent) such as "mnist/evs". `scores` maps "test" and each set of outliers to
    its rows' scores by kind. `outputs` [M, N, O] are the members' on the test set.
    """

    metrics: dict[str, float]
    scores: dict[str, dict[str, Tensor]]
    outputs: Tensor


def auroc(inliers: Tensor, outliers: Tensor) -> float:
    """In per cent, with outliers as the positive class. A score that overflowed ranks highest."""
    values = torch.cat([inliers, outliers]).nan_to_num(1e300, 1e300, -1e300)
    return 100 * float(roc_auc_score(torch.arange(len(values)) >= len(inliers), values))


@torch.no_grad()
def outputs_of(ensemble: Ensemble, x: Rows) -> Tensor:
    """[N, ...] -> [M, N, O], on the CPU."""
    chunks = index_chunks(len(x), CHUNK_ROWS)
    return torch.cat([ensemble(x[index].to(ensemble.device)).cpu() for index in chunks], 1)


def _scores(
    ensemble: Ensemble, likelihood: Likelihood, x: Rows, outputs: Tensor
) -> dict[str, Tensor]:
    # EVS and EPDS share one forward pass.
    parts = outputs.double().split(CHUNK_ROWS, 1)
    chunks = index_chunks(len(x), CHUNK_ROWS)
    return {
        "evs": torch.cat([likelihood.evs(part) for part in parts]),
        "epds": torch.cat([likelihood.epds(part) for part in parts]),
        "ams": torch.cat([score(ensemble, likelihood, x[index], "ams") for index in chunks]),
    }


def _accuracy(outputs: Tensor, y: Tensor) -> dict[str, float]:
    correct = outputs.softmax(-1).mean(0).argmax(1) == y
    return {"accuracy": 100 * float(correct.double().mean())}


def _mse(outputs: Tensor, y: Tensor) -> dict[str, float]:
    return {"mse": float((outputs[..., 0].mean(0) - y).square().mean())}


ERRORS = {"categorical": _accuracy, "gaussian": _mse}


def measure(
    store: Store,
    identity: dict[str, Any],
    ensemble: Ensemble,
    problem: Problem,
    more_outliers: dict[str, Tensor],
) -> Measured:
    likelihood = problem.likelihood
    outliers = problem.outliers | more_outliers

    def compute() -> dict[str, Any]:
        outputs = outputs_of(ensemble, problem.test.x)
        scores = {"test": _scores(ensemble, likelihood, problem.test.x, outputs)}
        for name, x in outliers.items():
            scores[name] = _scores(ensemble, likelihood, x, outputs_of(ensemble, x))
        return {"outputs": outputs, "scores": scores}

    inputs = problem.test_fingerprint | {name: fingerprint(x) for name, x in more_outliers.items()}
    kept = store.cached("scores", {"run": identity, "inputs": inputs}, compute)
    outputs = kept["outputs"].double()
    scores = kept["scores"]
    y = problem.test.y
    metrics = {"nll": float(likelihood.mixture_nll(outputs, y).mean())}
    metrics |= ERRORS[likelihood.name](outputs, y)
    for name in outliers:
        for kind in SCORES:
            metrics[f"{name}/{kind}"] = auroc(scores["test"][kind], scores[name][kind])
    return Measured(metrics, scores, kept["outputs"])
