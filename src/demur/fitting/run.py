"""Making sure that a checkpoint, or another process, belongs to this run."""

import json
from dataclasses import dataclass, replace
from functools import partial

from demur.ensemble.names import network_to_json
from demur.errors import InputError
from demur.fitting.job import Job
from demur.fitting.options import Options
from demur.method.plan import Plan
from demur.predictors.ensemble import plan_to_json
from demur.saved import Tree
from demur.storage.older_runs import open_run
from demur.storage.runs import SavedRun, data_digest, start_to_tree
from demur.training.checkpoints import Checkpoints
from demur.training.ranks import Ranks

_CHOICES = (
    "seed",
    "n_members",
    "max_steps",
    "batch_size",
    "learning_rate",
    "calibration_fraction",
    "variance_floor",
)


@dataclass(frozen=True)
class Run:
    ranks: Ranks
    checkpoints: Checkpoints | None
    resumed: SavedRun | None
    choices: Tree
    """What the user asked for, as JSON values."""


def open_or_begin(
    options: Options, checkpoints: Checkpoints | None, has_own_seed: bool
) -> tuple[Run, Options]:
    """The run, and the options that all its processes go on with."""
    resumed = None if checkpoints is None else open_run(checkpoints)
    if resumed is not None and not has_own_seed:
        options = replace(options, seed=resumed.identity.get("seed", options.seed))
    ranks = Ranks.join(options.device)
    is_first = ranks.rank == 0
    options = replace(
        options, seed=ranks.gather(options.seed)[0], verbose=options.verbose and is_first
    )
    choices = _choices(options, ranks) if checkpoints or ranks.size > 1 else {}
    _agree(ranks, (choices, resumed is None))
    if resumed is not None:
        resumed.check_choices(choices)
        options = replace(options, method=resumed.method(options.method))
    return Run(ranks, checkpoints, resumed, choices), options


def _choices(options: Options, ranks: Ranks) -> Tree:
    columns, notation, drop_duplicates, *_ = options.reading
    kinds = sorted([str(name), kind] for name, kind in (columns or {}).items())
    choices = {
        "method": options.method.to_json(),
        "network": None if options.network is None else network_to_json(options.network),
        **{name: getattr(options, name) for name in _CHOICES},
        "reading": [
            kinds,
            notation.date_order,
            notation.last_year,
            drop_duplicates,
            options.min_rows,
            options.split,
        ],
        "device": options.device.type,
        "number of processes": ranks.size,
    }
    return json.loads(json.dumps(choices, default=lambda number: number.item()))


def _agree(ranks: Ranks, facts: object) -> None:
    if any(others != facts for others in ranks.gather(facts)):
        raise InputError(
            "Every process of a run must be given the same data and settings, "
            "and see the same checkpoint folder."
        )


def claim(run: Run, job: Job) -> Tree:
    """Refuse other data than the run's, and give its identity."""
    if run.checkpoints is None and run.ranks.size == 1:
        return {}
    digest = partial(
        data_digest, job.data, job.data.encode_targets(job.target), job.training.weights
    )
    identity = run.choices | {"data": digest(job.encoded.fingerprint)}
    _agree(run.ranks, identity)
    if run.resumed is not None:
        run.resumed.check_data(digest, job.encoded)
    return identity


def checkpoint_label(run: Run, identity: Tree, job: Job, plan: Plan) -> Tree:
    return {
        "identity": identity,
        "screened": run.resumed is None or run.resumed.is_screened,
        "method": job.options.method.to_json(),
        "plan": plan_to_json(plan),
        **start_to_tree(job.start),
    }
