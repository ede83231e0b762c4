"""Print pip constraints that hold each dependency to the lowest version that demur declares.

Arguments such as torch==2.13.0 take the place of that package's own line.
"""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
declared = " ".join(sum(project["optional-dependencies"].values(), project["dependencies"]))
versions = dict(re.findall(r"([\w-]+)>=([\d.]+)", declared))
versions |= dict(pin.split("==") for pin in sys.argv[1:])
print("\n".join(f"{name}=={version}" for name, version in versions.items()))
