"""Planning and training an ensemble."""

import copy
import math
from dataclasses import replace

import numpy as np
import torch

from demur import training
from demur.data.dataset import Dataset
from demur.data.split import known_rows
from demur.encoding.encoder import Encoded
from demur.encoding.space import InputSpace, Subset
from demur.ensemble.base import Network
from demur.ensemble.checks import answers_of, check_rows_are_independent
from demur.ensemble.ensemble import Ensemble
from demur.ensemble.mlp import MLP
from demur.ensemble.priors import PriorMLP
from demur.errors import InputError
from demur.fitting.job import Job, Trained
from demur.fitting.large_tables import for_many_rows
from demur.fitting.priors import PRIOR_LOSS, prior_plan
from demur.fitting.run import Run, checkpoint_label, claim
from demur.fitting.text import network_beside_text
from demur.likelihood.base import Likelihood
from demur.method.ebde import EBDE
from demur.method.plan import Plan
from demur.notices import log, note, warn
from demur.predictors.ensemble import EnsemblePredictor, likelihood_for
from demur.randomness import derive_seed
from demur.tasks.conformity import Trial
from demur.tasks.prediction import Prediction
from demur.tasks.quantities import Quantities
from demur.tasks.quantity import Quantity
from demur.training.loop import Trainer
from demur.training.ranks import Ranks

IN_MEMORY_BYTES = 2**29
"""Encoded training rows larger than this are encoded batch by batch instead."""
MIN_FOLDED_MEMBERS = 4
"""With fewer there is one pair, and nothing to take turns with."""
MAX_EFFORT = 4
"""More targets than this get no larger network, and no more steps."""
MIN_ZEROS = 0.1
"""Whole numbers are taken for counts if this share of them is zero."""
N_TRIED_ROWS = 8
NOVELTY_HIDDEN = (96, 96)
NOVELTY_MIN_STEPS = 400
NOVELTY_VARIANCE = 1.0
"""Without a target, members learn a constant, as in the thesis's 1-D experiment. It has no noise,
so this floor is the variance that they settle at."""


def train_ensemble(job: Job, run: Run) -> Trained:
    options = job.options
    if job.is_fold:
        run = replace(run, checkpoints=None, resumed=None)
    identity = claim(run, job)
    if run.resumed is None:
        plan = _plan(job)
    else:
        plan = run.resumed.plan(None if isinstance(options.network, Network) else options.network)
    if run.checkpoints is not None:
        run.checkpoints.label = checkpoint_label(run, identity, job, plan)

    # With folds, the members take turns to leave rows out, so none need be set aside.
    rows = job.training
    if plan.recipe.folds:
        # Copies would land in several folds.
        rows = rows.joined(job.validation).originals()
    validation = None if plan.recipe.folds else job.validation
    _announce(job, plan, rows)
    space = _space(job)
    likelihood = likelihood_for(
        job.target, plan, options.variance_floor if job.target else NOVELTY_VARIANCE
    )
    ensemble = _ensemble(job, plan, likelihood, run.ranks)
    is_own = not isinstance(plan.network, Network)
    if is_own:
        check_rows_are_independent(ensemble, job.encoded[rows.index[:N_TRIED_ROWS]])
    trainer = Trainer(
        ensemble,
        likelihood,
        PRIOR_LOSS if isinstance(plan.network, PriorMLP) else options.method,
        plan.recipe,
        space,
        _tensors(job, rows, job.for_training(rows)),
        _tensors(job, validation.resampled(), job.encoded) if validation else None,
        seed=options.seed,
        ranks=run.ranks,
        weights=None if rows.weights is None else torch.from_numpy(rows.weights),
    )
    history = trainer.run(run.checkpoints, options.verbose)
    if shortfall := trainer.shortfall():
        warn(shortfall)
    if times := len(history.rollbacks):
        warn(f"Training diverged {times} time(s), and went on from an earlier state more gently.")

    held_out = trainer.held_out_outputs()
    temperature = 1.0 if held_out is None else held_out.temperature
    answers = answers_of(ensemble, job.encoded.encoder.blanks(2)) if is_own else None
    predictor = EnsemblePredictor(
        ensemble, likelihood, options.method, plan, history, temperature, answers
    )
    if held_out is None or held_out.rows is None:
        return Trained(predictor)
    y = rows.take(held_out.rows.numpy()).encode_targets(job.target)
    prediction = Prediction.of_summary(likelihood.summary(held_out.outputs, temperature))
    return Trained(predictor, out_of_fold=Trial(prediction, y, len(y)))


def _space(job: Job) -> InputSpace:
    if (own := job.options.space) is None:
        known = known_rows(job.start.split, job.options.seed)
        return job.kind.training_space(job.encoded, known, job.target)
    usual = job.encoded.encoder.space
    if not isinstance(own, InputSpace) or tuple(getattr(own, "shape", ())) != tuple(usual.shape):
        raise InputError(f"space must be a demur.nn.InputSpace whose shape is {usual.shape}.")
    own = copy.copy(own)
    own.is_discrete = usual.is_discrete
    return own


