"""The plot of error on each table, and of detection under each shift."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.tables.measure import DETECTORS
from benchmarks.tables.suite import SHIFTS, TABLES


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

    means = results.reindex(columns=SHIFTS).groupby("contender").mean()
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
