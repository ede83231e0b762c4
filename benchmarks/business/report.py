"""The runs as tables."""

import numpy as np
import pandas as pd

from benchmarks.business.suite import MANY_CLASSES, TABLES
from benchmarks.runs import markdown, mean

RATIOS = {"÷ bag, equal rows": "bag", "÷ bag, all rows": "all rows"}


def report(runs: list[dict]) -> str:
    if not runs:
        return ""
    index = pd.MultiIndex.from_tuples([tuple(run["run"]) for run in runs])
    frame = pd.DataFrame(runs, index).drop(columns="run").sort_index()
    jobs = set(index.levels[0])
    parts = [_prediction(frame)] if {"demur", *RATIOS.values()} <= jobs else []
    return "\n".join(parts + ([_detection(frame)] if {"demur", "detectors"} <= jobs else []))


def _label(name: str) -> str:
    return f"**{name}**" if (TABLES | MANY_CLASSES)[name].held_out else name


def _prediction(frame: pd.DataFrame) -> str:
    errors = {job: frame.error[job].unstack() for job in ("demur", *RATIOS.values())}
    names = [name for name in TABLES if all(name in each.index for each in errors.values())]
    held_out = [name for name in names if TABLES[name].held_out]
    groups = {_label(name): [name] for name in names} | {
        "development": [name for name in names if name not in held_out],
        "**held out**": held_out,
        "all": names,
        # On these two, the error hangs on a few rows.
        "**held out**, but sick": [name for name in held_out if name != "sick"],
        "all but anneal and sick": [name for name in names if name not in ("anneal", "sick")],
    }
    rows = []
    for label, group in filter(lambda item: item[1], groups.items()):
        row = {"table": label}
        row["the bag's error"] = f"{errors['bag'].loc[group[0]].mean():.3g}" * (len(group) == 1)
        for column, job in RATIOS.items():
            ratios = (errors["demur"] / errors[job]).loc[group]
            row[column] = mean(np.exp(np.log(ratios).mean()), 1, 3)
        for column, key in (("coverage %", "coverage"), ("false alarms %", "false_alarms")):
            row[column] = f"{frame[key]['demur'].loc[group].mean():.1f}"
        seconds = (frame.cpu_seconds[job].loc[group].mean() for job in ("demur", "bag"))
        rows.append(row | {"fit, s": "{:.1f} / {:.1f}".format(*seconds)})
    return markdown(rows)


def _detection(frame: pd.DataFrame) -> str:
    aurocs = frame.loc["detectors"].dropna(axis=1)
    aurocs.insert(0, "demur", frame.novel_class["demur"])
    names = [name for name in MANY_CLASSES if name in aurocs.dropna().index]
    groups = {_label(name): [name] for name in names}
    groups |= {"**held out**": [n for n in names if MANY_CLASSES[n].held_out], "all": names}
    return markdown(
        [
            {"table": label}
            | {who: mean(aurocs[who].unstack().loc[group].mean(), 1) for who in aurocs}
            for label, group in groups.items()
            if group
        ]
    )