def _announce(job: Job, plan: Plan, rows: Dataset) -> None:
    network = repr(plan.network) if isinstance(plan.network, Network) else "your network"
    limit = "up to " if plan.recipe.patience < 1 else ""
    others = f"; {len(job.validation):,} more validate" if len(job.validation) else ""
    if plan.recipe.folds:
        others = "; the members take turns to validate"
    if job.n_calibration and plan.recipe.folds:
        others += f", and {job.n_calibration:,} more calibrate"
    elif job.n_calibration:
        others += f"{' and' if others else ';'} {job.n_calibration:,} calibrate"
    note(
        f"Training {plan.n_members} × {network} with {job.options.method.name} for "
        f"{limit}{plan.recipe.max_steps:,} steps on {len(rows):,} rows{others}."
    )


def _ensemble(job: Job, plan: Plan, likelihood: Likelihood, ranks: Ranks) -> Ensemble:
    ensemble = Ensemble(
        plan.network,
        job.encoded.encoder.space.shape,
        likelihood.n_outputs,
        plan.n_members,
        shared_head=job.options.method.shared_head,
        seed=derive_seed(job.options.seed, 1),
        example=job.encoded.encoder.blanks(2),
    )
    if ranks.size > 1:
        # A factory may draw from sources that no seed of ours reaches.
        ensemble.load_state_dict(ranks.gather(ensemble.state_dict())[0])
    return ensemble.to(job.options.device)


def _plan(job: Job) -> Plan:
    """The defaults for this data, then the method's, then the user's own choices."""
    options = job.options
    encoder = job.encoded.encoder
    x = Subset(job.encoded, job.training.index)
    usual = job.kind.plan(encoder, x, job.target, options)
    plan = options.method.adjust(_for_target(for_many_rows(usual, job), job), encoder.space, len(x))
    chosen = {name: getattr(options, name) for name in ("max_steps", "batch_size", "learning_rate")}
    recipe = replace(plan.recipe, **{k: v for k, v in chosen.items() if v is not None})
    asked = options.network if encoder.text_ids is None else network_beside_text(options.network)
    network = asked or plan.network
    if isinstance(network, Network):
        first = job.training.head(max(2, min(20_000, 2**24 // math.prod(encoder.space.shape))))
        network = network.adapted(job.encoded[first.index], job.learnt_targets(first))
    n_members = int(options.n_members or plan.n_members)
    if not options.method.takes_masks:
        recipe = replace(recipe, folds=0, masking=0.0)
    # Rows in time or in groups must be validated on later rows, or on other groups.
    if n_members < MIN_FOLDED_MEMBERS or job.data.structure.kind or not job.validation:
        recipe = replace(recipe, folds=0)
    return Plan(network, n_members, recipe, _has_counts(job))


def _has_counts(job: Job) -> bool:
    """The papers' methods keep the papers' likelihood."""
    is_plain = isinstance(job.target, Quantity) and job.data.series is None
    if not (is_plain and isinstance(job.options.method, EBDE)):
        return False
    y = job.training.targets
    if y.min() != 0 or (y % 1).any() or np.mean(y == 0) < MIN_ZEROS or y.max() <= 1:
        return False
    log("The target is taken for a count, so its mean is learnt by Poisson's loss.")
    return True


def _for_target(plan: Plan, job: Job) -> Plan:
    target = job.target
    if isinstance(target, Quantities) and isinstance(plan.network, MLP):
        plan = _for_several(plan, plan.network, len(target.names))
    if isinstance(target, Quantity | Quantities):
        # Hidden columns cost a precise fit more than they save a noisy one.
        return replace(plan, recipe=replace(plan.recipe, masking=0.0))
    if target is not None:
        return plan
    # A constant is learnt at once, so validation cannot tell when to stop.
    recipe = replace(plan.recipe, keep="last", sparsity=0.0)
    if not isinstance(plan.network, MLP):
        return replace(plan, recipe=recipe)
    if job.options.method == EBDE() and job.options.network is None:
        return prior_plan(len(job.training))
    # An MLP does better without the bins that would help it to predict.
    n_steps = max(recipe.max_steps // 2, NOVELTY_MIN_STEPS)
    return Plan(MLP(NOVELTY_HIDDEN), 4, replace(recipe, max_steps=n_steps))


def _for_several(plan: Plan, network: MLP, n_targets: int) -> Plan:
    """About as many weights, and as many steps, as a model for each target would have in all."""
    factor = min(n_targets, MAX_EFFORT)
    hidden = tuple(round(width * factor**0.5) for width in network.hidden)
    recipe = replace(plan.recipe, max_steps=factor * plan.recipe.max_steps)
    return Plan(replace(network, hidden=hidden), plan.n_members, recipe)


def _tensors(job: Job, rows: Dataset, encoded: Encoded) -> training.Dataset:
    y = job.learnt_targets(rows)
    if y.dtype == torch.float64:
        y = y.float()
    n_bytes = 4 * len(rows) * math.prod(encoded.encoder.space.shape)
    if encoded.is_lazy or n_bytes > IN_MEMORY_BYTES:
        return training.Dataset(Subset(encoded, rows.index), y)
    return training.Dataset(encoded.collect(lambda chunk: (chunk.x,), rows.index)[0], y)
