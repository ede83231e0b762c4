"""From finished runs to Markdown tables of means ± standard errors."""

import numpy as np
import pandas as pd


def to_frame(runs: dict[tuple, dict], levels: list[str]) -> pd.DataFrame:
    """A row for each run, indexed by its arguments, which `levels` names."""
    index = pd.MultiIndex.from_tuples(list(runs), names=levels)
    return pd.DataFrame(list(runs.values()), index)


def by_contender(runs: dict[tuple, dict], levels: list[str]) -> pd.DataFrame:
    """For runs whose "figures" are those of several contenders: a row for each of them."""
    rows = {
        (*run, contender): figures
        for run, results in runs.items()
        for contender, figures in results["figures"].items()
    }
    return to_frame(rows, [*levels, "contender"])


def by_seed(values: pd.Series) -> pd.Series:
    """Each seed's mean over the data sets that have a value."""
    return values.dropna().groupby("seed").mean()


def geometric_by_seed(ratios: pd.Series) -> pd.Series:
    return np.exp(by_seed(np.log(ratios)))


def mean(values: pd.Series, digits: int = 1) -> str:
    return _cell(values.mean(skipna=False), values.sem(), len(values), digits)


def percent(shares: pd.Series) -> str:
    return mean(100 * shares)


def geometric_mean(ratios: pd.Series, digits: int) -> str:
    """The standard error is by the delta method."""
    logs = np.log(ratios)
    centre = np.exp(logs.mean(skipna=False))
    return _cell(centre, centre * logs.sem(), len(ratios), digits)


def _cell(centre: float, error: float, count: int, digits: int) -> str:
    if count == 0:
        return ""
    if count == 1:
        return f"{centre:.{digits}f}"
    return f"{centre:.{digits}f} ± {error:.{digits}f}"


def row_label(name: str, held_out: bool) -> str:
    return f"**{name}**" if held_out else name


def markdown(rows: list[dict]) -> str:
    """Each row maps columns to cells. A column that a row lacks is left blank."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, ["---"] * len(columns)]
    for row in rows:
        lines.append([str(row.get(column, "")) for column in columns])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def print_report(sections: list[str]) -> None:
    print("\n\n".join(sections) or "There are too few runs to report on yet.")
