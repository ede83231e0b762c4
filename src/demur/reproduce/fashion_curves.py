"""Fashion-MNIST with the thesis's network and settings, measured along the way.

The rate is constant, so each point is the thesis's protocol stopped at that step: it has the
weights with the best validation NLL so far. A longer run goes on from a shorter one.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from matplotlib.figure import Figure

from demur.reproduce import fashion_mnist, plots, published
from demur.reproduce.data.images import FashionMNIST
from demur.reproduce.experiment import Experiment
from demur.reproduce.fashion_mnist import METHODS, Fashion
from demur.reproduce.lab import Lab, Run
from demur.reproduce.results import Cell, Results, ResultTable

LABELS = ("deep-ensemble", "f-WGD-sm-n", "ebde-original")
Row = dict[str, Cell]


@dataclass(frozen=True)
class FashionCurves(Experiment):
    """The first seed of `thesis`, for `max_steps`, with a validation every `check_every` steps."""

    thesis: Fashion = field(default_factory=lambda: Fashion(source=FashionMNIST(n_tested=2000)))
    max_steps: int = 100_000
    check_every: int = 100

    def stops(self, max_steps: int) -> list[int]:
        """The steps to measure at: 1 to 9 checks, then 10 to 90, and so on, and the last."""
        n_checks = max(max_steps // self.check_every, 1)
        rounded = [count for count in range(1, n_checks) if not str(count)[1:].strip("0")]
        return [count * self.check_every for count in (*rounded, n_checks)]

    def stage(self, label: str, steps: int) -> Run:
        run = self.thesis.thesis_run(METHODS[label], self.thesis.seeds[0])
        recipe = replace(run.recipe, max_steps=steps, n_checks=steps // self.check_every)
        return replace(run, recipe=recipe)

    def run(self, lab: Lab) -> Results:
        stops = self.stops(lab.steps or self.max_steps)
        # Step by step rather than method by method, so that an interruption leaves them level.
        points = zip(*(self._curve(lab, label, stops) for label in LABELS), strict=True)
        curves = dict(zip(LABELS, zip(*points, strict=True), strict=True))
        rows = {
            f"{label}, {steps:,} steps": row
            for label, curve in curves.items()
            for steps, row in zip(stops, curve, strict=True)
        }
        table = ResultTable("Accuracy, and AUROC by AMS, after so many steps", rows)
        note = "One seed. The published figures, dashed in the plot, are for 100,000 steps."
        return Results([table], {"steps": _figure(stops, curves, self._metrics())}, [note])

    def _metrics(self) -> dict[str, str]:
        aurocs = {name: f"{name}/ams" for name in self.thesis.source.outliers}
        return {"accuracy": "accuracy", **aurocs}

    def _curve(self, lab: Lab, label: str, stops: list[int]) -> Iterator[Row]:
        seconds = 0.0
        has_diverged = False
        for steps in stops:
            measured = None
            if not has_diverged:
                run = self.stage(label, steps)
                seconds += lab.train_further(run).cpu_seconds
                measured = lab.measure(run)
                has_diverged = measured is None
            theirs = published.FASHION if steps == stops[-1] else {}
            row = {
                column: Cell.of([measured], metric, theirs.get((label, metric)))
                for column, metric in self._metrics().items()
            }
            yield row | {"CPU seconds": Cell([seconds], digits=0)}


def _figure(
    stops: list[int], curves: dict[str, tuple[Row, ...]], metrics: dict[str, str]
) -> Figure:
    figure, (panels,) = plots.panels(1, len(metrics), (2.6, 2.8))
    for axes, (column, metric) in zip(panels, metrics.items(), strict=True):
        for number, (label, curve) in enumerate(curves.items()):
            axes.plot(stops, [row[column].mean for row in curve], ".-", c=f"C{number}", label=label)
            axes.axhline(published.FASHION[label, metric].mean, c=f"C{number}", ls="--", lw=0.8)
        title = column if column == "accuracy" else f"AUROC against {column}"
        axes.set(xlabel="steps", title=title, xscale="log" if len(stops) > 12 else "linear")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


SCALES = {
    "paper": FashionCurves(),
    "laptop": FashionCurves(max_steps=500),
    "smoke": FashionCurves(fashion_mnist.SCALES["smoke"], max_steps=20, check_every=10),
}
