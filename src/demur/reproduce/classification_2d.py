"""Outliers around two moons and five blobs (thesis, figure 4.2 and table 4.1)."""

from collections import defaultdict
from dataclasses import dataclass, field

import torch
from matplotlib.figure import Figure

from demur import EBDE, MLP
from demur.method import Method
from demur.nn import Recipe, score
from demur.reproduce import plots, published
from demur.reproduce.data.synthetic import Plane
from demur.reproduce.experiment import Experiment
from demur.reproduce.lab import Lab, Run
from demur.reproduce.measure import Measured, outputs_of
from demur.reproduce.methods import PLAIN, PRACTICAL, function_wgd, synthetic_ebde
from demur.reproduce.problem import inputs_of
from demur.reproduce.results import Cell, Results, ResultTable

START_SCALE = 5.0
NOISE = 0.25


@dataclass(frozen=True)
class PlaneSettings:
    """Section 5.1's protocol. It names no batch size, so an epoch is one full batch.

    The thesis weighs the energy by 0.001. Under Adam that is a likelihood weight `alpha` of 1,000.
    """

    n_seeds: int = 5
    network: MLP = field(default_factory=lambda: MLP((256, 256, 256), "leaky-relu"))
    recipe: Recipe = field(default_factory=lambda: Recipe(5000, 1000, 1e-4, rollback=False))
    practical: Recipe = PRACTICAL
    alpha: float = 1000.0

    def original(self, energy: str = "epds") -> Method:
        return synthetic_ebde(self.alpha, START_SCALE, energy)

    def plane_run(self, shape: str, method: Method, n_members: int, seed: int) -> Run:
        recipe = self.practical if isinstance(method, EBDE) else self.recipe
        return Run(Plane(shape), method, self.network, n_members, recipe, seed)

    def note(self) -> str:
        recipe = self.recipe
        widths = "-".join(map(str, self.network.hidden))
        return (
            f"{self.n_seeds} seed(s); hidden layers {widths}; {recipe.max_steps:,} steps on "
            f"batches of {recipe.batch_size:,} at rate {recipe.learning_rate:g}; "
            f"α = {self.alpha:g}. The figure shows seed 0."
        )


@dataclass(frozen=True)
class Classification2D(PlaneSettings, Experiment):
    shapes: tuple[str, ...] = ("two-moons", "five-blobs")
    members: tuple[int, ...] = (2, 3, 5, 10)

    def methods(self) -> dict[str, Method]:
        return {
            **PLAIN,
            "f-WGD-l-n": function_wgd("logit", NOISE),
            "f-WGD-sm-n": function_wgd("softmax", NOISE),
            "ebde-original": self.original(),
            "ebde": EBDE(),
        }

    def run(self, lab: Lab) -> Results:
        tables = [self._table(lab, shape) for shape in self.shapes]
        return Results(tables, {"energy": self._figure(lab)}, [self.note()])

    def _table(self, lab: Lab, shape: str) -> ResultTable:
        measured: dict[tuple[str, int], list[Measured | None]] = defaultdict(list)
        for seed in range(self.n_seeds):
            for count in self.members:
                for label, method in self.methods().items():
                    run = self.plane_run(shape, method, count, seed)
                    measured[label, count].append(lab.measure(run))
        rows: dict[str, dict[str, Cell]] = defaultdict(dict)
        for (label, count), results in measured.items():
            theirs = published.PLANE.get((f"{shape}/{count}", label))
            rows[label][f"{count} members"] = Cell.of(results, "far/epds", theirs)
        for label, row in rows.items():
            row[f"accuracy, {self.members[0]} members"] = Cell.of(
                measured[label, self.members[0]], "accuracy"
            )
        return ResultTable(f"{shape}: AUROC by EPDS (table 4.1)", dict(rows))

    def _figure(self, lab: Lab) -> Figure:
        figure, grid = plots.panels(len(self.shapes), len(self.methods()), (1.8, 1.9))
        for row, shape in zip(grid, self.shapes, strict=True):
            for axes, (label, method) in zip(row, self.methods().items(), strict=True):
                run = self.plane_run(shape, method, self.members[0], 0)
                ensemble = lab.train(run).ensemble
                problem = lab.problem(run.source, 0)
                axes.set(xticks=[], yticks=[])
                axes.set_title(label, fontsize=9)
                if ensemble is None:
                    plots.mark_failed(axes)
                    continue
                energy = score(ensemble, problem.likelihood, plots.plane_grid(), "epds")
                image = plots.show_plane(axes, energy)
                x = inputs_of(problem.test)
                plots.scatter_classes(axes, x, torch.softmax(outputs_of(ensemble, x), -1).mean(0))
                if axes is row[-1]:
                    figure.colorbar(image, ax=axes, label="EPDS", shrink=0.85)
        return figure


SMOKE = PlaneSettings(1, MLP((8,), "leaky-relu"), Recipe(10, 50, rollback=False), Recipe(10, 50))
SCALES = {
    "paper": Classification2D(),
    # A fifth of the thesis's steps at five times its rate, on a tenth of its batch.
    "laptop": Classification2D(
        n_seeds=1, members=(2, 3, 5), recipe=Recipe(1000, 100, 5e-4, rollback=False)
    ),
    "smoke": Classification2D(**vars(SMOKE), members=(2,)),
}
