"""CIFAR-100 under the repulsive ensembles (Yashima et al. 2022)."""

import itertools
import statistics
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
from demur.reproduce.data.cifar import CIFAR100, Standardised
from demur.reproduce.experiment import Experiment
from demur.reproduce.lab import Lab, Run
from demur.reproduce.measure import outputs_of
from demur.reproduce.problem import Problem, fingerprint
from demur.reproduce.results import Cell, Published, Results, ResultTable
from demur.reproduce.yashima_metrics import METRICS, Figures

BATCH_SIZE = 128
METHODS: dict[str, Method] = {
    "deep-ensemble": DeepEnsemble(),
    # The slides give no weights for these two. 1/B is the weight of feature-WGD's repulsion.
    "weight-wgd": WeightWGD(repulsion=1 / BATCH_SIZE),
    "function-wgd": FunctionWGD(space="logit", repulsion=1 / BATCH_SIZE),
    "feature-wgd": FeatureWGD.published(),
}
DEFAULT = "feature-wgd, demur's defaults"
ABLATION: dict[str, Method] = {
    "shared head": replace(FeatureWGD.published(), prior="uniform", repulsion=0.0),
    "shared head and prior": replace(FeatureWGD.published(), repulsion=0.0),
    "feature-wgd": FeatureWGD.published(),
    DEFAULT: FeatureWGD(),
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
PLAIN = "deep-ensemble"
COMPARED = (*PUBLISHED, DEFAULT)
PARTS = ("halves", "members", "plain", "corrupted", "corrupted, clean τ", "maps")

Found = dict[str, list[Figures | None]]
"""A row's label -> each seed's figures, or None where it diverged."""


class Members(NamedTuple):
    """The first `size` members of a run."""

    run: Run
    size: int


@dataclass(frozen=True)
class Yashima(Experiment):
    """`sizes` are the curve's. `n_corrupted` and `n_explained` count test images; None is all.

    `fewer_seeds` says how many of the seeds a row, or the "curve", takes, if not all.
    """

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
    fewer_seeds: dict[str, int] = field(default_factory=dict)
    curve: str = "feature-wgd"

    def members(self, label: str, seed: int, count: int | None = None) -> Members:
        """Plain members never meet, so fewer of them need no run of their own."""
        count = 1 if label == "single" else count or self.n_members
        method = (METHODS | ABLATION)[PLAIN if label == "single" else label]
        trained = self.n_members if isinstance(method, DeepEnsemble) else count
        return Members(Run(self.source, method, self.network, trained, self.recipe, seed), count)

    def seeds_of(self, label: str) -> tuple[int, ...]:
        return self.seeds[: self.fewer_seeds.get(label)]

    def run(self, lab: Lab) -> Results:
        found: dict[str, Found] = defaultdict(lambda: defaultdict(list))
        for seed in self.seeds:
            for label in dict.fromkeys((*COMPARED, *ABLATION)):
                if seed in self.seeds_of(label):
                    kept = self._measure(lab, self.members(label, seed), label in COMPARED)
                    for part in PARTS if label in COMPARED else ("halves", "members"):
                        found[part][label].append(kept[part] if kept else None)
        for seed in self.seeds_of("curve"):
            for label, size in itertools.product((PLAIN, self.curve), self.sizes):
                kept = self._measure(lab, self.members(label, seed, size), shifted=False)
                found["curve"][f"{label}, {size}"].append(kept["halves"] if kept else None)
        shift = "CIFAR-100-C" if _official(lab) else f"Corrupted ({corruptions.NOT_COMPARABLE})"
        halves = "temperature fitted on halves of the test set"
        del found["maps"]["single"]
        compared = {label: found["halves"][label] for label in COMPARED if self.seeds_of(label)}
        curve = _table(f"By ensemble size; {halves}", found["curve"])
        tables = [
            _table(f"CIFAR-100; {halves}", compared, PUBLISHED),
            _table("CIFAR-100; no temperature scaling", found["plain"]),
            _table(f"{shift}; {halves}", found["corrupted"], PUBLISHED_CORRUPTED),
            _table(f"{shift}; the clean test set's temperature", found["corrupted, clean τ"]),
            curve,
            _table("Similarity of the members' Grad-CAM maps", found["maps"], columns=("cosine",)),
            _paired(found["halves"], found["members"]),
        ]
        problem = lab.problem(self.source, self.seeds[-1])
        n_rows = len(problem.train.y)
        notes = [
            f"{len(self.seeds)} seed(s); {self.n_members} × {self.network}; "
            f"{self.recipe.max_steps * self.recipe.batch_size / n_rows:.0f} epochs on {n_rows:,} "
            f"images of {problem.likelihood.n_outputs} classes. "
            "The published figures are for 10 × WRN-16-4 after 300 epochs on all of CIFAR-100.",
            *(f"{label}: {count} seed(s)." for label, count in self.fewer_seeds.items() if count),
            "The slides do not define the similarity of maps, so ours cannot be set beside theirs.",
        ]
        figures = {"sizes": self._size_curve(curve), "grad-cam": self._maps(lab)}
        return Results(tables, figures, notes)

    def _measure(self, lab: Lab, members: Members, shifted: bool) -> dict[str, Figures] | None:
        trained = lab.train(members.run)
        if (ensemble := trained.ensemble) is None:
            return None
        problem = lab.problem(self.source, members.run.seed)

        likelihood = Categorical(problem.likelihood.n_outputs)

        def outputs(x: Any) -> Tensor:
            return outputs_of(ensemble, x)[: members.size].double()

        def log_probs(x: Any) -> Tensor:
            return likelihood.log_probabilities(outputs(x))

        def compute() -> dict[str, Figures]:
            each = outputs(problem.test.x)
            y = problem.test.y
            clean = likelihood.log_probabilities(each)
            found = {"halves": scoring.figures_on_halves(clean, y)}
            fitted = torch.arange(min(len(problem.train.y), self.n_explained))
            found["members"] = {
                "on test images": _accuracy(each, y),
                "on training images": _accuracy(
                    outputs(problem.train.x[fitted]), problem.train.y[fitted]
                ),
                "repulsion": _repulsion_share(trained.history),
            }
            if not shifted:
                return found
            temperature = scoring.best_temperature(clean, y)
            refitted = []
            unchanged = []
            for corrupted in self._corrupted_sets(lab):
                pair = log_probs(Standardised(corrupted.x)), torch.from_numpy(corrupted.y).long()
                refitted.append(scoring.figures_on_halves(*pair))
                unchanged.append(scoring.figures_at(*pair, temperature))
            return found | {
                "plain": scoring.figures_at(clean, y),
                "corrupted": scoring.mean_figures(refitted),
                "corrupted, clean τ": scoring.mean_figures(unchanged),
                "maps": self._similarity(ensemble, problem) if members.size > 1 else {},
            }

        official = _official(lab)
        files = sorted(file.name for file in official.glob("*.npy")) if official else None
        settings = {
            "run": lab.identity(members.run),
            "count": members.size,
            "parts": PARTS,
            "test": [problem.test_fingerprint, fingerprint(problem.test.y)],
            "shift": [files, self.n_corrupted, self.n_explained] if shifted else None,
        }
        return lab.store.cached("metrics", settings, compute)

    def _corrupted_sets(self, lab: Lab) -> Iterator[corruptions.CorruptedSet]:
        if folder := _official(lab):
            return corruptions.official_sets(folder, self.n_corrupted)
        _, (x, y) = self.source.parts(lab.files)
        return corruptions.generated_sets(x[: self.n_corrupted], y[: self.n_corrupted])

    def _similarity(self, ensemble: Ensemble, problem: Problem) -> Figures:
        """The mean cosine between two members' maps for the true class."""
        likelihood = problem.likelihood
        test = problem.test
        cosines = [
            map_similarity(grad_cam(ensemble, likelihood, test.x[rows], test.y[rows]).members)
            for rows in index_chunks(min(self.n_explained, len(test.y)), 100)
        ]
        return {"cosine": float(torch.cat(cosines).mean())}

    def _size_curve(self, table: ResultTable) -> Figure:
        figure, (row,) = plots.panels(1, 2, (4.2, 3.2))
        for axes, metric in zip(row, ("accuracy", "NLL"), strict=True):
            for label in (PLAIN, self.curve):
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
        labels = [label for label in (*METHODS, DEFAULT) if self.seeds_of(label)]
        problem = lab.problem(self.source, self.seeds[0])
        (_, (pixels, _)) = self.source.parts(lab.files)
        test = problem.test
        image = pixels[0]
        first = torch.tensor([0])
        figure, grid = plots.panels(len(labels), 1 + self.n_members, (1.3, 1.3))
        for row, label in zip(grid, labels, strict=True):
            for axes in row:
                draw_image(axes, image)
            row[0].set_ylabel(label.replace(", ", ",\n"), fontsize=8)
            if (ensemble := lab.train(self.members(label, self.seeds[0]).run).ensemble) is None:
                plots.mark_failed(row[0])
                continue
            maps = grad_cam(ensemble, problem.likelihood, test.x[first], test.y[first]).members
            for axes, heat in zip(row[1:], maps[:, 0], strict=True):
                draw_map(axes, image, heat.numpy())
        return figure


def _official(lab: Lab) -> Path | None:
    """The user's CIFAR-100-C, which is too large to download unasked."""
    folder = lab.files.folder
    places = [folder / "CIFAR-100-C", folder / "cifar" / "CIFAR-100-C"] if folder else []
    return next((place for place in places if place.is_dir()), None)


def _accuracy(outputs: Tensor, y: Tensor) -> float:
    """The mean over the members, in per cent."""
    return 100 * float((outputs.argmax(2) == y).double().mean())


def _repulsion_share(history: dict[str, Any]) -> float:
    """The repulsion's gradient in per cent of the likelihood's: the median over the checks."""
    norms = history.get("gradient_norms")
    if not norms:
        return 0.0
    pairs = zip(norms["repulsion"], norms["likelihood"], strict=True)
    return 100 * statistics.median(push / pull for push, pull in pairs)


def _paired(scores: Found, members: Found) -> ResultTable:
    """A seed gives every method the same initial encoders, batches and augmentation."""
    scored = _table("", scores).rows
    of_members = _table("", members, columns=("on test images", "on training images", "repulsion"))
    rows: dict[str, dict[str, Cell]] = {}
    for label in (PLAIN, "weight-wgd", "function-wgd", *ABLATION):
        if label not in scored:
            continue
        test, training, share = of_members.rows[label].values()
        rows[label] = {"a member's accuracy": test, "on its training images": training}
        if label == PLAIN:
            continue
        rows[label]["repulsion, % of the likelihood's gradient"] = share
        for metric in ("accuracy", "NLL"):
            ours = scored[label][metric]
            plain = scored[PLAIN][metric]
            same_seeds = replace(plain, values=plain.values[: len(ours.values)])
            rows[label][f"change in {metric}"] = ours.minus(same_seeds)
    return ResultTable("Against the plain ensemble, paired by seed", rows)


def _table(
    title: str,
    found: Found,
    published: dict[str, Any] | None = None,
    columns: tuple[str, ...] = METRICS,
) -> ResultTable:
    rows = {
        label: {
            column: Cell(
                [figures[column] if figures else None for figures in seeds],
                Published(*published[label][number]) if published and label in published else None,
                digits=3 if column in (*METRICS[1:], "cosine", "repulsion") else 2,
            )
            for number, column in enumerate(columns)
        }
        for label, seeds in found.items()
    }
    return ResultTable(title, rows)


SCALES = {
    "paper": Yashima(),
    # The recipe, and demur's defaults for feature-WGD, were chosen on the first twenty classes.
    "laptop": Yashima(
        source=CIFAR100(pad=2, classes=(90, 100), per_class=150),
        network=WideResNet(10, 1, stem_stride=4),
        sizes=(2, 5, 10),
        recipe=Recipe(
            max_steps=650,
            batch_size=64,
            learning_rate=0.1,
            optimiser="sgd",
            weight_decay=3e-3,
            schedule="cosine",
            n_checks=5,
            keep="last",
            rollback=False,
        ),
        n_corrupted=50,
        n_explained=300,
        fewer_seeds={"curve": 1, "weight-wgd": 2, "function-wgd": 2},
        curve=DEFAULT,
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
