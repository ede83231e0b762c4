"""demur's `ebde` on the thesis's three MLPs, and what each of its three changes is worth."""

from dataclasses import dataclass, field, replace

from demur import EBDE, MLP, DeepEnsemble
from demur.method import Method
from demur.nn import Recipe
from demur.reproduce import plots, published
from demur.reproduce.data.images import FashionMNIST
from demur.reproduce.experiment import Experiment
from demur.reproduce.lab import Lab, Run
from demur.reproduce.results import Cell, Results, ResultTable

ABLATION: dict[str, Method] = {
    "ebde": EBDE(),
    "no bound": EBDE(bound="none"),
    "chains from noise": EBDE(starts="noise", langevin_steps=2),
    "2 Langevin steps": EBDE(langevin_steps=2),
    "20 Langevin steps": EBDE(langevin_steps=20),
    "deep-ensemble": DeepEnsemble(),
}
RECIPE = Recipe(
    max_steps=10_000,
    batch_size=256,
    learning_rate=1.5e-3,
    betas=(0.9, 0.99),
    weight_decay=0.1,
    schedule="cosine",
    warmup=0.02,
    n_checks=20,
)


@dataclass(frozen=True)
class FashionEBDE(Experiment):
    """`recipe` is for the main run, and `short` for every row of the ablation."""

    seeds: tuple[int, ...] = (337, 1337, 2337, 3337, 4337)
    source: FashionMNIST = field(default_factory=lambda: FashionMNIST(pad=1))
    network: MLP = field(default_factory=lambda: MLP((500, 500, 100)))
    n_members: int = 3
    recipe: Recipe = RECIPE
    short: Recipe = RECIPE

    def runs(self, method: Method, recipe: Recipe) -> list[Run]:
        return [
            Run(self.source, method, self.network, self.n_members, recipe, seed)
            for seed in self.seeds
        ]

    def run(self, lab: Lab) -> Results:
        main = self.runs(EBDE(), self.recipe)
        ablation = {
            label: self._row(lab, self.runs(method, self.short))
            for label, method in ABLATION.items()
        }
        tables = [
            ResultTable(
                f"{_length(self.recipe)}. In parentheses: the thesis's EBDE, by its best score",
                {"ebde": self._row(lab, main, beside_thesis=True)},
            ),
            ResultTable(f"Ablation: {_length(self.short)}", ablation),
        ]
        first = lab.measure(main[0])
        scores = {name: kinds["epds"] for name, kinds in first.scores.items()} if first else None
        figures = {
            "densities": plots.densities({"ebde": scores}, "ln EPDS, scaled to run from 0 to 1")
        }
        note = (
            f"{len(self.seeds)} seed(s). The AUROCs are by EPDS alone, and the NLL has no "
            "temperature scaling. Each run keeps its weights of lowest validation NLL."
        )
        return Results(tables, figures, [note])

    def _row(self, lab: Lab, runs: list[Run], beside_thesis: bool = False) -> dict[str, Cell]:
        measured = [lab.measure(run) for run in runs]
        theirs = published.FASHION if beside_thesis else {}
        columns = {"accuracy": ("accuracy", "accuracy"), "NLL": ("nll", "nll")}
        columns |= {name: (f"{name}/epds", f"{name}/ams") for name in self.source.outliers}
        row = {
            column: Cell.of(measured, ours, theirs.get(("ebde-original", best)))
            for column, (ours, best) in columns.items()
        }
        return row | {"CPU seconds": Cell([lab.train(run).cpu_seconds for run in runs], digits=0)}


def _length(recipe: Recipe) -> str:
    return f"{recipe.max_steps:,} steps on batches of {recipe.batch_size}"


SCALES = {
    "paper": FashionEBDE(),
    "laptop": FashionEBDE(
        seeds=(337,), short=replace(RECIPE, max_steps=1200, batch_size=128, n_checks=6)
    ),
    "smoke": FashionEBDE(
        seeds=(337,),
        source=FashionMNIST(pad=1, limit=120),
        network=MLP((8,)),
        recipe=Recipe(3, 16),
        short=Recipe(2, 16),
    ),
}
