"""The tables, their splits and their shifts."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

MAX_ROWS = 6000
TEST_SHARE = 0.2


class Table(NamedTuple):
    target: str
    is_regression: bool
    held_out: bool = False
    n_classes: int = 0


# Defaults are developed on the tables that are not held out.
TABLES = {
    "concrete": Table("strength_mpa", True),
    "housing": Table("medv", True),
    "power": Table("power_output_mw", True),
    "wine": Table("quality", True),
    "yacht": Table("residuary_resistance", True),
    "kin8nm": Table("distance", True),
    "dry_bean": Table("Class", False, n_classes=7),
    "letter": Table("letter", False, n_classes=26),
    "satimage": Table("class", False, n_classes=6),
    "steel_plates": Table("fault", False, n_classes=7),
    "covertype_sample": Table("Cover_Type", False, n_classes=7),
    "adult": Table("income", False, n_classes=2),
    "energy": Table("heating_load", True, True),
    "naval": Table("compressor_decay", True, True),
    "protein": Table("rmsd", True, True),
    "california_housing": Table("median_house_value", True, True),
    "pendigits": Table("digit", False, True, 10),
    "segment": Table("class", False, True, 7),
    "cardiotocography": Table("pattern", False, True, 10),
    "bank_additional": Table("y", False, True, 2),
}
QUICK = ("concrete", "wine", "satimage", "steel_plates")
SHIFTS = ["novel_class", "natural", "wrong_unit", "shuffled"]
WINES = {"red": "winequality-red", "white": "winequality-white"}


@dataclass
class Case:
    """One fit: its rows, the ordinary rows to test on, and strange rows by the name of a shift."""

    is_regression: bool
    X: pd.DataFrame
    y: pd.Series
    X_test: pd.DataFrame
    y_test: pd.Series
    outliers: dict[str, pd.DataFrame]
    wrong_columns: list[str] = field(default_factory=list)
    """For each row with a wrong unit."""


def variants(name: str) -> list[str]:
    """The fits that a table needs. Only "main" measures prediction."""
    return ["main"] + ["novel"] * (TABLES[name].n_classes >= 6) + ["white"] * (name == "wine")


def read(data: Path, name: str, target: str, seed: int) -> tuple[pd.DataFrame, pd.Series]:
    path = next(p for p in (data / f"{name}.csv", data / "tables" / f"{name}.csv") if p.exists())
    with path.open() as file:
        separator = ";" if ";" in file.readline() else ","
    frame = pd.read_csv(path, sep=separator, na_values="?").drop_duplicates()
    frame = frame.sample(frac=1, random_state=seed).head(MAX_ROWS).reset_index(drop=True)
    return frame.drop(columns=target), frame[target]


def make_case(data: Path, name: str, variant: str, seed: int) -> Case:
    table, rng = TABLES[name], np.random.default_rng(seed)
    file = WINES["white" if variant == "white" else "red"] if name == "wine" else name
    X, y = read(data, file, table.target, seed)
    n_fit = len(X) - round(TEST_SHARE * len(X))
    case = Case(table.is_regression, X[:n_fit], y[:n_fit], X[n_fit:], y[n_fit:], {})
    if name == "wine":
        other = WINES["red" if variant == "white" else "white"]
        case.outliers["natural"] = read(data, other, table.target, seed)[0].head(1500)
    if variant == "main":
        case.outliers["wrong_unit"], case.wrong_columns = wrong_unit(case.X_test, rng)
        case.outliers["shuffled"] = shuffled(case.X_test, rng)
    if variant == "novel":
        classes = np.unique(y)
        novel = y.isin(rng.choice(classes, max(1, len(classes) // 5), replace=False))
        known, known_test = ~novel[:n_fit], ~novel[n_fit:]
        case.X, case.y = case.X[known], case.y[known]
        case.X_test, case.y_test = case.X_test[known_test], case.y_test[known_test]
        case.outliers["novel_class"] = X[novel]
    return case


def wrong_unit(X: pd.DataFrame, rng: np.random.Generator) -> tuple[pd.DataFrame, list[str]]:
    """`X` with one non-zero number in each row multiplied by 10, and that number's column."""
    numbers = X.select_dtypes("number").astype(float)
    values = numbers.to_numpy(copy=True)
    chosen = (rng.random(values.shape) * (np.nan_to_num(values) != 0)).argmax(1)
    values[np.arange(len(values)), chosen] *= 10
    return X.assign(**dict(zip(numbers, values.T, strict=True))), list(numbers.columns[chosen])


def shuffled(X: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    return pd.DataFrame({name: rng.permutation(X[name].to_numpy()) for name in X})
