"""EVS against EPDS as the energy (thesis, figure 3.1 and appendix A.2).

EVS is bounded, so where the members disagree outright its gradient vanishes and chains stall.
"""

from collections import defaultdict
from dataclasses import dataclass

import torch
from matplotlib.figure import Figure
from torch import Tensor

from demur import EBDE
from demur.method import Method
from demur.nn import Energy
from demur.reproduce import plots
from demur.reproduce.classification_2d import ALPHA, LAPTOP, SMOKE, START_SCALE, PlaneSettings
from demur.reproduce.data.synthetic import BOX, GAP, distance_to
from demur.reproduce.experiment import Experiment
from demur.reproduce.lab import Lab
from demur.reproduce.measure import outputs_of
from demur.reproduce.methods import synthetic_ebde
from demur.reproduce.problem import inputs_of
from demur.reproduce.results import Cell, Results, Table

SHAPE, N_MEMBERS = "two-moons", 2
METHODS: dict[str, tuple[Method, str]] = {
    "ebde-original, EVS": (synthetic_ebde(ALPHA, START_SCALE, "evs"), "evs"),
    "ebde-original, EPDS": (synthetic_ebde(ALPHA, START_SCALE), "epds"),
    "ebde": (EBDE(), "epds"),
}
FLAT = 1e-3
"""Below this gradient norm, a step of the thesis's sampler is shorter than its noise."""

COLUMNS = ("AUROC by the energy", "outliers with no gradient, %", "chains on the data, %")


@dataclass(frozen=True)
class Energies(PlaneSettings, Experiment):
    """The thesis gives no settings for this figure, so it takes those of two moons."""

    def run(self, lab: Lab) -> Results:
        found: dict[str, list[tuple[float | None, ...]]] = defaultdict(list)
        for seed in range(self.n_seeds):
            for label, (method, kind) in METHODS.items():
                found[label].append(self._measure(lab, method, kind, seed))
        rows = {
            label: dict(zip(COLUMNS, map(Cell, zip(*values, strict=True)), strict=True))
            for label, values in found.items()
        }
        table = Table("Two moons, two members (figure 3.1)", rows)
        return Results([table], {"gradients": self._figure(lab)}, [self.note()])

    def _measure(self, lab: Lab, method: Method, kind: str, seed: int) -> tuple[float | None, ...]:
        run = self.plane_run(SHAPE, method, N_MEMBERS, seed)
        trained, measured, problem = lab.train(run), lab.measure(run), lab.problem(run.source, seed)
        if measured is None or trained.ensemble is None or trained.chains is None:
            return (None,) * len(COLUMNS)
        energy = Energy(trained.ensemble, problem.likelihood, kind)
        flat = _steepness(energy, problem.outliers["far"]) < FLAT
        arrived = distance_to(trained.chains, inputs_of(problem.train)) < GAP
        shares = (100 * float(marks.double().mean()) for marks in (flat, arrived))
        return measured.metrics[f"far/{kind}"], *shares

    def _figure(self, lab: Lab) -> Figure:
        figure, (levels, slopes) = plots.panels(2, len(METHODS), (2.6, 2.3))
        for level, slope, (label, (method, kind)) in zip(
            levels, slopes, METHODS.items(), strict=True
        ):
            run = self.plane_run(SHAPE, method, N_MEMBERS, 0)
            trained, problem = lab.train(run), lab.problem(run.source, 0)
            level.set_title(label, fontsize=9)
            if trained.ensemble is None or trained.chains is None:
                plots.mark_failed(level)
                continue
            energy, grid = Energy(trained.ensemble, problem.likelihood, kind), plots.plane_grid()
            heights = energy.of_outputs(outputs_of(trained.ensemble, grid).double())
            images = (
                plots.show_plane(level, heights),
                plots.show_plane(slope, _steepness(energy, grid)),
            )
            level.plot(*inputs_of(problem.train).T, ".", color="white", ms=1)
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
    "laptop": Energies(**vars(LAPTOP)),
    "smoke": Energies(**vars(SMOKE)),
}
