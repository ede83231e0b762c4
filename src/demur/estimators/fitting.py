"""From the user's data to a calibrated model."""

import math
import secrets
import sys
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.encoding.encoder import Encoded, Encoder
from demur.encoding.space import Rows, Subset
from demur.ensemble import Ensemble
from demur.ensemble.base import Network
from demur.errors import InputError, warn
from demur.estimators.identity import agree_on_plan, run_identity
from demur.estimators.modalities import modality_of
from demur.estimators.modality import Modality
from demur.estimators.model import Model, ready_to_score, views
from demur.estimators.options import Options
from demur.estimators.split import split_rows
from demur.estimators.tasks import Task
from demur.method import Plan
from demur.randomness import derive_seed
from demur.tasks.targets import read_targets
from demur.training import Checkpoints, Dataset, History, Ranks, Trainer
from demur.trust.detector import Detector
from demur.trust.reference import Reference

IN_MEMORY_BYTES = 2**29
"""Encoded training rows larger than this are encoded batch by batch instead."""

MIN_REFERENCE_ROWS = 5000


def fit_model(
    task_type: type[Task], X: Any, y: Any, options: Options, checkpoints: Checkpoints | None
) -> Model:
    ranks, notes = Ranks.join(options.device), []

    def note(message: str) -> None:
        notes.append(message)
        if options.verbose and ranks.rank == 0:
            print(message, file=sys.stderr)

    seed = ranks.gather(_seed(options, checkpoints))[0]
    modality = modality_of(X)
    inputs = modality.read(X)
    rows, y = _usable_rows(modality, inputs, y, options.drop_duplicates, note)
    split = split_rows(
        len(rows), options.calibration_fraction, derive_seed(seed, 0), modality.held_out_shares
    )
    task = task_type.fit(y, split.training)
    encoder, encoded = modality.fit_encoder(inputs, rows[split.training], options)

    seen = np.concatenate([split.training, split.validation])
    if len(absurd := seen[~task.learnable(y[seen])]):
        warn(f"Left out {len(absurd)} row(s) whose target is absurd, such as {y[absurd[0]]}.")
    training, validation = (part[~np.isin(part, absurd)] for part in split[:2])
    index, targets = torch.from_numpy(rows), task.target.encode(y)
    counts = {"training": len(training), "validation": len(validation), "calibration": 0}

    for message in modality.study(encoder, encoded, index[training], targets[training], options):
        note(message)
    examples = Subset(encoded, index[training])
    plan = _plan(modality, encoder, task, examples, targets[training], options)
    if checkpoints is not None or ranks.size > 1:
        identity = run_identity(encoded, index, targets, options, seed, ranks)
        plan = agree_on_plan(plan, identity, ranks, checkpoints)
    note(
        f"Training {plan.n_members} × {_describe(plan.network)} with {options.method.name} for "
        f"{plan.recipe.max_steps:,} steps on {len(training):,} rows; {len(validation):,} more "
        f"validate and {len(split.calibration):,} calibrate."
    )
    datasets = [
        _dataset(encoder, encoded, index[part], targets[part]) if len(part) else None
        for part in (training, validation)
    ]
    ensemble, history = _train(encoder, task, plan, datasets, options, seed, ranks, checkpoints)
    del datasets
    if history.rollbacks:
        times = len(history.rollbacks)
        warn(f"Training diverged {times} time(s), and went on from an earlier state more gently.")

    # A table too small to spare validation rows has to judge by its training rows.
    held_out = validation if len(validation) else training
    if len(validation):
        outputs = [view.outputs for view in views(ensemble, encoder, encoded, index[validation])]
        task.tune(torch.cat(outputs, 1), targets[validation])
    remembered = training[: max(options.max_stored_rows, MIN_REFERENCE_ROWS)]
    chunks = ((v.points, v.features) for v in views(ensemble, encoder, encoded, index[remembered]))
    detector = Detector.fit(
        Reference.fit(chunks, task.groups(targets[remembered]), options.max_stored_rows),
        task.likelihood,
        modality.signals(encoder, task.likelihood),
        views(ensemble, encoder, encoded, index[held_out]),
    )
    model = Model(
        modality=modality,
        encoder=encoder,
        task=task,
        ensemble=ensemble,
        detector=detector,
        calibration=None,
        max_stored_rows=options.max_stored_rows,
        method=options.method,
        plan=plan,
        seed=seed,
        history=history,
        row_counts=counts,
        notes=notes,
    )
    if len(split.calibration):
        model.calibrate(encoded, index[split.calibration], targets[split.calibration])
    else:
        note("No rows were set aside for calibration: alarms and intervals need `calibrate`.")
    return model


