"""The code in the README and the guides runs, and their links lead somewhere."""

import re
import shlex
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import pytest

import demur
from demur.cli import main
from demur.cli.drift import DRIFT_FOUND
from demur.fitting.tables import TableKind
from tests.samples import daily_sales, mixed_table, patients, shops

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])


def read(path):
    return (ROOT / path).read_text(encoding="utf-8")


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    """A folder with the files that the pages speak of, and fits that are short."""
    wines = demur.read_table(files("demur.cli") / "wine" / "winequality-red.csv")
    wines[:400].to_csv(tmp_path / "wines.csv", index=False)
    (tmp_path / "demur-demo").mkdir()
    wines[:400].to_csv(tmp_path / "demur-demo" / "red.csv", index=False)
    wines[400:500].to_csv(tmp_path / "demur-demo" / "white.csv", index=False)
    wines[400:500].to_csv(tmp_path / "new.csv", index=False)
    for name, new_name, target, make in [
        ("sales", "week", "sales", lambda seed: daily_sales(90 * seed, 90 + 7 * seed)),
        ("visits", "new-patients", "outcome", lambda seed: patients(60, seed, visits=4)),
        ("customers", "new-customers", "left", lambda seed: mixed_table(900, seed)),
        ("claims", "new-claims", "paid", lambda seed: mixed_table(900, seed)),
    ]:
        for seed, file in enumerate((name, new_name)):
            X, y = make(seed)
            X.assign(**{target: y > 12 if target == "left" else y}).to_csv(
                tmp_path / f"{file}.csv", index=False
            )
    X, y = shops()
    stores = X.rename(columns={"shop": "store"}).assign(sales=y)
    for name, rows in {
        "stores": stores[:720],
        "next-weeks": stores[720:768],
        "last-week": stores[720:732],
    }.items():
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
    monkeypatch.chdir(tmp_path)
    usual = TableKind.plan

    def short(*arguments):
        plan = usual(*arguments)
        return replace(plan, recipe=replace(plan.recipe, max_steps=20))

    monkeypatch.setattr(TableKind, "plan", short)


def run_blocks(page):
    names, n_run = {}, 0
    for language, code in re.findall(r"```(\w+)\n(.*?)```", read(page), re.DOTALL):
        if language == "python":
            exec(code, names)
            n_run += 1
        for line in code.splitlines() if language == "sh" else []:
            program, *arguments = shlex.split(line, comments=True)
            if program == "make":
                assert f"\n{arguments[0]}:" in read("Makefile")
            else:
                allowed = (0, DRIFT_FOUND) if arguments[0] == "drift" else (0,)
                assert (program, main(arguments) in allowed) == ("demur", True), line
                n_run += 1
    assert n_run
    return names


@pytest.mark.usefixtures("workplace")
@pytest.mark.parametrize(
    "page",
    [
        "../README",
        "pytorch",
        "training",
        "time",
        "series",
        "groups",
        "decisions",
        "skewed",
        "targets",
        "guard",
        "novelty",
    ],
)
def test_code_blocks_run(page):
    run_blocks(f"docs/{page}.md")


def test_the_tutorial_shows_what_it_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = run_blocks("docs/tutorial.md")
    assert found["evaluation"]["coverage"] == pytest.approx(0.9, abs=0.04)
    assert "The class “good” is covered least" in read(tmp_path / "report.html")
    assert (
        found["evaluation"]["worst_class_coverage"]
        < 0.8
        < found["by_class"]["worst_class_coverage"]
    )
    assert found["alarms"].reason.str.startswith("density = ").all()
    assert found["decisions"].decided.mean() > 0.5
    # The bound is on the true share, of which this is a sample: allow one standard error.
    assert found["wrong"] < 0.1 + (0.09 / found["decisions"].decided.sum()) ** 0.5


@pytest.mark.usefixtures("workplace")
@pytest.mark.parametrize("page", ["evaluation.md", "production.md"])
def test_python_blocks_run_on_the_demos_files(page):
    assert main(["demo"]) == 0
    names = {}
    for code in re.findall(r"```python\n(.*?)```", read(f"docs/{page}"), re.DOTALL):
        exec(code, names)
    assert "model" in names


def test_the_own_loop_example_finds_its_outliers():
    from examples.own_loop import main as example

    assert example() > 0.95


def windows_commands(page):
    return re.findall(r"^\.\\\.venv\\Scripts\\(.*)", read(page), re.MULTILINE)


def make_commands(target):
    recipe = re.search(rf"^{re.escape(target)}:.*\n((?:\t.*\n)+)", read("Makefile"), re.MULTILINE)
    return re.findall(r"\$\(BIN\)/(.*)", recipe[1])


def test_the_windows_commands_are_those_of_the_makefile():
    install, demo, tests = windows_commands("README.md")
    (make_install,) = make_commands(".venv/.dev")
    assert shlex.split(install) == [word for word in shlex.split(make_install) if word != "-q"]
    assert [demo] == make_commands("demo")
    assert tests in make_commands("test")
    assert windows_commands("CONTRIBUTING.md") == make_commands("test")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", read(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    for link in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"\s]+)', read(page)):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
