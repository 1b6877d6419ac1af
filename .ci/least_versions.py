"""Print a requirement for the least version of each dependency that pyproject.toml declares."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = [project["optional-dependencies"][name] for name in ("plot", "tables", "dask")]
for requirements in project["dependencies"], *extras:
    for requirement in requirements:
        name, version = requirement.split(">=")
        print(f"{name}=={version}")
print("pyparsing<3.3")  # later ones warn of the calls that this matplotlib makes
