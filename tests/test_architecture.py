import ast
import graphlib
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

import demur

ROOT = Path(demur.__file__).parent
ARCHITECTURE = (ROOT.parents[1] / "docs/architecture.md").read_text("utf-8")
LAYERS = re.findall(r"^\| `(\w+)/`", ARCHITECTURE, re.M)
FACES = {"demur", "demur.nn", "demur.plots", "demur.__main__"}
"""These only hand on what the folders define."""


def name_of(path):
    return ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")


PATHS = [*ROOT.rglob("*.py"), *ROOT.rglob("*.pyi")]
MODULES = set(map(name_of, PATHS))


def imported(source, package):
    """Anywhere in the source: absolute or relative, by statement or by a call with a name."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            home = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                yield name if (name := f"{home}.{alias.name}") in MODULES else home
        elif (
            isinstance(node, ast.Call)
            and "import" in ast.unparse(node.func).split(".")[-1]
            and node.args
        ):
            first = node.args[0]
            if isinstance(first, ast.Constant):
                yield importlib.util.resolve_name(first.value, package)
            elif isinstance(first, ast.JoinedStr):
                # A name made at run time may be any module that starts alike.
                start = ast.unparse(first)[2:].partition("{")[0]
                yield from (module for module in MODULES if module.startswith(start))


def import_graph():
    graph = {name: set() for name in MODULES}
    for path in PATHS:
        found = imported(path.read_text("utf-8"), name_of(path.with_name("__init__.py")))
        graph[name_of(path)] |= (set(found) & MODULES) - {name_of(path)}
    return graph


def height(module):
    if module in FACES:
        return LAYERS.index("reproduce") - 0.5 if module != "demur.__main__" else len(LAYERS)
    folder = module.split(".")[1]
    return LAYERS.index(folder) if (ROOT / folder).is_dir() else -1


@pytest.mark.parametrize(
    "source",
    [
        "import demur.cli",
        "import demur.cli as c",
        "from demur import cli",
        "from demur.cli import main",
        "from .. import cli",
        "from ..cli import main",
        "def f():\n    from demur.cli import main",
        "if TYPE_CHECKING:\n    from demur.cli import main",
        "importlib.import_module('demur.cli')",
        "__import__('demur.cli')",
        "importlib.import_module(f'demur.{name}')",
    ],
)
def test_every_form_of_import_is_seen(source):
    assert "demur.cli" in set(imported(source, "demur.trust"))


def test_imports_point_one_way():
    edges = [(user, used) for user, uses in import_graph().items() for used in uses]
    assert [(user, used) for user, used in edges if height(used) > height(user)] == []


def test_there_is_no_import_cycle():
    assert len(list(graphlib.TopologicalSorter(import_graph()).static_order())) == len(MODULES)


def test_every_public_name_exists_and_is_in_the_reference():
    reference = (Path(__file__).parents[1] / "docs" / "reference.md").read_text("utf-8")
    assert [
        name for name in demur.__all__ if not re.search(rf"`(demur\.)?{name}\b", reference)
    ] == []
    assert all(getattr(demur, name) for name in demur.__all__)


def test_help_imports_nothing_heavy():
    code = (
        "import sys; from demur.cli import main; main(['--help']); main(['fit', '--help']); "
        "sys.exit(str({'torch', 'pandas', 'numpy', 'sklearn'} & set(sys.modules) or '') or 0)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "predict" in done.stdout


def test_a_folder_imports_none_that_it_is_said_to_know_nothing_of():
    rows = re.findall(r"^\| `(\w+)/` \|.*\|(.*)\|$", ARCHITECTURE, re.M)
    unknown = {(folder, other) for folder, last in rows for other in re.findall(r"`(\w+)/`", last)}
    edges = [(user, used) for user, uses in import_graph().items() for used in uses]
    folders = {(f"{user}.".split(".")[1], f"{used}.".split(".")[1]) for user, used in edges}
    assert unknown
    assert folders & unknown == set()


def test_only_storage_knows_of_older_versions():
    mention = re.compile(
        r"edition|former_|(?i:version|release|format) (0\.[12]|[12])\b|older (demur|version|file)"
    )
    others = (path for path in PATHS if "storage" not in path.relative_to(ROOT).parts)
    assert [path.name for path in others if mention.search(path.read_text("utf-8"))] == []
