"""The code in the README and the guides runs, and their links lead somewhere."""

import re
import shlex
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import pytest

import demur
from demur.cli import main
from demur.fitting.tables import TableKind

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    """A folder with the files that the pages speak of, and fits that are short."""
    wines = demur.read_table(files("demur.cli") / "wine" / "winequality-red.csv")
    wines[:400].to_csv(tmp_path / "wines.csv", index=False)
    wines[400:500].to_csv(tmp_path / "new.csv", index=False)
    monkeypatch.chdir(tmp_path)
    usual = TableKind.plan

    def short(*arguments):
        plan = usual(*arguments)
        return replace(plan, recipe=replace(plan.recipe, max_steps=20))

    monkeypatch.setattr(TableKind, "plan", short)


@pytest.mark.usefixtures("workplace")
@pytest.mark.parametrize("page", ["README.md", "docs/pytorch.md", "docs/training.md"])
def test_code_blocks_run(page):
    names, n_run = {}, 0
    for language, code in re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        if language == "python":
            exec(code, names)
            n_run += 1
        for line in code.splitlines() if language == "sh" else []:
            program, *arguments = shlex.split(line, comments=True)
            if program == "make":
                assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text()
            else:
                assert (program, main(arguments)) == ("demur", 0), line
                n_run += 1
    assert n_run


@pytest.mark.usefixtures("workplace")
@pytest.mark.parametrize("page", ["evaluation.md", "production.md"])
def test_python_blocks_run_on_the_demos_files(page):
    assert main(["demo"]) == 0
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL):
        exec(code, names)
    assert "model" in names


def test_the_own_loop_example_finds_its_outliers():
    from examples.own_loop import main as example

    assert example() > 0.95


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"\s]+)', page.read_text()):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
