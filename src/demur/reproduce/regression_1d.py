"""Where the members disagree about y = 0, seen on two clusters (thesis, figure 4.1)."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

import torch
from matplotlib.figure import Figure

from demur import EBDE, MLP
from demur.nn import Recipe
from demur.reproduce import plots
from demur.reproduce.data.synthetic import BOX, TwoClusters
from demur.reproduce.experiment import Experiment
from demur.reproduce.lab import Lab, Run
from demur.reproduce.measure import Measured, outputs_of
from demur.reproduce.methods import PLAIN, PRACTICAL, function_wgd, synthetic_ebde
from demur.reproduce.problem import inputs_of
from demur.reproduce.results import Cell, Results, ResultTable

METHODS = {**PLAIN, "f-WGD": function_wgd("mean", 1.0), "ebde-original": synthetic_ebde(1.0, 0.5)}
REGIONS = ("left", "middle", "right")


@dataclass(frozen=True)
class Regression1D(Experiment):
    """The thesis shows one run and no numbers. Several seeds give the table its errors.

    It gives no variance floor either, so `ebde-original` also runs with the `other_floors`.
    """

    n_seeds: int = 3
    network: MLP = field(default_factory=lambda: MLP((128, 128, 128), "leaky-relu"))
    n_members: int = 5
    recipe: Recipe = field(default_factory=lambda: Recipe(1000, 40, 1e-4, rollback=False))
    practical: Recipe = PRACTICAL
    source: TwoClusters = field(default_factory=TwoClusters)
    other_floors: tuple[float, ...] = (1e-6, 1e-2)

    def runs(self, seed: int) -> dict[str, Run]:
        default = Run(self.source, EBDE(), self.network, self.n_members, self.practical, seed)
        runs = {name: replace(default, method=m, recipe=self.recipe) for name, m in METHODS.items()}
        return {**runs, "ebde": default}

    def run(self, lab: Lab) -> Results:
        measured: dict[str, list[Measured | None]] = defaultdict(list)
        for seed in range(self.n_seeds):
            runs = self.runs(seed)
            for floor in self.other_floors:
                other = replace(runs["ebde-original"], source=TwoClusters(floor))
                runs[f"ebde-original, floor {floor:g}"] = other
            for label, run in runs.items():
                measured[label].append(lab.measure(run))
        rows = {
            label: {"MSE": replace(Cell.of(results, "mse"), digits=5)}
            | {region: Cell.of(results, f"{region}/epds") for region in REGIONS}
            for label, results in measured.items()
        }
        table = ResultTable("Test error, and AUROC by EPDS in each empty region (figure 4.1)", rows)
        note = (
            f"{self.n_seeds} seeds of {self.recipe.max_steps:,} steps, with a variance floor of "
            f"{self.source.variance_floor:g}. The figure shows seed 0."
        )
        return Results([table], {"disagreement": self._figure(lab)}, [note])

    def _figure(self, lab: Lab) -> Figure:
        runs = self.runs(0)
        x = torch.linspace(-BOX, BOX, 400)
        figure, (fits, energies) = plots.panels(2, len(runs), (2.2, 1.7), sharex=True, sharey="row")
        for fit, energy, (label, run) in zip(fits, energies, runs.items(), strict=True):
            fit.set_title(label, fontsize=9)
            if (ensemble := lab.train(run).ensemble) is None:
                plots.mark_failed(fit)
                continue
            outputs = outputs_of(ensemble, x[:, None]).double()
            problem = lab.problem(run.source, run.seed)
            train = problem.train
            fit.plot(x, outputs[..., 0].T, color="C0", lw=0.5, alpha=0.6)
            fit.plot(x, outputs[..., 0].mean(0), color="C0")
            fit.plot(inputs_of(train), train.y, ".", color="C1", ms=4)
            energy.semilogy(x, problem.likelihood.epds(outputs).clamp_min(1e-8))
            energy.vlines(
                inputs_of(train), 0, 0.1, "C1", lw=0.5, transform=energy.get_xaxis_transform()
            )
        fits[0].set(ylabel="Members' means", ylim=(-1, 1))
        energies[0].set_ylabel("EPDS")
        return figure


SCALES = {
    "paper": Regression1D(),
    "laptop": Regression1D(),
    "smoke": Regression1D(
        2, MLP((8,), "leaky-relu"), 2, Recipe(10, 40, rollback=False), Recipe(10, 40)
    ),
}
