"""What better detection costs in likelihood, as α or the input noise varies (figure 4.5)."""

from collections import defaultdict
from dataclasses import dataclass

from demur import EBDE, DeepEnsemble, EBDEOriginal
from demur.method import Method
from demur.reproduce import plots, published
from demur.reproduce.experiment import Experiment
from demur.reproduce.lab import Lab
from demur.reproduce.measure import Measured
from demur.reproduce.methods import CONTROL, PLAIN, function_wgd
from demur.reproduce.results import Cell, Results, ResultTable
from demur.reproduce.uci import ALPHAS, CHOSEN_ALPHA, NOISES, SMOKE, UCISettings


@dataclass(frozen=True)
class TradeOff(UCISettings, Experiment):
    """The thesis does not name the figure's table. Wine is the one on which it varies α."""

    table: str = "wine"
    alphas: tuple[float, ...] = ALPHAS
    noises: tuple[float, ...] = NOISES

    def run(self, lab: Lab) -> Results:
        methods: dict[tuple[str, str], Method] = {(name, ""): m for name, m in PLAIN.items()}
        methods |= {("f-WGD", f"σ = {s:g}"): function_wgd("mean", s) for s in self.noises}
        methods |= {("ebde-original", f"α = {a:g}"): EBDEOriginal(alpha=a) for a in self.alphas}
        measured: dict[tuple[str, str], list[Measured | None]] = defaultdict(list)
        for seed in range(self.n_splits):
            outliers = self.encoded_outliers(lab, self.table, seed)
            runs = {key: self.thesis_run(lab, self.table, seed, m) for key, m in methods.items()}
            runs[CONTROL, ""] = self.practical_run(self.table, seed, DeepEnsemble())
            runs["ebde", ""] = self.practical_run(self.table, seed, EBDE())
            for key, run in runs.items():
                measured[key].append(lab.measure(run, outliers))

        rows: dict[str, dict[str, Cell]] = {}
        curves: dict[str, dict[str, tuple[Cell, Cell]]] = defaultdict(dict)
        for (label, setting), results in measured.items():
            # The figure prints no values, but some of its points are in tables 4.4 and 4.5.
            tabled = setting in ("", f"α = {CHOSEN_ALPHA.get(self.table, 1):g}")
            known = published.UCI if tabled else {}
            nll = Cell.of(results, "nll", known.get((f"{self.table}/nll", label)))
            auroc = Cell.of(results, "flow/evs", known.get((f"{self.table}/evs", label)))
            rows[f"{label}, {setting}" if setting else label] = {"NLL": nll, "AUROC by EVS": auroc}
            curves[label][setting] = auroc, nll
        table = ResultTable(f"Likelihood against detection on {self.table} (figure 4.5)", rows)
        note = f"{self.n_splits} splits of {self.epochs} epochs."
        return Results([table], {"curve": plots.trade_off(curves)}, [note])


SCALES = {
    "paper": TradeOff(),
    "laptop": TradeOff(n_splits=2, alphas=(0.01, 0.1, 1.0)),
    "smoke": TradeOff(**vars(SMOKE), table="yacht", alphas=(0.1, 1.0), noises=(0.0, 1.0)),
}
