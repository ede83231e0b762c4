"""The runs as Markdown tables: means over the sets ± their standard errors over the seeds."""

import numpy as np
import pandas as pd

from benchmarks.runs import markdown, mean

LABELS = {
    "auroc": "AUROC",
    "rmse": "RMSE",
    "caught": "caught at 5% false alarms",
    "width_ratio": "width ÷ MAPIE's",
    "set_size_ratio": "set size ÷ MAPIE's",
    "wrong_unit": "AUROC, wrong unit",
    "novel_class": "AUROC, novel class",
}


def _cell(values: pd.Series, key: str) -> str:
    """Ratios are geometric means. With one seed, the standard error is over the sets."""
    if (values := values.dropna()).empty:
        return ""
    if key.endswith("ratio"):
        return mean(np.exp(np.log(values).groupby("seed").mean()), 1, 3)
    if values.index.unique("seed").size > 1:
        values = values.groupby("seed").mean()
    return mean(values, 1, 3) if key == "rmse" else mean(values)


def report(runs: list[dict]) -> str:
    records = [
        dict(
            zip(("job", "set", "seed"), run["run"], strict=True),
            who=who,
            held_out=run["held_out"],
            **own,
        )
        for run in runs
        for who, own in run["figures"].items()
    ]
    tables = []
    for job, frame in pd.DataFrame(records).groupby("job", sort=False) if records else ():
        parts = {"": frame}
        if frame.held_out.nunique() > 1:
            parts = {
                "all": frame,
                "development": frame[~frame.held_out],
                "held out": frame[frame.held_out],
            }
        rows = []
        for label, part in parts.items():
            figures = part.set_index(["job", "set", "seed", "held_out"]).dropna(axis=1, how="all")
            for who, own in figures.groupby("who", sort=False):
                cells = {
                    LABELS.get(k, k.replace("_", " ")): _cell(own[k], k) for k in own if k != "who"
                }
                rows.append({job: who, **({"sets": label} if label else {}), **cells})
        tables.append(markdown(rows))
    return "\n".join(tables)
