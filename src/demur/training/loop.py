"""Steps, validation, selection of the best weights, and rollback."""

import copy
import math
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor

from demur.encoding.space import InputSpace
from demur.ensemble import Ensemble
from demur.ensemble.mlp import conditioning_of
from demur.ensemble.modules import ConvolutionalBodies
from demur.errors import DivergenceError, InputError
from demur.likelihood import Likelihood
from demur.method import Batch, Method, Recipe, Setup
from demur.method.base import total_loss
from demur.progress import progress_bar
from demur.randomness import borrowed_global_state, derive_seed, global_generator, seeded
from demur.training.batches import BatchOrder, Dataset
from demur.training.checkpoints import Checkpoints
from demur.training.optimisers import learning_rate, make_optimiser, shrink_inputs
from demur.training.ranks import Ranks
from demur.training.validation import Folds, HeldOutOutputs, Validation, outputs_on

MAX_ROLLBACKS = 8
ROLLBACK_RATE_FACTOR = 0.3
"""What a rollback multiplies the learning rate by."""

BLOW_UP = 1.0
"""A run has diverged when its training NLL is this far above where it began."""

TIE = 0.002
"""Validation errors this close, in nats, are a tie. The later weights win it: on an easy task
the error settles long before the members have learnt where to disagree."""

BARELY_TRAINED = 70
"""Weights from before this step never win on their error. They predict little but the mean, which
one odd row in a small validation set can make look best. Folds wait half as long."""

PROBE_ROWS = 256
PROBE_VALUES = 2**23
MIN_STEPS_BETWEEN_CHECKS = 10


@dataclass
class History:
    """What each check saw, the steps at which the run was rolled back, and the step it kept.

    `gradient_norms` holds, for a loss of several terms such as "likelihood" and "repulsion", the
    norm of each term's gradient at the weights, on the batch before each check.
    """

    steps: list[int] = field(default_factory=list)
    training_nll: list[float] = field(default_factory=list)
    validation_nll: list[float | None] = field(default_factory=list)
    rollbacks: list[int] = field(default_factory=list)
    kept_step: int = 0
    gradient_norms: dict[str, list[float]] = field(default_factory=dict)


def saved_step(checkpoints: Checkpoints) -> int:
    """The step that a run would resume at."""
    return checkpoints.saved["state"]["ranks"][0]["now"]["step"] if checkpoints.saved else 0


def _is_on_host(value: Tensor) -> bool:
    return value.device.type == "cpu"


