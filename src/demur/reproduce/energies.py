"""EVS against EPDS as the energy (thesis, figure 3.1 and appendix A.2).

EVS is bounded, so where the members disagree outright its gradient vanishes and chains stall.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from matplotlib.figure import Figure
from torch import Tensor

from demur import EBDE, DeepEnsemble
from demur.method import Method
from demur.nn import Energy, Recipe
from demur.reproduce import plots, published
from demur.reproduce.classification_2d import SMOKE, PlaneSettings
from demur.reproduce.data.synthetic import BOX
from demur.reproduce.experiment import Experiment
from demur.reproduce.lab import Lab
from demur.reproduce.measure import outputs_of
from demur.reproduce.problem import inputs_of
from demur.reproduce.results import Cell, Results, ResultTable

SHAPE = "two-moons"
N_MEMBERS = 2
FLAT = 1e-3
"""Below this gradient norm, a step of the thesis's sampler is shorter than its noise."""

AUROC = "AUROC by the energy"
NO_GRADIENT = "outliers with no gradient"


@dataclass(frozen=True)
class Energies(PlaneSettings, Experiment):
    """The thesis gives no settings for this figure, so it takes those of two moons."""

    def methods(self) -> dict[str, tuple[Method, str]]:
        """Each method, and the energy by which it is judged."""
        return {
            "deep-ensemble": (DeepEnsemble(), "epds"),
            "ebde-original, EVS": (self.original("evs"), "evs"),
            "ebde-original, EPDS": (self.original(), "epds"),
            "ebde": (EBDE(), "epds"),
        }

    def run(self, lab: Lab) -> Results:
        values: dict[str, dict[str, list[float | None]]] = defaultdict(lambda: defaultdict(list))
        for seed in range(self.n_seeds):
            for label, (method, kind) in self.methods().items():
                for column, value in self._measure(lab, method, kind, seed).items():
                    values[label][column].append(value)
        theirs = {
            (label, AUROC): published.PLANE[f"{SHAPE}/{N_MEMBERS}", label.partition(",")[0]]
            for label in ("deep-ensemble", "ebde-original, EPDS")
        }
        rows = {
            label: {column: Cell(row[column], theirs.get((label, column))) for column in row}
            for label, row in values.items()
        }
        table = ResultTable("Two moons, two members, in per cent (figure 3.1, table 4.1)", rows)
        return Results([table], {"gradients": self._figure(lab)}, [self.note()])

    def _measure(
        self, lab: Lab, method: Method, kind: str, seed: int
    ) -> Mapping[str, float | None]:
        run = self.plane_run(SHAPE, method, N_MEMBERS, seed)
        trained = lab.train(run)
        measured = lab.measure(run)
        problem = lab.problem(run.source, seed)
        if measured is None or trained.ensemble is None:
            return dict.fromkeys(("accuracy", AUROC, NO_GRADIENT))
        energy = Energy(trained.ensemble, problem.likelihood, kind)
        flat = _steepness(energy, problem.outliers["far"]) < FLAT
        return {
            "accuracy": measured.metrics["accuracy"],
            AUROC: measured.metrics[f"far/{kind}"],
            NO_GRADIENT: 100 * float(flat.double().mean()),
        }

    def _figure(self, lab: Lab) -> Figure:
        figure, (levels, slopes) = plots.panels(2, len(self.methods()), (2.6, 2.3))
        for level, slope, (label, (method, kind)) in zip(
            levels, slopes, self.methods().items(), strict=True
        ):
            run = self.plane_run(SHAPE, method, N_MEMBERS, 0)
            trained = lab.train(run)
            problem = lab.problem(run.source, 0)
            level.set_title(label, fontsize=9)
            if trained.ensemble is None:
                plots.mark_failed(level)
                continue
            energy = Energy(trained.ensemble, problem.likelihood, kind)
            grid = plots.plane_grid()
            heights = energy.of_outputs(outputs_of(trained.ensemble, grid).double())
            images = (
                plots.show_plane(level, heights),
                plots.show_plane(slope, _steepness(energy, grid)),
            )
            level.plot(*inputs_of(problem.train).T, ".", color="white", ms=1)
            if trained.chains is not None:
                inside = trained.chains.abs().amax(1) < BOX
                slope.plot(*trained.chains[inside].T, ".", color="red", ms=2)
            if level is levels[-1]:
                figure.colorbar(images[0], ax=level, shrink=0.85)
                figure.colorbar(images[1], ax=slope, shrink=0.85)
        levels[0].set_ylabel("Energy, and the data")
        slopes[0].set_ylabel("‖∇ energy‖, and the chains")
        return figure


def _steepness(energy: Energy, x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(energy.gradient(x.to(energy.ensemble.device)), dim=1).cpu()


SCALES = {
    "paper": Energies(),
    "laptop": Energies(n_seeds=2, recipe=Recipe(1500, 100, 1e-4, rollback=False)),
    "smoke": Energies(**vars(SMOKE)),
}
