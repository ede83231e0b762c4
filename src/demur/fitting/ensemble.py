"""Planning and training an ensemble."""

import math
from dataclasses import replace

import torch

from demur.encoding.space import Subset
from demur.ensemble import Ensemble
from demur.ensemble.base import Network
from demur.errors import warn
from demur.fitting.identity import agree_on_plan, run_identity
from demur.fitting.sample import Sample
from demur.fitting.stages import Job
from demur.method import Plan
from demur.predictors.ensemble import EnsemblePredictor
from demur.randomness import derive_seed
from demur.tasks import Prediction
from demur.training import Checkpoints, Dataset, Ranks, Trainer

IN_MEMORY_BYTES = 2**29
"""Encoded training rows larger than this are encoded batch by batch instead."""

MIN_FOLDED_MEMBERS = 4
"""With fewer there is one pair, and nothing to take turns with."""


def train_ensemble(job: Job, ranks: Ranks, checkpoints: Checkpoints | None) -> EnsemblePredictor:
    options, split, likelihood = job.kind.options, job.split, job.task.likelihood
    plan, space, method = _plan(job), job.encoded.encoder.space, options.method
    if checkpoints is not None or ranks.size > 1:
        identity = run_identity(job, ranks, checkpoints)
        plan = agree_on_plan(plan, options.edition, identity, ranks, checkpoints)
    network = repr(plan.network) if isinstance(plan.network, Network) else "your network"
    training, validation, recipe = split.training, split.validation, plan.recipe
    others = f"{len(validation):,} more validate and {len(split.calibration):,} calibrate"
    if recipe.folds:
        training, validation = training.joined(validation), validation.take(slice(0))
        others = (
            f"the members take turns to validate, and {len(split.calibration):,} more calibrate"
        )
    job.kind.notes.add(
        f"Training {plan.n_members} × {network} with {method.name} for "
        f"{'up to ' if recipe.patience < 1 else ''}{recipe.max_steps:,} steps on "
        f"{len(training):,} rows; {others}."
    )
    sizes, seed = (space.shape, likelihood.n_outputs, plan.n_members), derive_seed(options.seed, 1)
    ensemble = Ensemble(plan.network, *sizes, shared_head=method.shared_head, seed=seed)
    if ranks.size > 1:
        # A factory may draw from sources that no seed of ours reaches.
        ensemble.load_state_dict(ranks.gather(ensemble.state_dict())[0])
    data = _dataset(job, training), _dataset(job, validation.resampled()) if validation else None
    setup = ensemble.to(options.device), likelihood, method, plan.recipe, space, *data
    weights = None if training.weights is None else torch.from_numpy(training.weights)
    trainer = Trainer(*setup, seed=options.seed, ranks=ranks, weights=weights)
    history = trainer.run(checkpoints, options.verbose)
    if shortfall := trainer.shortfall():
        warn(shortfall)
    if times := len(history.rollbacks):
        warn(f"Training diverged {times} time(s), and went on from an earlier state more gently.")
    judged = trainer.judgement()
    predictor = EnsemblePredictor(ensemble, job.task, method, plan, history)
    if judged is not None:
        predictor.temperature = judged.temperature
        if judged.rows is not None:
            y = job.task.encode(training.y[judged.rows.numpy()])
            summary = job.task.summarise(judged.outputs, judged.temperature)
            predictor.out_of_fold = Prediction.of_summary(summary), y
    return predictor


def _plan(job: Job) -> Plan:
    """The defaults for this data, then the method's, then the user's own choices."""
    options, encoder, training = job.kind.options, job.encoded.encoder, job.split.training
    x = Subset(job.encoded, training.index)
    plan = job.task.adjust(job.kind.plan(encoder, x, job.task.has_targets()))
    plan = options.method.adjust(plan, encoder.space, len(x))
    chosen = {name: getattr(options, name) for name in ("max_steps", "batch_size", "learning_rate")}
    recipe = replace(plan.recipe, **{k: v for k, v in chosen.items() if v is not None})
    network = options.network or plan.network
    if isinstance(network, Network):
        first = training.take(slice(max(2, min(20_000, 2**24 // math.prod(encoder.space.shape)))))
        network = network.adapted(job.encoded[first.index], job.task.encode(first.y))
    n_members = int(options.n_members or plan.n_members)
    if not options.method.takes_masks:
        recipe = replace(recipe, folds=0, masking=0.0)
    # Rows in time or in groups must be validated on later rows, or on other groups.
    if n_members < MIN_FOLDED_MEMBERS or training.units is not None or not job.split.validation:
        recipe = replace(recipe, folds=0)
    return Plan(network, n_members, recipe)


def _dataset(job: Job, part: Sample) -> Dataset:
    y, shape = job.task.encode(part.y), job.encoded.encoder.space.shape
    y = y.float() if y.dtype == torch.float64 else y
    if 4 * len(part) * math.prod(shape) > IN_MEMORY_BYTES:
        return Dataset(Subset(job.encoded, part.index), y)
    return Dataset(job.encoded.collect(lambda chunk: (chunk.x,), part.index)[0], y)
