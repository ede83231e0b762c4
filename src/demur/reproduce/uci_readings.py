"""Other readings of the thesis's UCI protocol, for the cells that `uci` does not reproduce."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from demur import DeepEnsemble, EBDEOriginal
from demur.method import Method
from demur.reproduce import published
from demur.reproduce.experiment import Experiment
from demur.reproduce.lab import Lab, Run
from demur.reproduce.methods import PLAIN, function_wgd
from demur.reproduce.results import Cell, Results, ResultTable
from demur.reproduce.uci import ALPHAS, CHOSEN_ALPHA, CHOSEN_NOISE, NOISES, SMOKE, UCISettings

Errors = dict[str, float]
Found = dict[tuple[str, str, str], list[Errors | None]]
"""(table, method, reading) -> each split's errors, or None where it diverged."""

COLUMNS = {"MSE": "mse", "members' mean MSE": "mse", "NLL": "nll"}
"""Each column, and the published figure that it might be."""


@dataclass(frozen=True)
class UCIReadings(UCISettings, Experiment):
    """The plain ensemble trains for `multiples` of the epochs on the `lengths_on` tables.

    The other methods follow on the first of those tables, at `multiple_for_all`. The thesis's two
    validation grids are tried too: f-WGD's noises on the `noises_on` tables, and EBDE's α on the
    `alphas_on` ones. On yacht, 1.4 times is an epoch counted over all 308 rows, and not over the
    training rows.
    """

    lengths_on: tuple[str, ...] = ("yacht", "housing")
    multiples: tuple[float, ...] = (1, 1.4, 2, 3, 5, 10)
    multiple_for_all: int = 5
    noises_on: tuple[str, ...] = tuple(CHOSEN_NOISE)
    alphas_on: tuple[str, ...] = tuple(CHOSEN_ALPHA)

    def run(self, lab: Lab) -> Results:
        lengths: Found = defaultdict(list)
        noises: Found = defaultdict(list)
        alphas: Found = defaultdict(list)
        by_noise = {noise: function_wgd("mean", noise) for noise in NOISES}
        by_alpha = {alpha: EBDEOriginal(alpha=alpha) for alpha in ALPHAS}
        for seed in range(self.n_splits):
            for table in self.lengths_on:
                for (label, reading), run in self._lengths(lab, table, seed).items():
                    lengths[table, label, reading].append(_errors(lab, run))
            for table in self.noises_on:
                for reading, run in self._grid(lab, table, seed, "σ", by_noise).items():
                    noises[table, "f-WGD", reading].append(_errors(lab, run))
            for table in self.alphas_on:
                for reading, run in self._grid(lab, table, seed, "α", by_alpha).items():
                    alphas[table, "ebde-original", reading].append(_errors(lab, run))
        tables = [
            _table("Lengths of training (table 4.4)", lengths),
            _table("f-WGD over the thesis's grid of noises (table 4.4)", noises),
            _table("EBDE over the thesis's grid of α (table 4.4)", alphas),
        ]
        return Results(tables, notes=[f"{self.n_splits} splits."])

    def _lengths(self, lab: Lab, table: str, seed: int) -> dict[tuple[str, str], Run]:
        def longer(method: Method, multiple: float) -> tuple[str, Run]:
            settings = replace(self, epochs=round(multiple * self.epochs))
            run = settings.thesis_run(lab, table, seed, method)
            if isinstance(method, DeepEnsemble):
                lab.train_further(run)
            return f"{settings.epochs:,} epochs", run

        plain = dict(longer(DeepEnsemble(), multiple) for multiple in self.multiples)
        faster = replace(self, learning_rate=10 * self.learning_rate)
        reading = f"{self.epochs} epochs at rate {faster.learning_rate:g}"
        plain[reading] = faster.thesis_run(lab, table, seed, DeepEnsemble())
        runs = {("deep-ensemble", reading): run for reading, run in plain.items()}
        if table == self.lengths_on[0]:
            others = {
                "w-WGD": PLAIN["w-WGD"],
                "f-WGD": function_wgd("mean", CHOSEN_NOISE[table]),
                "ebde-original": EBDEOriginal(alpha=1.0),
            }
            for label, method in others.items():
                reading, run = longer(method, self.multiple_for_all)
                runs[label, reading] = run
        return runs

    def _grid(
        self, lab: Lab, table: str, seed: int, symbol: str, methods: Mapping[float, Method]
    ) -> dict[str, Run]:
        grid = {
            f"{symbol} = {value:g}": self.thesis_run(lab, table, seed, method)
            for value, method in methods.items()
        }
        best = min(grid.values(), key=lambda run: lab.train(run).validation_nll)
        return grid | {f"{symbol} by validation NLL": best}


def _errors(lab: Lab, run: Run) -> Errors | None:
    if (measured := lab.measure(run)) is None:
        return None
    residuals = measured.outputs[..., 0] - lab.problem(run.source, run.seed).test.y
    values = measured.metrics["mse"], float(residuals.square().mean()), measured.metrics["nll"]
    return dict(zip(COLUMNS, values, strict=True))


def _table(title: str, found: Found) -> ResultTable:
    rows = {
        f"{table}: {label}, {reading}": {
            column: Cell(
                [errors[column] if errors else None for errors in splits],
                published.UCI[f"{table}/{metric}", label],
                digits=3,
            )
            for column, metric in COLUMNS.items()
        }
        for (table, label, reading), splits in found.items()
    }
    return ResultTable(title, rows)


SCALES = {
    "paper": UCIReadings(),
    "laptop": UCIReadings(n_splits=2, lengths_on=("yacht",)),
    "smoke": UCIReadings(
        **vars(replace(SMOKE, n_splits=1, epochs=5)),
        lengths_on=("yacht",),
        multiples=(1, 2),
        multiple_for_all=2,
        noises_on=("yacht",),
        alphas_on=("yacht",),
    ),
}
