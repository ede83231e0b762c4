import ast
import subprocess
import sys
from pathlib import Path

import demur

LAYERS = ["encoding", "io", "ensemble", "likelihood", "method", "training", "trust", "estimators"]
ON_TOP = ["export", "report", "reproduce", "cli"]


def imported_folders(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("demur."):
            yield node.module.split(".")[1]


def test_imports_point_one_way():
    order = LAYERS + ON_TOP
    wrong = [
        (path.name, folder)
        for position, layer in enumerate(order)
        for path in (Path(demur.__file__).parent / layer).rglob("*.py")
        for folder in imported_folders(path)
        if folder in order[position + 1 :] or (layer, folder) == ("trust", "training")
    ]
    assert wrong == []


def test_every_public_name_exists_and_is_in_the_reference():
    reference = (Path(__file__).parents[1] / "docs" / "reference.md").read_text()
    assert [name for name in demur.__all__ if f"`{name}" not in reference] == []
    assert all(getattr(demur, name) for name in demur.__all__)


def test_help_imports_nothing_heavy():
    code = (
        "import sys; from demur.cli import main; main(['--help']); main(['fit', '--help']); "
        "sys.exit(str({'torch', 'pandas', 'numpy', 'sklearn'} & set(sys.modules) or '') or 0)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "predict" in done.stdout