class Trainer:
    """Trains `ensemble` in place, on its own device.

    Args:
        ensemble: Built with the method's `shared_head`.
        likelihood: What the outputs mean.
        method: The settings of the loss.
        recipe: How to optimise.
        space: Where the inputs live.
        data: The training rows.
        validation: The rows that choose the weights to keep. Without them, or a recipe with
            folds, the last are kept.
        seed: Decides the batches, the negatives and dropout.
        ranks: The processes that share each batch.
        weights: How often to draw each training row, in proportion: [N].

    Examples:
        >>> import torch
        >>> import demur
        >>> from demur import nn
        >>> x = torch.randn(32, 4)
        >>> ensemble = nn.Ensemble(demur.MLP((16,)), (4,), n_outputs=2, n_members=5)
        >>> trainer = nn.Trainer(
        ...     ensemble,
        ...     nn.Gaussian(),
        ...     demur.EBDE(),
        ...     nn.Recipe(max_steps=20),
        ...     nn.TableSpace.around(x),
        ...     nn.Dataset(x, x.sum(1)),
        ... )
        >>> trainer.run().kept_step
        20
    """

    def __init__(
        self,
        ensemble: Ensemble,
        likelihood: Likelihood,
        method: Method,
        recipe: Recipe,
        space: InputSpace,
        data: Dataset,
        validation: Dataset | None = None,
        *,
        seed: int = 0,
        ranks: Ranks | None = None,
        weights: Tensor | None = None,
    ) -> None:
        self.ensemble = ensemble
        self.likelihood = likelihood
        self.recipe = recipe
        self.space = space.to(ensemble.device)
        self.data = data
        self.validation = validation
        self._judge = None if validation is None else Validation(validation)
        if (recipe.folds or recipe.masking) and not method.takes_masks:
            raise InputError(f"{method.name} takes a recipe without folds or masking.")
        if recipe.masking and conditioning_of(ensemble.bodies) is None:
            raise InputError("masking takes an MLP with gains.")
        if recipe.folds:
            if validation is not None:
                raise InputError("A recipe with folds takes no validation rows. Train on them.")
            self._judge = Folds.of(data, weights, recipe.folds, ensemble.n_members)
        if isinstance(ensemble.bodies, ConvolutionalBodies):
            ensemble.bodies.rounds_on_cpu = recipe.bfloat16
        self.ranks = ranks or Ranks()
        self.generator = seeded(derive_seed(seed, 1, self.ranks.rank), ensemble.device)
        self._dropout_seed = derive_seed(seed, 2, self.ranks.rank)
        setup = Setup(
            ensemble, likelihood, self.space, len(data.y), self.generator, self.ranks, recipe
        )
        self.objective = method.bind(setup)
        self.optimiser = make_optimiser(ensemble, recipe)
        self._weights: list[Tensor] = self.optimiser.param_groups[0]["params"]
        n_streams = 1 + ensemble.n_members if method.batch_per_member else 1
        self._order = BatchOrder(
            len(data.y), recipe.batch_size, n_streams, derive_seed(seed, 3), weights
        )
        self._rows_at_once = min(PROBE_ROWS, max(PROBE_VALUES // math.prod(space.shape), 8))
        probe = BatchOrder(len(data.y), self._rows_at_once, 1, derive_seed(seed, 4), weights).at(0)[
            0
        ]
        self._probe = Dataset(data.x[probe], data.y[probe])
        self._judged = copy.deepcopy(ensemble) if recipe.average else ensemble
        self._check_every = max(recipe.max_steps // recipe.n_checks, MIN_STEPS_BETWEEN_CHECKS)
        self.step = 0
        self.history = History()
        self._best: dict[str, Any] = {"loss": math.inf}
        self._last_good: dict[str, Any] = {}
        self._first_nll = math.inf
        self._all_finite = torch.tensor(True, device=ensemble.device)
        self._gradient_norms: dict[str, float] = {}

    def run(self, checkpoints: Checkpoints | None = None, verbose: bool = False) -> History:
        """Train to the end, and leave the kept weights in the ensemble, in evaluation mode."""
        total = self.recipe.max_steps
        with (
            checkpoints.locked() if checkpoints and self.ranks.rank == 0 else nullcontext(),
            torch.enable_grad(),
            borrowed_global_state(self._dropout_seed, self.ensemble.device),
            progress_bar("Training", total, verbose and self.ranks.rank == 0) as report,
        ):
            self._begin(checkpoints)
            while not self._is_finished():
                healthy = self.take_step()
                if healthy and self._is_checked(self.step):
                    healthy = self._check()
                if not healthy:
                    self._roll_back()
                elif checkpoints is not None:
                    self._checkpoint_if_due(checkpoints)
                report(self.step, self._best_so_far())
        self.ensemble.load_state_dict(self._best["weights"])
        self.ensemble.eval().zero_grad()
        self.history.kept_step = self._best["step"]
        return self.history

    def shortfall(self) -> str | None:
        """After `run`: the method's warning about the kept weights, if it has one."""
        x = self._probe.x[torch.arange(len(self._probe.y))]
        return self.objective.shortfall(x.to(self.ensemble.device))

    def held_out_outputs(self) -> HeldOutOutputs | None:
        """After `run`: how the kept weights do on rows that they have not seen."""
        if (judge := self._judge) is None:
            return None
        return judge.held_out_outputs(self.likelihood, self._unseen(self.ensemble, judge))

    def _is_finished(self) -> bool:
        if not (self.history.steps and math.isfinite(self._best["loss"])):
            return self.step >= self.recipe.max_steps
        waited = self.history.steps[-1] - self._best["step"]
        total = self.recipe.max_steps
        return self.step >= total or waited >= self.recipe.patience * total

    def _is_checked(self, step: int) -> bool:
        return step % self._check_every == 0 or step == self.recipe.max_steps

    def _best_so_far(self) -> str:
        if self._judge is None or not self.history.steps:
            return ""
        step = self._best["step"]
        nll = self.history.validation_nll[self.history.steps.index(step)]
        why = "; chosen by its error, not its NLL" if self.recipe.keep == "error" else ""
        return f"(keeping step {step:,}, validation NLL {nll:.3f}{why})"

    def take_step(self) -> bool:
        """One update. If the gradient is not finite, the weights stay and the result is False.

        That is on a CPU. To ask a GPU would stall it, so there the next check finds the fault.
        """
        self.optimiser.zero_grad()
        terms = self.objective.terms(self._batch())
        if len(terms) > 1 and self._is_checked(self.step + 1):
            self._gradient_norms = {name: self._gradient_norm(term) for name, term in terms.items()}
        total_loss(terms).backward()
        gradients = [weight.grad for weight in self._weights if weight.grad is not None]
        self.ranks.average_in_place(gradients)
        norm = torch.nn.utils.get_total_norm(gradients)
        if _is_on_host(norm):
            if not math.isfinite(norm):
                return False
        else:
            self._all_finite &= norm.isfinite()
        if self.recipe.clip is not None:
            factor = (self.recipe.clip / norm.double()).clamp_max(1).to(norm.dtype)
            for gradient in gradients:
                gradient.mul_(factor)
        rate = learning_rate(self.recipe, self.step)
        rate *= ROLLBACK_RATE_FACTOR ** len(self.history.rollbacks)
        self.optimiser.param_groups[0]["lr"] = rate
        self.optimiser.step()
        shrink_inputs(self.ensemble, self.recipe.sparsity * rate)
        self.step += 1
        if self._judged is not self.ensemble:
            self._update_average()
        return True

    def _gradient_norm(self, term: Tensor) -> float:
        found = torch.autograd.grad(term, self._weights, retain_graph=True, allow_unused=True)
        gradients = [gradient.contiguous() for gradient in found if gradient is not None]
        self.ranks.average_in_place(gradients)
        return float(torch.nn.utils.get_total_norm(gradients))

    def _batch(self) -> Batch:
        index = self.ranks.share(self._order.at(self.step))
        device = self.ensemble.device
        x = self.data.x[index.flatten()].to(device, non_blocking=True)
        y = self.data.y[index].to(device, non_blocking=True)
        x = self.space.augment(x, self.generator).unflatten(0, index.shape)
        batch = Batch(x[0], y[0], x[1:], y[1:]) if len(index) > 1 else Batch(x[0], y[0])
        if self._judge and (learners := self._judge.learners(index[0])) is not None:
            batch.learners = learners.to(device, non_blocking=True)
        if self.recipe.masking and (conditioning := conditioning_of(self.ensemble.bodies)):
            share = self.recipe.masking * (1 - self.step / self.recipe.max_steps)
            batch.shown = conditioning.draw_shown(x.shape[1], share, self.generator)
        batch.step = self.step
        return batch

    @torch.no_grad()
    def _update_average(self) -> None:
        # The window grows with the run at first, so the initial weights are soon forgotten.
        window = max(min(self.recipe.average * self.recipe.max_steps, self.step / 4), 1)
        averaged = [w for w in self._judged.parameters() if w.requires_grad]
        for average, weight in zip(averaged, self._weights, strict=True):
            average.lerp_(weight, 1 / window)

    def _outputs(self, ensemble: Ensemble, rows: Dataset) -> Tensor:
        return outputs_on(ensemble, rows, max(self.recipe.batch_size, self._rows_at_once))

    def _unseen(self, ensemble: Ensemble, judge: Validation) -> Tensor:
        return judge.unseen(self._outputs(ensemble, judge.rows)).double()

    def _training_nll(self) -> float:
        outputs = self._outputs(self.ensemble, self._probe).double()
        nll = self.likelihood.mixture_nll(outputs, self._probe.y)
        # A few hopeless rows are no divergence.
        return float(nll.clamp_max(20).mean())

    def _validate(self) -> tuple[float | None, float]:
        """The validation NLL, and the loss by which the recipe ranks these weights."""
        if self._judge is None:
            return None, -self.step
        outputs = self._unseen(self._judged, self._judge)
        y = self._judge.rows.y
        nll = float(self.likelihood.mixture_nll(outputs, y).mean())
        if self.recipe.keep == "error" and math.isfinite(nll):
            return nll, float(self.likelihood.validation_loss(outputs, y))
        return nll, -self.step if self.recipe.keep == "last" and math.isfinite(nll) else nll

    def _check(self) -> bool:
        """Validate, remember the best and the latest weights, and say whether all is well."""
        if self.ensemble.bodies.has_modes:
            self.ranks.average_in_place(b for b in self.ensemble.buffers() if b.is_floating_point())
            for judged, live in zip(self._judged.buffers(), self.ensemble.buffers(), strict=True):
                judged.copy_(live)
        # Machines may round differently, so the first process decides for all.
        training_nll, nll, loss = self.ranks.gather((self._training_nll(), *self._validate()))[0]
        blown_up = self.recipe.rollback and training_nll > self._first_nll + BLOW_UP
        if blown_up or not (math.isfinite(training_nll + loss) and self._all_finite):
            return False
        self.history.steps.append(self.step)
        self.history.training_nll.append(training_nll)
        self.history.validation_nll.append(nll)
        for name, norm in self._gradient_norms.items():
            self.history.gradient_norms.setdefault(name, []).append(norm)
        by_error = self.recipe.keep == "error"
        tolerance = TIE if by_error else 0.0
        if loss <= self._best["loss"] + tolerance:
            weights = copy.deepcopy(dict(self._judged.state_dict()))
            too_early = by_error and self.step < BARELY_TRAINED // (2 if self.recipe.folds else 1)
            lowest = math.inf if too_early else min(loss, self._best["loss"])
            self._best = {"loss": lowest, "step": self.step, "weights": weights}
        if self.recipe.rollback:
            self._last_good = self._snapshot()
        return True

    def _roll_back(self) -> None:
        if not self.recipe.rollback or len(self.history.rollbacks) == MAX_ROLLBACKS:
            retried = f", even after {MAX_ROLLBACKS} rollbacks" if self.recipe.rollback else ""
            raise DivergenceError(
                f"Training diverged at step {self.step}{retried}. Use a lower learning rate "
                f"than {self.recipe.learning_rate:g}, or the default method and network."
            )
        self.history.rollbacks.append(self.step)
        self._restore(self._last_good)

    def _snapshot(self) -> dict[str, Any]:
        """A copy of all that the next steps depend on."""
        moments = self.optimiser.state_dict()["state"]
        state = {
            "step": self.step,
            "weights": dict(self.ensemble.state_dict()),
            "averaged": dict(self._judged.state_dict()) if self.recipe.average else None,
            "optimiser": {str(index): values for index, values in moments.items()},
            "objective": self.objective.state_dict(),
            "generator": self.generator.get_state(),
            "dropout": global_generator(self.ensemble.device).get_state(),
        }
        return copy.deepcopy(state)

    def _restore(self, state: dict[str, Any]) -> None:
        self.step = state["step"]
        self._all_finite.fill_(True)
        self.ensemble.load_state_dict(state["weights"])
        if state["averaged"] is not None:
            self._judged.load_state_dict(state["averaged"])
        moments = {int(i): copy.deepcopy(values) for i, values in state["optimiser"].items()}
        self.optimiser.load_state_dict({**self.optimiser.state_dict(), "state": moments})
        for weight, values in self.optimiser.state.items():
            for name, moment in values.items():
                # A file holds tensors contiguously, but fused steps need the weight's own layout.
                if isinstance(moment, Tensor) and moment.ndim and moment.shape == weight.shape:
                    values[name] = torch.empty_like(weight, dtype=moment.dtype).copy_(moment)
        self.objective.load_state_dict(state["objective"])
        self.generator.set_state(state["generator"])
        global_generator(self.ensemble.device).set_state(state["dropout"])

    def _begin(self, checkpoints: Checkpoints | None) -> None:
        self.ensemble.train()
        if checkpoints is None or checkpoints.saved is None:
            self._first_nll = self.ranks.gather(self._training_nll())[0]
            self._last_good = self._snapshot()
            return
        saved = checkpoints.saved["state"]
        own = saved["ranks"][self.ranks.rank]
        if own["now"]["generator"].shape != self.generator.get_state().shape:
            raise InputError(
                f"{checkpoints.path} was made on another kind of device than "
                f"{self.ensemble.device.type}. Resume it there, or delete it to start anew."
            )
        self._restore(own["now"])
        self._last_good = own["last_good"]
        self._best = saved["best"]
        self.history = History(**saved["history"])
        self._first_nll = saved["first_nll"]

    def _checkpoint_if_due(self, checkpoints: Checkpoints) -> None:
        due = checkpoints.is_due(self.step) or self._is_finished()
        if checkpoints.every is None and self.ranks.size > 1:
            # Clocks differ, and agreeing at every step would slow the run.
            due = self._is_checked(self.step) and self.ranks.gather(due)[0]
        if not (due and self._all_finite):
            return
        ranks = self.ranks.gather({"now": self._snapshot(), "last_good": self._last_good})
        if self.ranks.rank == 0:
            shared = {"best": self._best, "first_nll": self._first_nll}
            checkpoints.write({"ranks": ranks, "history": asdict(self.history), **shared})
