"""The runs as Markdown tables: means ± their standard errors, with held-out tables in bold."""

import pandas as pd
from scipy.stats import binom

from benchmarks.promises.jobs import JOBS
from benchmarks.promises.suite import MAX_ERROR
from benchmarks.runs import markdown, mean


def _compared(ours: pd.DataFrame, peer: pd.DataFrame) -> dict:
    return {
        "coverage %": mean(ours["coverage"]),
        "the peer's": mean(peer["coverage"]),
        "score or size ÷ the peer's": mean(ours["size"] / peer["size"], 1, 3),
    }


def time(ours, peer):
    return _compared(ours, peer) | {
        "flagged %": mean(ours["flagged"]),
        "coverage % without feedback": mean(ours["unfed_coverage"]),
    }


def drift(ours, peer):
    return {
        "weeks": int(ours["weeks"].sum()),
        "alarms": int(ours["alarms"].sum()),
        "with targets": int(ours["alarms_with_targets"].sum()),
        "the peer's": int(peer["alarms"].sum()),
        "second half, with targets": "drift" if ours["second_half_caught"].all() else "no drift",
    }


def groups(ours, peer):
    return _compared(ours, peer) | {"flagged %": mean(ours["flagged"])}


def classes(ours, peer):
    def worst(runs):
        by_class = pd.DataFrame(runs["by_class"].tolist())
        return mean(by_class[by_class.mean().idxmin()])

    over = ours["wrong"] > MAX_ERROR * ours["decided"]
    # The test rows are a sample too, so a split counts against the bound only beyond chance.
    beyond = binom.sf(ours["wrong"] - 1, ours["decided"], MAX_ERROR) < 0.05
    return {
        "the worst class's coverage %": worst(ours),
        "the peer's": worst(peer),
        "set size ÷ the peer's": mean(ours["size"] / peer["size"], 1, 3),
        "decided %": mean(ours["decided"] / ours["rows"]),
        "by the peer": mean(peer["decided"] / peer["rows"]),
        "wrong % of those": f"{100 * ours['wrong'].sum() / max(ours['decided'].sum(), 1):.2f}",
        "splits over 2%; beyond chance": f"{over.sum()}; {beyond.sum()}",
    }


def skew(ours, peer):
    return _compared(ours, peer) | {"negative bounds %": f"{100 * ours['negative'].mean():g}"}


def photos(ours, peer):
    figures = {"caught": "detected", "false alarms": "false_alarm_rate", "accuracy": "accuracy"}
    return {
        f"{label} %": f"{mean(ours[key])} ({mean(peer[key])})" for label, key in figures.items()
    }


def report(runs: list[dict]) -> str:
    if not runs:
        return "There are no runs yet."
    frame = pd.DataFrame(runs)
    frame.index = pd.MultiIndex.from_tuples(frame.pop("run").map(tuple))
    lines = []
    for summarise in (time, drift, groups, classes, skew, photos):
        job, rows = summarise.__name__, []
        for name, table in JOBS[job][1].items():
            own = frame[[run[:2] == (job, name) for run in frame.index]].droplevel([0, 1])
            if own.index.get_level_values(1).nunique() == 2:
                ours, peer = own.xs("demur", level=1).align(own.xs("peer", level=1), join="inner")
                rows.append(
                    {job: f"**{name}**" if table.held_out else name, **summarise(ours, peer)}
                )
        if rows:
            lines.append(markdown(rows))
    return "\n".join(lines)
