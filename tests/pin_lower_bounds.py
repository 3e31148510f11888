"""Writes a pip constraints file that pins each requirement in pyproject.toml to its lower bound. tox runs it."""

import sys
import tomllib
from pathlib import Path

pyproject = Path(__file__).parent.parent / "pyproject.toml"
project = tomllib.loads(pyproject.read_text("utf-8"))["project"]

requirements = list(project["dependencies"])
for extra in project["optional-dependencies"].values():
    requirements += extra

pins = [requirement.replace(">=", "==") for requirement in requirements if ">=" in requirement]
Path(sys.argv[1]).write_text("\n".join(pins) + "\n")
