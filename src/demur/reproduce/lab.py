"""Train runs, or find them finished, and measure them."""

import contextlib
import sys
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from demur import __version__
from demur.ensemble import Network
from demur.errors import DivergenceError
from demur.method import EBDE, EBDEOriginal, Method, ebde
from demur.method.base import for_kind
from demur.nn import Checkpoints, Ensemble, Recipe, Trainer
from demur.reproduce.data.files import DataFiles
from demur.reproduce.measure import Measured, measure
from demur.reproduce.problem import Problem, ProblemSource
from demur.reproduce.store import Store
from demur.training.loop import saved_step
from demur.training.ranks import choose_device

KEPT_CHAINS = 256


@dataclass(frozen=True)
class Run:
    """One training. The seed decides the split, the initial weights and the batches."""

    source: ProblemSource
    method: Method
    network: Network
    n_members: int
    recipe: Recipe
    seed: int

    def __str__(self) -> str:
        return f"{self.source}, {self.method.name}, {self.n_members} members, seed {self.seed}"


@dataclass(frozen=True)
class Trained:
    """A finished run. One that diverged has no `ensemble`, and an infinite `validation_nll`.

    `chains` are some entries of the replay buffer, if the method has one.
    """

    ensemble: Ensemble | None
    validation_nll: float
    chains: Tensor | None
    history: dict[str, Any]
    cpu_seconds: float


class Lab:
    """Where an experiment finds its data and keeps its runs.

    Args:
        output: Runs are kept in its subfolder `runs`.
        data: A folder of data sets. Without it they are downloaded.
        search: Whether `choose` tries a paper's validation grid.
        steps: How far an experiment that draws curves trains, if not as far as its scale says.
        device: Where to train.
        verbose: Announce each training on standard error.
    """

    def __init__(
        self,
        output: Path,
        data: Path | None = None,
        *,
        search: bool = False,
        steps: int | None = None,
        device: str = "cpu",
        verbose: bool = False,
    ) -> None:
        self.output = output
        self.search = search
        self.steps = steps
        self.verbose = verbose
        self.device = choose_device(device)
        self.files = DataFiles(data, verbose=verbose)
        self.store = Store(output / "runs")
        self.used: dict[str, dict[str, Any]] = {}
        """The settings and the cost of every run asked for, by the name of its file."""
        self._loaded: dict[tuple[ProblemSource, int], Problem] = {}

    def problem(self, source: ProblemSource, seed: int) -> Problem:
        """Only the latest stays in memory, so loop over methods within a seed."""
        if (source, seed) not in self._loaded:
            self._loaded.clear()
            self._loaded[source, seed] = source.load(self.files, seed)
        return self._loaded[source, seed]

    def identity(self, run: Run) -> dict[str, Any]:
        """All that the weights of `run` depend on."""
        problem = self.problem(run.source, run.seed)
        method = run.method.to_json()
        if isinstance(run.method, EBDEOriginal):
            precision = run.method.chain_precision(problem.space, self.device)
            method = replace(run.method, precision=precision).to_json()
        if isinstance(run.method, EBDE):
            defaults = for_kind(ebde.DEFAULTS, problem.space)
            method = {**defaults, **{k: v for k, v in method.items() if v is not None}}
        return {
            "version": __version__,
            "source": run.source.to_json(),
            "data": problem.training_fingerprint,
            "method": method,
            "network": run.network.to_json(),
            "n_members": run.n_members,
            "recipe": asdict(run.recipe),
            "seed": run.seed,
        }

    def train(self, run: Run) -> Trained:
        identity = self.identity(run)
        path = self.store.path("run", identity)
        unfinished = Checkpoints(path.with_suffix(".unfinished"), resume=True)
        kept = self.store.cached("run", identity, lambda: self._train(run, unfinished))
        with contextlib.suppress(OSError):
            unfinished.path.unlink()
            unfinished.path.parent.rmdir()
        return self._finished(run, kept)

    def train_further(self, run: Run) -> Trained:
        """Like `train`, but going on from the last run that differed only in having fewer steps.

        The rate must not depend on the length, and the checks must fall on the same steps.
        """
        identity = self.identity(run)
        recipe = identity["recipe"] | {"max_steps": None, "n_checks": None}
        folder = self.store.path("run", identity | {"recipe": recipe}).with_suffix(".latest")

        def compute() -> dict[str, Any]:
            latest = Checkpoints(folder, resume=True)
            is_past = saved_step(latest) > run.recipe.max_steps
            return self._train(run, None if is_past else latest)

        return self._finished(run, self.store.cached("run", identity, compute))

    def _finished(self, run: Run, kept: dict[str, Any]) -> Trained:
        identity = self.identity(run)
        facts = {name: kept[name] for name in ("failure", "cpu_seconds")}
        self.used[self.store.path("run", identity).name] = {**identity, **facts}
        history = kept["history"]
        ensemble = None
        nll = None
        if kept["failure"] is None:
            ensemble = self._ensemble(run).eval()
            ensemble.load_state_dict(kept["weights"])
            nll = history["validation_nll"][history["steps"].index(history["kept_step"])]
        nll = torch.inf if nll is None else nll
        return Trained(ensemble, nll, kept["chains"], history, kept["cpu_seconds"])

    def measure(self, run: Run, outliers: dict[str, Tensor] | None = None) -> Measured | None:
        """Test metrics and scores, or None if the run diverged. `outliers` join the problem's."""
        ensemble = self.train(run).ensemble
        problem = self.problem(run.source, run.seed)
        if ensemble is None:
            return None
        return measure(self.store, self.identity(run), ensemble, problem, outliers or {})

    def choose(self, chosen: Run, grid: Iterable[Run]) -> Run:
        """`chosen`, or when searching, the run of `grid` with the lowest validation NLL."""
        if not self.search:
            return chosen
        return min(grid, key=lambda run: self.train(run).validation_nll, default=chosen)

    def _ensemble(self, run: Run) -> Ensemble:
        problem = self.problem(run.source, run.seed)
        shape = problem.space.shape
        n_outputs = problem.likelihood.n_outputs
        shared = run.method.shared_head
        return Ensemble(
            run.network, shape, n_outputs, run.n_members, shared_head=shared, seed=run.seed
        ).to(self.device)

    def _train(self, run: Run, checkpoints: Checkpoints | None) -> dict[str, Any]:
        problem = self.problem(run.source, run.seed)
        ensemble = self._ensemble(run)
        if self.verbose:
            print(f"{run}: {run.recipe.max_steps:,} steps", file=sys.stderr, flush=True)
        trainer = Trainer(
            ensemble,
            problem.likelihood,
            run.method,
            run.recipe,
            problem.space,
            problem.train,
            problem.validation,
            seed=run.seed,
        )
        started = time.process_time()
        failure = None
        try:
            trainer.run(checkpoints, verbose=self.verbose and sys.stderr.isatty())
        except DivergenceError:
            failure = f"diverged at step {trainer.step}"
        chains = trainer.objective.state_dict().get("buffer")
        return {
            "failure": failure,
            "weights": None if failure else dict(ensemble.state_dict()),
            "chains": None if chains is None else chains[:KEPT_CHAINS].clone(),
            "history": asdict(trainer.history),
            "cpu_seconds": time.process_time() - started,
        }
