"""The six UCI regression tables. In each, the target follows the inputs."""

import functools
import io
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from demur.errors import InputError, import_extra
from demur.nn import Dataset, Gaussian, TableSpace
from demur.randomness import seeded
from demur.reproduce.data.files import DataFiles, Download
from demur.reproduce.problem import Problem, ProblemSource

HOME = "https://archive.ics.uci.edu/ml/machine-learning-databases"
POWER_WORKBOOK = "CCPP/Folds5x2_pp.xlsx"
MIN_ROWS = 20


class Official(NamedTuple):
    n_inputs: int
    download: Download


def _official(n_inputs: int, address: str, sha256: str) -> Official:
    path = f"uci/{address.rpartition('/')[2]}"
    return Official(n_inputs, Download(path, f"{HOME}/{address}", f"sha256:{sha256}"))


TABLES = {
    "concrete": _official(
        8,
        "concrete/compressive/Concrete_Data.xls",
        "710076c66b9ca3f8050e7942f3dcbdbe04013534daeb0077ffd3079a52d8e0c4",
    ),
    "energy": _official(
        8,
        "00242/ENB2012_data.xlsx",
        "0089fcffc1415e41e2ff63730cca5280efe54fc43d722dfde1b0aaa808e35dc4",
    ),
    "housing": _official(
        13,
        "housing/housing.data",
        "baadf72995725d76efe787b664e1f083388c79ba21ef9a7990d87f774184735a",
    ),
    "power": _official(
        4, "00294/CCPP.zip", "cc7b2a4977c0a44e8221c91d9a7e5746b3c68186cff7e5c61c70af6432b98c7a"
    ),
    "wine": _official(
        11,
        "wine-quality/winequality-red.csv",
        "4a402cf041b025d4566d954c3b9ba8635a3a8a01e039005d97d6a710278cf05e",
    ),
    "yacht": _official(
        6,
        "00243/yacht_hydrodynamics.data",
        "00dfecc0fc01ddd4c90b558a3ac11b246df8ebcfea130724223475a9a67f0ea1",
    ),
}


def read_uci(files: DataFiles, table: str) -> Tensor:
    """The inputs and then the target, in their own units: float64 [N, D + 1]."""
    n_inputs, download = TABLES[table]
    path = files.get(download, converted=f"tables/{table}.csv")
    try:
        frame = _parse(path, path.stat().st_mtime_ns).dropna(how="all").dropna(how="all", axis=1)
        # The official energy table has a second target, the cooling load.
        second_target = table == "energy" and frame.shape[1] == n_inputs + 2
        rows = frame.iloc[:, : -1 if second_target else None].to_numpy(np.float64, copy=True)
    except (ValueError, KeyError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {path} as the {table} table: {error}") from error
    if rows.shape[1] != n_inputs + 1 or len(rows) < MIN_ROWS or not np.isfinite(rows).all():
        raise InputError(
            f"{path} should have {n_inputs} columns of numbers and then the target, with no blank "
            f"cell and at least {MIN_ROWS} rows. It has {rows.shape[1]} columns, {len(rows)} rows "
            f"and {int((~np.isfinite(rows)).sum())} cells that are not finite."
        )
    return torch.from_numpy(rows)


@functools.lru_cache(maxsize=1)
def _parse(path: Path, modified: int) -> pd.DataFrame:
    if path.suffix == ".data":
        return pd.read_csv(path, sep=r"\s+", header=None)
    if path.suffix == ".csv":
        return pd.read_csv(path, sep=";" if path.stem == "winequality-red" else ",")
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            return _first_sheet(archive.read(POWER_WORKBOOK))
    return _first_sheet(path.read_bytes())


def _first_sheet(workbook: bytes) -> pd.DataFrame:
    calamine = import_extra("python_calamine", "excel", "Reading the official UCI workbooks")
    try:
        return pd.read_excel(io.BytesIO(workbook), engine="calamine").astype(float)
    except calamine.CalamineError as error:
        raise ValueError(str(error).partition("\n")[0]) from error


class Scaling(NamedTuple):
    mean: Tensor
    spread: Tensor

    @classmethod
    def of(cls, rows: Tensor) -> "Scaling":
        spread = rows.std(0)
        return cls(rows.mean(0), spread.where(spread > 0, 1))

    def apply(self, rows: Tensor) -> Tensor:
        return ((rows - self.mean) / self.spread).float()


def split(n_rows: int, seed: int) -> tuple[Tensor, ...]:
    """The training, validation and test rows: 80, 10 and 10 per cent."""
    order = torch.randperm(n_rows, generator=seeded(seed))
    return order.tensor_split([n_rows * 8 // 10, n_rows * 9 // 10])


@dataclass(frozen=True)
class UCITable(ProblemSource):
    """A table split at random, and standardised on its training rows, target included."""

    name = "uci"
    table: str

    def __str__(self) -> str:
        return self.table

    def load(self, files: DataFiles, seed: int) -> Problem:
        rows = read_uci(files, self.table)
        parts = split(len(rows), seed)
        scaled = Scaling.of(rows[parts[0]]).apply(rows)
        train, validation, test = (Dataset(scaled[i, :-1], scaled[i, -1]) for i in parts)
        space = TableSpace.around(scaled[parts[0], :-1])
        return Problem(Gaussian(), space, train, validation, test)

    def encode(self, files: DataFiles, seed: int, inputs: Tensor) -> Tensor:
        """`inputs` [B, D] in the table's own units, as the run with this seed sees them."""
        rows = read_uci(files, self.table)
        return Scaling.of(rows[split(len(rows), seed)[0], :-1]).apply(inputs)
