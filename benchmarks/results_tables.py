"""Write docs/evidence/results-tables.md from the files in benchmarks/results/.

    python benchmarks/results_tables.py [--processor "AMD EPYC" results/uci-paper.json ...]

Files that are named, as `demur reproduce` wrote them, first replace those of the same name.
"""

import argparse
import json
import sys
from pathlib import Path

# Run as a script, this file has only its own folder on the path.
sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.report import markdown
from demur.reproduce.names import EXPERIMENTS
from demur.reproduce.results import cell_text

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "benchmarks" / "results"
PAGE = ROOT / "docs" / "evidence" / "results-tables.md"
INTRODUCTION = """# Tables of results

[Results](results.md) says what these show. A cell reads *our mean ± standard error (published
figure)*. Accuracy and AUROC are in per cent. Everything ran on one thread.

`python benchmarks/results_tables.py` writes this page from `benchmarks/results/`."""


def add(path: Path, processor: str) -> None:
    """Each run's own settings are left out: they are long, and follow from the experiment's."""
    record = json.loads(path.read_text(encoding="utf-8")) | {"processor": processor}
    record.pop("runs", None)
    (FOLDER / path.name).write_text(json.dumps(record, ensure_ascii=False) + "\n", encoding="utf-8")


def titled_table(table: dict) -> str:
    rows = []
    for name, cells in table["rows"].items():
        rows.append({"": name} | {column: cell_text(cell) for column, cell in cells.items()})
    return f"{table['title']}:\n\n{markdown(rows)}"


def section(record: dict) -> str:
    name = record["experiment"]
    command = record.get("command") or f"demur reproduce {name} --scale {record['scale']}"
    if name in EXPERIMENTS and name not in ("energies", "regression-1d", "classification-2d"):
        command += " --data DIR"
    seconds = record["training_cpu_seconds"]
    time = f"{seconds:.0f} seconds" if seconds < 120 else f"{seconds / 60:.0f} minutes"
    cost = f"`{command}` trains for {time} on an {record['processor']}."
    summary = " ".join([cost, *record["notes"]])
    return "\n\n".join([f"## {name}", summary, *map(titled_table, record["tables"])])


def page() -> str:
    records = [json.loads(p.read_text(encoding="utf-8")) for p in sorted(FOLDER.glob("*.json"))]
    return "\n\n".join([INTRODUCTION, *map(section, records)]) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--processor", help="what the named files were run on")
    arguments = parser.parse_args()
    if arguments.files and not arguments.processor:
        parser.error("say which --processor the files were run on")
    for path in arguments.files:
        add(path, arguments.processor)
    PAGE.write_text(page(), encoding="utf-8")


if __name__ == "__main__":
    main()
