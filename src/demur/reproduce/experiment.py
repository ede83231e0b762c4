"""Run an experiment by name, and write what it found."""

import dataclasses
import json
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from demur.atomic import replacing
from demur.reproduce.lab import Lab
from demur.reproduce.results import Results
from demur.settings import Settings
from demur.version import __version__

DOTS_PER_INCH = 110


@dataclass(frozen=True)
class Experiment(ABC):
    """An experiment's settings at one scale. The defaults are the published ones."""

    @abstractmethod
    def run(self, lab: Lab) -> Results: ...


def reproduce(
    experiment: Experiment, name: str, scale: str, lab: Lab
) -> tuple[Results, list[Path]]:
    """The results, and the files in the lab's folder that now hold them."""
    stem = f"{name}-{scale}-search" if lab.search else f"{name}-{scale}"
    lab.used.clear()
    results = experiment.run(lab)
    record = {
        "experiment": name,
        "scale": scale,
        "search": lab.search,
        "version": __version__,
        "settings": experiment,
        "tables": [table.to_json() for table in results.tables],
        "notes": results.notes,
        "training_cpu_seconds": sum(run["cpu_seconds"] for run in lab.used.values()),
        "runs": lab.used,
    }
    paths = [lab.output / f"{stem}.json"]
    with replacing(paths[0]) as partial:
        partial.write_text(json.dumps(_plain(record), indent=1, allow_nan=False), encoding="utf-8")
    for title, figure in results.figures.items():
        paths.append(lab.output / f"{stem}-{title}.png")
        with replacing(paths[-1]) as partial:
            figure.savefig(partial, dpi=DOTS_PER_INCH, bbox_inches="tight")
    return results, paths


def _plain(value: Any) -> Any:
    """Values that strict JSON can hold."""
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return _plain({"name": value.name, **fields} if isinstance(value, Settings) else fields)
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
