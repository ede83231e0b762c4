import gzip

import pytest

from demur.cli import main
from tests.cli.commands import run
from tests.samples import mixed_table


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    printed, said = run("demo", "-o", folder, "--max-steps", 30)
    (folder / "printed").write_text(printed, "utf-8")
    (folder / "said").write_text(said, "utf-8")
    return folder


@pytest.fixture
def wine(demo):
    return demo / "wine.demur"


@pytest.fixture(scope="session")
def fitted_folder(tmp_path_factory):
    """The model m, and its table as t.csv and t.csv.gz, with -999 for a missing value."""
    folder = tmp_path_factory.mktemp("fitted")
    X, y = mixed_table(120)
    table = X.rename(columns={"pH": "酸度"}).assign(y=y)
    table.loc[::10, ["y", "mass"]] = -999.0
    table.to_csv(folder / "t.csv", index=False, float_format="%.2f")
    (folder / "t.csv.gz").write_bytes(gzip.compress((folder / "t.csv").read_bytes()))
    options = ["--target", "y", "--missing", "-999", "--max-steps", "3", "-q"]
    assert main(["fit", str(folder / "t.csv"), *options, "-o", str(folder / "m")]) == 0
    return folder


@pytest.fixture
def beside_a_model(fitted_folder, monkeypatch):
    monkeypatch.chdir(fitted_folder)
