"""CIFAR-100 under the repulsive ensembles (Yashima et al. 2022)."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from matplotlib.figure import Figure
from torch import Tensor

from demur import CNN, DeepEnsemble, FeatureWGD, FunctionWGD, WeightWGD, WideResNet
from demur.analysis import corruptions
from demur.analysis.gradcam import grad_cam, map_similarity
from demur.encoding.space import index_chunks
from demur.ensemble import Network
from demur.method import Method
from demur.nn import Categorical, Ensemble, Recipe
from demur.report.sheets import draw_image, draw_map
from demur.reproduce import plots
from demur.reproduce import yashima_metrics as scoring
from demur.reproduce.data.cifar import CIFAR100, N_CLASSES, Standardised, read_cifar100
from demur.reproduce.experiment import Experiment
from demur.reproduce.lab import Lab, Run
from demur.reproduce.measure import outputs_of
from demur.reproduce.problem import fingerprint
from demur.reproduce.results import Cell, Published, Results, ResultTable
from demur.reproduce.yashima_metrics import METRICS, Figures

BATCH_SIZE = 128
METHODS: dict[str, Method] = {
    "deep-ensemble": DeepEnsemble(),
    # The slides give no weights for these two. 1/B is the weight of feature-WGD's repulsion.
    "weight-wgd": WeightWGD(repulsion=1 / BATCH_SIZE),
    "function-wgd": FunctionWGD(space="logit", repulsion=1 / BATCH_SIZE),
    "feature-wgd": FeatureWGD(),
}
PUBLISHED = {
    "single": ((77.4, 0.3), (0.835, 0.007), (0.316, 0.003), (0.030, 0.003)),
    "deep-ensemble": ((82.3, 0.2), (0.632, 0.004), (0.249, 0.001), (0.020, 0.001)),
    "weight-wgd": ((82.3, 0.1), (0.633, 0.002), (0.250, 0.001), (0.021, 0.001)),
    "function-wgd": ((79.0, 0.1), (0.715, 0.003), (0.286, 0.001), (0.018, 0.002)),
    "feature-wgd": ((82.9, 0.2), (0.624, 0.002), (0.243, 0.001), (0.017, 0.001)),
}
PUBLISHED_CORRUPTED = {
    "single": ((46.7,), (2.279,), (0.658,), (0.035,)),
    "deep-ensemble": ((52.9,), (1.971,), (0.590,), (0.032,)),
    "weight-wgd": ((52.8,), (1.967,), (0.589,), (0.031,)),
    "function-wgd": ((49.5,), (2.133,), (0.623,), (0.034,)),
    "feature-wgd": ((53.5,), (1.955,), (0.584,), (0.029,)),
}
CURVES = ("deep-ensemble", "feature-wgd")
LIKELIHOOD = Categorical(N_CLASSES)


class Members(NamedTuple):
    """The first `size` members of a run."""

    run: Run
    size: int


@dataclass(frozen=True)
class Yashima(Experiment):
    """`sizes` are the curve's. `n_corrupted` and `n_explained` count test images; None is all."""

    seeds: tuple[int, ...] = (0, 1, 2, 3, 4)
    source: CIFAR100 = field(default_factory=CIFAR100)
    network: Network = field(default_factory=lambda: WideResNet(16, 4))
    n_members: int = 10
    sizes: tuple[int, ...] = (2, 3, 5, 7, 10)
    recipe: Recipe = field(
        default_factory=lambda: Recipe(
            max_steps=300 * (50_000 // BATCH_SIZE),
            batch_size=BATCH_SIZE,
            learning_rate=0.1,
            optimiser="sgd",
            weight_decay=5e-4,
            drops=(150 / 300, 225 / 300, 250 / 300),
            keep="last",
            rollback=False,
        )
    )
    n_corrupted: int | None = None
    n_explained: int = 2000

    def members(self, label: str, seed: int, count: int | None = None) -> Members:
        """Plain members never meet, so fewer of them need no run of their own."""
        count = 1 if label == "single" else count or self.n_members
        method = METHODS["deep-ensemble" if label == "single" else label]
        trained = self.n_members if isinstance(method, DeepEnsemble) else count
        return Members(Run(self.source, method, self.network, trained, self.recipe, seed), count)

    def run(self, lab: Lab) -> Results:
        found: dict[str, dict[str, list[Figures | None]]] = defaultdict(lambda: defaultdict(list))
        for seed in self.seeds:
            for label in PUBLISHED:
                kept = self._measure(lab, self.members(label, seed), shifted=True)
                for part in ("halves", "plain", "corrupted", "corrupted, clean τ", "maps"):
                    found[part][label].append(kept[part] if kept else None)
            for label in CURVES:
                for size in self.sizes:
                    kept = self._measure(lab, self.members(label, seed, size), shifted=False)
                    found["curve"][f"{label}, {size}"].append(kept["halves"] if kept else None)
        shift = "CIFAR-100-C" if _official(lab) else f"Corrupted ({corruptions.NOT_COMPARABLE})"
        halves = "temperature fitted on halves of the test set"
        del found["maps"]["single"]
        curve = _table(f"By ensemble size; {halves}", found["curve"])
        tables = [
            _table(f"CIFAR-100; {halves}", found["halves"], PUBLISHED),
            _table("CIFAR-100; no temperature scaling", found["plain"]),
            _table(f"{shift}; {halves}", found["corrupted"], PUBLISHED_CORRUPTED),
            _table(f"{shift}; the clean test set's temperature", found["corrupted, clean τ"]),
            curve,
            _table("Similarity of the members' Grad-CAM maps", found["maps"], columns=("cosine",)),
        ]
        epochs = self.recipe.max_steps * self.recipe.batch_size / (self.source.limit or 50_000)
        notes = [
            f"{len(self.seeds)} seed(s); {self.n_members} × {self.network}; {epochs:.1f} epochs. "
            "The published figures are for 10 × WRN-16-4 after 300 epochs.",
            "The slides do not define the similarity of maps, so ours cannot be set beside theirs.",
        ]
        figures = {"sizes": self._size_curve(curve), "grad-cam": self._maps(lab)}
        return Results(tables, figures, notes)

    def _measure(self, lab: Lab, members: Members, shifted: bool) -> dict[str, Figures] | None:
        ensemble = lab.train(members.run).ensemble
        if ensemble is None:
            return None
        problem = lab.problem(self.source, members.run.seed)

        def log_probs(x: Any) -> Tensor:
            return LIKELIHOOD.log_probabilities(outputs_of(ensemble, x)[: members.size].double())

        def compute() -> dict[str, Figures]:
            clean, y = log_probs(problem.test.x), problem.test.y
            found = {"halves": scoring.figures_on_halves(clean, y)}
            if not shifted:
                return found
            temperature, refitted, unchanged = scoring.best_temperature(clean, y), [], []
            for corrupted in self._corrupted_sets(lab):
                pair = log_probs(Standardised(corrupted.x)), torch.from_numpy(corrupted.y).long()
                refitted.append(scoring.figures_on_halves(*pair))
                unchanged.append(scoring.figures_at(*pair, temperature))
            return found | {
                "plain": scoring.figures_at(clean, y),
                "corrupted": scoring.mean_figures(refitted),
                "corrupted, clean τ": scoring.mean_figures(unchanged),
                "maps": self._similarity(ensemble, problem.test) if members.size > 1 else {},
            }

        official = _official(lab)
        files = sorted(file.name for file in official.glob("*.npy")) if official else None
        settings = {
            "run": lab.identity(members.run),
            "count": members.size,
            "test": [problem.test_fingerprint, fingerprint(problem.test.y)],
            "shift": [files, self.n_corrupted, self.n_explained] if shifted else None,
        }
        return lab.store.cached("metrics", settings, compute)

    def _corrupted_sets(self, lab: Lab) -> Iterator[corruptions.CorruptedSet]:
        if folder := _official(lab):
            return corruptions.official_sets(folder, self.n_corrupted)
        x, y = read_cifar100(lab.files, "test")
        return corruptions.generated_sets(x[: self.n_corrupted], y[: self.n_corrupted])

    def _similarity(self, ensemble: Ensemble, test: Any) -> Figures:
        """The mean cosine between two members' maps for the true class."""
        cosines = [
            map_similarity(grad_cam(ensemble, LIKELIHOOD, test.x[rows], test.y[rows]).members)
            for rows in index_chunks(min(self.n_explained, len(test.y)), 100)
        ]
        return {"cosine": float(torch.cat(cosines).mean())}

    def _size_curve(self, table: ResultTable) -> Figure:
        figure, (row,) = plots.panels(1, 2, (4.2, 3.2))
        for axes, metric in zip(row, ("accuracy", "NLL"), strict=True):
            for label in CURVES:
                cells = [table.rows[f"{label}, {size}"][metric] for size in self.sizes]
                means = [torch.nan if cell.mean is None else cell.mean for cell in cells]
                axes.errorbar(
                    self.sizes, means, [c.error or 0 for c in cells], None, "o-", label=label
                )
            axes.set(xlabel="members", ylabel=metric, xticks=self.sizes)
        row[0].legend()
        return figure

    def _maps(self, lab: Lab) -> Figure:
        """Each member's map of the first test image."""
        test = lab.problem(self.source, self.seeds[0]).test
        image, first = read_cifar100(lab.files, "test")[0][0], torch.tensor([0])
        figure, grid = plots.panels(len(METHODS), 1 + self.n_members, (1.3, 1.3))
        for row, label in zip(grid, METHODS, strict=True):
            for axes in row:
                draw_image(axes, image)
            row[0].set_ylabel(label, fontsize=8)
            if (ensemble := lab.train(self.members(label, self.seeds[0]).run).ensemble) is None:
                plots.mark_failed(row[0])
                continue
            maps = grad_cam(ensemble, LIKELIHOOD, test.x[first], test.y[first]).members
            for axes, heat in zip(row[1:], maps[:, 0], strict=True):
                draw_map(axes, image, heat.numpy())
        return figure


def _official(lab: Lab) -> Path | None:
    """The user's CIFAR-100-C, which is too large to download unasked."""
    folder = lab.files.folder
    places = [folder / "CIFAR-100-C", folder / "cifar" / "CIFAR-100-C"] if folder else []
    return next((place for place in places if place.is_dir()), None)


def _table(
    title: str,
    found: dict[str, list[Figures | None]],
    published: dict[str, Any] | None = None,
    columns: tuple[str, ...] = METRICS,
) -> ResultTable:
    rows = {
        label: {
            column: Cell(
                [figures[column] if figures else None for figures in seeds],
                Published(*published[label][number]) if published else None,
                digits=1 if column == "accuracy" else 3,
            )
            for number, column in enumerate(columns)
        }
        for label, seeds in found.items()
    }
    return ResultTable(title, rows)


SCALES = {
    "paper": Yashima(),
    "laptop": Yashima(
        seeds=(0,),
        source=CIFAR100(pad=2),
        network=CNN(channels=16),
        n_members=5,
        sizes=(2, 3, 5),
        recipe=Recipe(
            max_steps=9 * (50_000 // BATCH_SIZE),
            batch_size=BATCH_SIZE,
            learning_rate=4e-3,
            betas=(0.9, 0.99),
            weight_decay=0.05,
            schedule="cosine",
            warmup=0.05,
            n_checks=6,
            keep="last",
            rollback=False,
        ),
        n_corrupted=500,
        n_explained=1000,
    ),
    "smoke": replace(
        Yashima(seeds=(0,), source=CIFAR100(limit=32), network=CNN(channels=2, features=8)),
        n_members=2,
        sizes=(2,),
        recipe=Recipe(2, 16, keep="last", rollback=False),
        n_corrupted=4,
        n_explained=8,
    ),
}