def _seed(options: Options, checkpoints: Checkpoints | None) -> int:
    if options.random_state is not None:
        return options.random_state
    if checkpoints is not None and checkpoints.saved is not None:
        return checkpoints.saved["identity"]["seed"]
    return secrets.randbelow(2**31)


def _usable_rows(
    modality: Modality, inputs: Any, y: Any, drop_duplicates: bool, note: Any
) -> tuple[NDArray[np.int64], NDArray[Any]]:
    """The positions of the rows to fit, and their targets."""
    if not len(inputs):
        raise InputError("There is nothing to fit: X has 0 sample(s).")
    y, present = read_targets(y, len(inputs))
    rows = np.flatnonzero(present)
    if len(rows) < len(inputs):
        warn(f"Skipped {len(inputs) - len(rows):,} row(s) with no target.")
    keep = np.ones(len(rows), bool)
    if unusable := modality.unusable(inputs):
        keep = ~np.isin(rows, list(unusable))
        warn(f"Skipped {len(unusable):,} input(s): {'; '.join(list(unusable.values())[:3])}.")
    if (hashes := modality.fingerprints(inputs)) is not None:
        repeats = pd.DataFrame({"x": hashes[rows], "y": y}).duplicated().to_numpy()
        if repeats.any() and drop_duplicates:
            keep &= ~repeats
            note(f"Dropped {repeats.sum():,} duplicate row(s).")
        elif repeats.any():
            note(
                f"Found {repeats.sum():,} duplicate row(s), and kept them. If new data will not "
                "repeat like this, use --drop-duplicates (in Python: drop_duplicates=True)."
            )
    return rows[keep], y[keep]


def _plan(
    modality: Modality, encoder: Encoder, task: Task, x: Rows, y: Tensor, options: Options
) -> Plan:
    """The defaults for this data, then the method's, then the user's own choices."""
    plan = modality.plan(encoder, task.likelihood, x, options)
    plan = options.method.adjust(plan, encoder.space, len(x))
    chosen = {name: getattr(options, name) for name in ("max_steps", "batch_size", "learning_rate")}
    recipe = replace(plan.recipe, **{k: v for k, v in chosen.items() if v is not None})
    network = options.network or plan.network
    if isinstance(network, Network):
        n_examples = max(2, min(len(x), 20_000, 2**24 // math.prod(encoder.space.shape)))
        first = torch.arange(min(n_examples, len(x)))
        network = network.adapted(x[first], y[first])
    return Plan(network, int(options.n_members or plan.n_members), recipe)


def _describe(network: Any) -> str:
    return repr(network) if isinstance(network, Network) else "your network"


def _dataset(encoder: Encoder, encoded: Encoded, index: Tensor, y: Tensor) -> Dataset:
    y = y.float() if y.is_floating_point() else y
    if 4 * len(index) * math.prod(encoder.space.shape) > IN_MEMORY_BYTES:
        return Dataset(Subset(encoded, index), y)
    x = torch.empty(len(index), *encoder.space.shape)
    for part, rows in zip(x.split(4096), index.split(4096), strict=True):
        part.copy_(encoded[rows])
    return Dataset(x, y)


def _train(
    encoder: Encoder,
    task: Task,
    plan: Plan,
    datasets: list[Any],
    options: Options,
    seed: int,
    ranks: Ranks,
    checkpoints: Checkpoints | None,
) -> tuple[Ensemble, History]:
    space, method = encoder.space, options.method
    ensemble = Ensemble(
        plan.network,
        space.shape,
        task.likelihood.n_outputs,
        plan.n_members,
        shared_head=method.shared_head,
        seed=derive_seed(seed, 1),
    )
    if ranks.size > 1:
        # A factory may draw from sources that no seed of ours reaches.
        ensemble.load_state_dict(ranks.gather(ensemble.state_dict())[0])
    ensemble.to(options.device)
    trainer = Trainer(
        ensemble, task.likelihood, method, plan.recipe, space, *datasets, seed=seed, ranks=ranks
    )
    history = trainer.run(checkpoints, options.verbose)
    return ready_to_score(ensemble), history
