"""Fashion-MNIST against three sets of characters (thesis, sections 4.2, 4.3 and A.5.1)."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from demur import EBDE, MLP, DeepEnsemble, EBDEOriginal, FunctionWGD
from demur.method import Method
from demur.nn import Energy, Langevin, Recipe, run_chains, score
from demur.randomness import seeded, uniform
from demur.reproduce import plots, published
from demur.reproduce.data.images import FashionMNIST
from demur.reproduce.experiment import Experiment
from demur.reproduce.lab import Lab, Run
from demur.reproduce.measure import SCORES, Measured
from demur.reproduce.methods import CONTROL, PLAIN, function_wgd
from demur.reproduce.results import Cell, Results, ResultTable

METHODS: dict[str, Method] = {
    **PLAIN,
    "f-WGD-l": function_wgd("logit"),
    "f-WGD-l-n": function_wgd("logit", 0.5),
    "f-WGD-sm": function_wgd("softmax"),
    "f-WGD-sm-n": function_wgd("softmax", 0.5),
    "ebde-original": EBDEOriginal(alpha=0.2),
}
RATES = (1e-4, 5e-4, 1e-3, 5e-3)
NOISES = (0.05, 0.1, 0.25, 0.5, 1.0)
ALPHAS = (0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0)

N_SAMPLES = 12
SAMPLER = Langevin(n_steps=10, step_size=1.0, noise=0.01)


@dataclass(frozen=True)
class Fashion(Experiment):
    """`recipe` is the thesis's, whose rate and betas vary by method. `practical` is for `ebde`."""

    seeds: tuple[int, ...] = (337, 1337, 2337, 3337, 4337)
    source: FashionMNIST = field(default_factory=FashionMNIST)
    network: MLP = field(default_factory=lambda: MLP((500, 500, 100)))
    n_members: int = 3
    recipe: Recipe = field(
        default_factory=lambda: Recipe(100_000, 250, 1e-3, n_checks=200, rollback=False)
    )
    practical: Recipe = field(
        default_factory=lambda: Recipe(100_000, 250, 1e-3, schedule="cosine", warmup=0.02)
    )
    max_sampling_steps: int = 2000

    def runs(self, lab: Lab, seed: int) -> dict[str, Run]:
        runs = {}
        for label, method in METHODS.items():
            chosen = self.thesis_run(method, seed)
            # Searching on every seed would multiply the cost, so the first seed chooses for all.
            first = replace(chosen, seed=self.seeds[0])
            runs[label] = replace(lab.choose(first, _grid(first)), seed=seed)
        control = replace(runs["deep-ensemble"], recipe=self.practical)
        return {**runs, CONTROL: control, "ebde": replace(control, method=EBDE())}

    def thesis_run(self, method: Method, seed: int) -> Run:
        recipe = self.recipe
        if isinstance(method, DeepEnsemble):
            recipe = replace(recipe, learning_rate=5e-4)
        if isinstance(method, EBDEOriginal):
            recipe = replace(recipe, betas=(0.0, 0.9))
        return Run(self.source, method, self.network, self.n_members, recipe, seed)

    def run(self, lab: Lab) -> Results:
        measured: dict[str, list[Measured | None]] = defaultdict(list)
        for seed in self.seeds:
            for label, run in self.runs(lab, seed).items():
                measured[label].append(lab.measure(run))
        columns = {"accuracy": "accuracy", "NLL": "nll"}
        tables = [_table("Prediction (table 4.2)", measured, columns)]
        for name in self.source.outliers:
            columns = {kind.upper(): f"{name}/{kind}" for kind in SCORES}
            tables.append(_table(f"AUROC against {name} (tables 4.3, A.1-A.3)", measured, columns))
        scores = {
            label: None if first is None else {name: s["evs"] for name, s in first.scores.items()}
            for label, (first, *_) in measured.items()
        }
        figures = {
            "densities": plots.densities(scores, "ln EVS, scaled to run from 0 to 1"),
            "samples": plots.image_rows(self._samples(lab)),
        }
        widths = "-".join(map(str, self.network.hidden))
        recipe = self.recipe
        note = (
            f"{len(self.seeds)} seeds; hidden layers {widths}; {recipe.max_steps:,} steps on "
            f"batches of {recipe.batch_size}. The figures show the first seed."
        )
        return Results(tables, figures, [note])

    def _samples(self, lab: Lab) -> dict[str, Tensor | None]:
        sampled: dict[str, Tensor | None] = {}
        buffers: dict[str, Tensor | None] = {}
        for label, run in self.runs(lab, self.seeds[0]).items():
            if label != CONTROL:
                images, n_arrived = self._sample(lab, run)
                sampled[f"{label}\n{n_arrived} of {N_SAMPLES} at the data's energy"] = images
            if (chains := lab.train(run).chains) is not None:
                buffers[f"{label}\nreplay buffer"] = chains[:N_SAMPLES]
        return sampled | buffers

    def _sample(self, lab: Lab, run: Run) -> tuple[Tensor | None, int]:
        """Chains from noise, each run until its energy is at most the test images' mean."""
        ensemble = lab.train(run).ensemble
        measured = lab.measure(run)
        if ensemble is None or measured is None:
            return None, 0
        problem = lab.problem(run.source, run.seed)
        generator = seeded(run.seed, ensemble.device)
        energy = Energy(ensemble, problem.likelihood)
        goal = measured.scores["test"]["epds"].mean()
        x = 2 * uniform(generator, N_SAMPLES, *problem.space.shape) - 1
        moving = torch.ones(N_SAMPLES, dtype=torch.bool)
        for _ in range(self.max_sampling_steps // SAMPLER.n_steps):
            x[moving] = run_chains(energy, SAMPLER, x[moving], problem.space, generator)
            moving = ~(score(ensemble, problem.likelihood, x) <= goal)
            if not moving.any():
                break
        return x.cpu(), int((~moving).sum())


def _grid(run: Run) -> Iterator[Run]:
    """Section 5.1's rates, with each noise or α if the method has one."""
    method = run.method
    variants: list[Method] = [method]
    if isinstance(method, FunctionWGD) and method.noise:
        variants = [replace(method, noise=noise) for noise in NOISES]
    if isinstance(method, EBDEOriginal):
        variants = [replace(method, alpha=alpha) for alpha in ALPHAS]
    for variant, rate in itertools.product(variants, RATES):
        yield replace(run, method=variant, recipe=replace(run.recipe, learning_rate=rate))


def _table(
    title: str, measured: dict[str, list[Measured | None]], metrics: dict[str, str]
) -> ResultTable:
    rows = {
        label: {
            column: Cell.of(results, metric, published.FASHION.get((label, metric)))
            for column, metric in metrics.items()
        }
        for label, results in measured.items()
    }
    return ResultTable(title, rows)


SCALES = {
    "paper": Fashion(),
    # In about one epoch, flips and crops only slow learning down.
    "laptop": Fashion(
        seeds=(337, 1337),
        source=FashionMNIST(flip=False, pad=0),
        network=MLP((128, 128, 64)),
        recipe=Recipe(1000, 64, 1e-3, n_checks=10, rollback=False),
        practical=Recipe(1000, 64, 2e-3, schedule="cosine", warmup=0.02, n_checks=10),
    ),
    "smoke": Fashion(
        seeds=(337,),
        source=FashionMNIST(limit=120),
        network=MLP((8,)),
        recipe=Recipe(3, 16, rollback=False),
        practical=Recipe(3, 16),
        max_sampling_steps=10,
    ),
}
