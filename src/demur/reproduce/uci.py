"""Regression and outlier detection on six UCI tables (thesis, section 4.4)."""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace

from torch import Tensor

from demur import EBDE, MLP, DeepEnsemble, EBDEOriginal, FunctionWGD, WeightWGD
from demur.method import Method
from demur.nn import Recipe
from demur.reproduce import plots, published
from demur.reproduce.data.flow_outliers import FlowOutliers
from demur.reproduce.data.tables import TABLES, UCITable, read_uci
from demur.reproduce.experiment import Experiment
from demur.reproduce.lab import Lab, Run
from demur.reproduce.measure import SCORES, Measured
from demur.reproduce.methods import CONTROL, PLAIN, PRACTICAL, function_wgd
from demur.reproduce.results import Cell, Results, ResultTable

NOISES = (0.0, 1.0, 5.0, 10.0)
ALPHAS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0)

# The thesis does not say which noise it chose. These had the lowest validation NLL on split 0.
CHOSEN_NOISE = {
    "concrete": 10.0,
    "energy": 5.0,
    "housing": 10.0,
    "power": 1.0,
    "wine": 5.0,
    "yacht": 10.0,
}
CHOSEN_ALPHA = {"wine": 0.1}


@dataclass(frozen=True)
class UCISettings:
    """Section 5.1's protocol, which the trade-off curve shares."""

    n_splits: int = 10
    epochs: int = 100
    network: MLP = field(default_factory=lambda: MLP((50, 50, 50)))
    n_members: int = 5
    batch_size: int = 50
    learning_rate: float = 1e-4
    practical: Recipe = PRACTICAL
    outliers: FlowOutliers = field(default_factory=FlowOutliers)

    def thesis_run(self, lab: Lab, table: str, seed: int, method: Method) -> Run:
        source = UCITable(table)
        steps = self.epochs * math.ceil(len(lab.problem(source, seed).train.y) / self.batch_size)
        recipe = Recipe(
            steps, self.batch_size, self.learning_rate, n_checks=self.epochs, rollback=False
        )
        return Run(source, method, self.network, self.n_members, recipe, seed)

    def practical_run(self, table: str, seed: int, method: Method) -> Run:
        return Run(UCITable(table), method, self.network, self.n_members, self.practical, seed)

    def encoded_outliers(self, lab: Lab, table: str, seed: int) -> dict[str, Tensor]:
        made = self.outliers.make(read_uci(lab.files, table)[:, :-1], lab.store)
        return {"flow": UCITable(table).encode(lab.files, seed, made)}


@dataclass(frozen=True)
class UCI(UCISettings, Experiment):
    """On `both_weights`, the repulsive methods also run with the weight 1/N in place of 1."""

    tables: tuple[str, ...] = tuple(TABLES)
    both_weights: tuple[str, ...] = ("concrete", "housing")

    def run(self, lab: Lab) -> Results:
        measured: dict[tuple[str, str], list[Measured | None]] = defaultdict(list)
        for table in self.tables:
            # A missing file or package should show before any training.
            self.encoded_outliers(lab, table, 0)
        for table in self.tables:
            for seed in range(self.n_splits):
                outliers = self.encoded_outliers(lab, table, seed)
                for label, run in self.runs(lab, table, seed).items():
                    measured[table, label].append(lab.measure(run, outliers))
        fit = _cells(measured, {"MSE": "mse", "NLL": "nll"})
        detection = _cells(measured, {kind.upper(): f"flow/{kind}" for kind in SCORES})
        tables = [
            ResultTable("Prediction, in standardised units (table 4.4)", fit),
            ResultTable("AUROC against synthetic outliers (tables 4.5, A.4, A.5)", detection),
        ]
        panels = {
            "Test NLL": {name: row["NLL"] for name, row in fit.items()},
            "AUROC by EPDS": {name: row["EPDS"] for name, row in detection.items()},
        }
        note = (
            f"{self.n_splits} splits of {self.epochs} epochs. ebde and its control take "
            f"{self.practical.max_steps:,} steps of the practical recipe, on the same network."
        )
        return Results(tables, {"summary": plots.beside_published(panels)}, [note])

    def runs(self, lab: Lab, table: str, seed: int) -> dict[str, Run]:
        def thesis(method: Method) -> Run:
            return self.thesis_run(lab, table, seed, method)

        noise = CHOSEN_NOISE[table]
        alphas = ALPHAS if table in CHOSEN_ALPHA else ()
        runs = {
            **{label: thesis(method) for label, method in PLAIN.items()},
            "f-WGD": lab.choose(
                thesis(function_wgd("mean", noise)),
                (thesis(function_wgd("mean", other)) for other in NOISES),
            ),
            "ebde-original": lab.choose(
                thesis(EBDEOriginal(alpha=CHOSEN_ALPHA.get(table, 1.0))),
                (thesis(EBDEOriginal(alpha=alpha)) for alpha in alphas),
            ),
        }
        if table in self.both_weights:
            runs["w-WGD, λ = 1/N"] = thesis(WeightWGD(repulsion=None))
            runs["f-WGD, λ = 1/N"] = thesis(FunctionWGD("mean", noise, repulsion=None))
        runs[CONTROL] = self.practical_run(table, seed, DeepEnsemble())
        runs["ebde"] = self.practical_run(table, seed, EBDE())
        return runs


def _cells(
    measured: dict[tuple[str, str], list[Measured | None]], metrics: dict[str, str]
) -> dict[str, dict[str, Cell]]:
    return {
        f"{table}: {label}": {
            column: Cell.of(runs, metric, published.UCI.get((f"{table}/{column.lower()}", label)))
            for column, metric in metrics.items()
        }
        for (table, label), runs in measured.items()
    }


SMOKE = UCISettings(
    n_splits=2,
    epochs=1,
    network=MLP((8,)),
    n_members=2,
    practical=replace(PRACTICAL, max_steps=10),
    outliers=FlowOutliers(count=50, steps=10),
)
SCALES = {
    "paper": UCI(),
    "laptop": UCI(n_splits=3),
    "smoke": UCI(**vars(SMOKE), tables=("yacht",), both_weights=("yacht",)),
}
