"""The kept results as Markdown tables and one plot."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.tables.suite import TABLES

SHIFTS = ["novel_class", "natural", "wrong_unit", "shuffled"]
DETECTORS = ["5 neighbours", "LOF", "Mahalanobis", "Isolation Forest"]
OURS = ["demur", "demur, EPDS alone", "deep-ensemble", "deep-ensemble, EPDS alone"]


def load(folder: Path) -> pd.DataFrame:
    """One row for each table, seed and contender. A table's several fits are averaged."""
    runs = [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))]
    rows = [
        {"table": run["table"], "seed": run["seed"], "who": who, **figures}
        for run in runs
        for who, figures in run["rows"].items()
    ]
    return pd.DataFrame(rows).groupby(["who", "table", "seed"]).mean()


def markdown(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + "\n"


def spread(values: pd.Series, digits: int = 1, geometric: bool = False) -> str:
    """The mean over tables, and its standard error over seeds."""
    values = values.dropna()
    if values.empty:
        return ""
    by_seed = (np.log(values) if geometric else values).groupby("seed").mean()
    mean = np.exp(by_seed.mean()) if geometric else by_seed.mean()
    error = by_seed.sem() * (mean if geometric else 1)
    return f"{mean:.{digits}f}" + (f" ± {error:.{digits}f}" if len(by_seed) > 1 else "")


def select(results: pd.DataFrame, tables: list[str]) -> pd.DataFrame:
    return results[results.index.get_level_values("table").isin(tables)]


def prediction_table(results: pd.DataFrame, contenders: list[str]) -> str:
    stack, rows = results.loc["stack"], []
    for who in [*contenders, "stack"]:
        own = results.loc[who].dropna(subset="error")
        ratios = (own / stack).loc[own.index]
        rows.append(
            [
                who,
                spread(ratios.error, 3, geometric=True),
                spread(ratios["size"], 3, geometric=True),
                spread(own.coverage),
                spread(own.false_alarms),
                f"{own.cpu_seconds.sum() / stack.cpu_seconds.loc[own.index].sum():.2f}",
            ]
        )
    header = ["error ÷ stack's", "width ÷ stack's", "coverage %", "false alarms %", "fit ÷ stack's"]
    return markdown(["", *header], rows)


def detection_table(results: pd.DataFrame) -> str:
    shifts = [shift for shift in SHIFTS if shift in results and results[shift].notna().any()]
    present = [who for who in OURS + DETECTORS if who in results.index]
    rows = [[who, *(spread(results.loc[who][shift]) for shift in shifts)] for who in present]
    return markdown(["AUROC %", *(shift.replace("_", " ") for shift in shifts)], rows)


def per_table(results: pd.DataFrame, tables: list[str]) -> str:
    rows = []
    for name in tables:
        part = select(results, [name])
        ours, stack = part.loc["demur"], part.loc["stack"]
        cells = [f"**{name}**" if TABLES[name].held_out else name, f"{stack.error.mean():.3g}"]
        cells += [spread(ours[key] / stack[key], 2, geometric=True) for key in ("error", "size")]
        for shift in ("novel_class", "wrong_unit", "shuffled"):
            means = part.get(shift, part.error * np.nan).groupby("who").mean()
            best = means.reindex(DETECTORS).max()
            cells.append("" if np.isnan(best) else f"{means['demur']:.1f} / {best:.1f}")
        rows.append(cells)
    header = ["CatBoost's error", "error ÷", "width ÷", "novel class", "wrong unit", "shuffled"]
    return markdown(["table", *header], rows)


def plot(results: pd.DataFrame, path: Path) -> None:
    figure = Figure(figsize=(9, 4.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    logs = np.log(results.loc["demur"].error / results.loc["stack"].error).dropna()
    ratios = np.exp(logs.groupby("table").mean()).sort_values(ascending=False)
    colours = ["#c4512d" if ratio > 1 else "#2a6f97" for ratio in ratios]
    names = [name + "*" * TABLES[name].held_out for name in ratios.index]
    left.barh(names, ratios - 1, left=1, color=colours)
    left.axvline(1, color="black", linewidth=0.8)
    left.set_xlabel("demur's error ÷ CatBoost's   (* held out)")
    left.set_title("Prediction: left of 1 is better")

    means = results.reindex(columns=SHIFTS).groupby("who").mean()
    labels = [shift.replace("_", " ") for shift in SHIFTS]
    for who, marker in zip(DETECTORS, "sD^v", strict=True):
        right.plot(means.loc[who], labels, marker, color="grey", fillstyle="none", label=who)
    right.plot(means.loc["demur"], labels, "o", color="#2a6f97", markersize=8, label="demur")
    right.set(xlabel="mean AUROC, %", title="Detection: right is better", ylim=(3.5, -0.5))
    right.grid(axis="y", color="0.9")
    figure.legend(loc="outside lower center", ncols=5, frameon=False)
    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def report(folder: Path) -> str:
    results = load(folder)
    if not {"demur", "stack", *DETECTORS} <= set(results.index.get_level_values("who")):
        return "The report needs runs of demur, the stack and the detectors."
    done = results.loc["demur"].index.intersection(results.loc["stack"].index)
    results = results[results.index.droplevel("who").isin(done)]
    tables = [name for name in TABLES if name in done.get_level_values("table")]
    contenders = [who for who in ("demur", "deep-ensemble") if who in results.index]
    groups = {
        "Development tables": [name for name in tables if not TABLES[name].held_out],
        "Held-out tables": [name for name in tables if TABLES[name].held_out],
        "All tables": tables,
    }
    parts = []
    for title, names in groups.items():
        if names:
            part = select(results, names)
            parts += [f"### {title}\n", prediction_table(part, contenders), detection_table(part)]
    plot(results, folder / "tables.png")
    return "\n".join([*parts, "### Each table\n", per_table(results, tables)])
