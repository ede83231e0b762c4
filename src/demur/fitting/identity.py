"""Making sure that a checkpoint, or another process, belongs to this run."""

import hashlib
import json
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from demur.encoding.encoder import Encoded
from demur.ensemble import Network
from demur.ensemble.names import network_to_json
from demur.errors import InputError
from demur.fitting.stages import Job
from demur.method import Plan
from demur.predictors.ensemble import plan_from_json, plan_to_json
from demur.training import Checkpoints, Ranks

_CHOICES = ("n_members", "max_steps", "batch_size", "learning_rate", "calibration_fraction")


def run_identity(job: Job, ranks: Ranks, checkpoints: Checkpoints | None) -> dict[str, Any]:
    """The data and the user's choices, as JSON values."""
    options = job.kind.options
    data = _digest(job, job.encoded.fingerprint)
    saved = checkpoints and checkpoints.saved and checkpoints.saved.get("identity", {}).get("data")
    # Version 0.1 hashed embeddings, and not the pixels that they come from.
    if saved and saved != data and saved == _digest(job, partial(Encoded.fingerprint, job.encoded)):
        data = saved
    identity = {
        "data": data,
        "seed": options.seed,
        "method": options.method.to_json(),
        "network": None if options.network is None else network_to_json(options.network),
        **{name: getattr(options, name) for name in _CHOICES},
        "variance_floor": options.params.get("variance_floor"),
        "device": options.device.type,
        "number of processes": ranks.size,
    }
    return json.loads(json.dumps(identity, default=lambda number: number.item()))


def _digest(job: Job, fingerprint: Callable[[Tensor], bytes]) -> str:
    digest = hashlib.sha256(job.task.encode(job.sample.y).numpy().tobytes())
    for rows in job.sample.index.split(256):
        digest.update(fingerprint(rows))
    for more in (job.sample.units, job.split.training.weights):
        digest.update(b"" if more is None else more.tobytes())
    return digest.hexdigest()


def agree_on_plan(
    plan: Plan,
    edition: int,
    identity: dict[str, Any],
    ranks: Ranks,
    checkpoints: Checkpoints | None,
) -> Plan:
    """A resumed run keeps the plan that it began with, even if the defaults have changed since."""
    resumes = checkpoints is not None and checkpoints.saved is not None
    if any(other != (identity, resumes) for other in ranks.gather((identity, resumes))):
        raise InputError(
            "Every process of a run must be given the same data and settings, "
            "and see the same checkpoint folder."
        )
    if checkpoints is None:
        return plan
    first_plan = checkpoints.claim(identity, plan_to_json(plan) | {"edition": edition})
    return plan_from_json(first_plan, None if isinstance(plan.network, Network) else plan.network)
