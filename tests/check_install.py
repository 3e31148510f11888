"""Installs the package as a user would, and uses it outside the checkout. It needs a package index, so tox names it."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from support import ROOT


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_clean_install_works(tmp_path, source):
    def run(*command):
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("LLM_", "PYTEST_"))}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    run(sys.executable, "-m", "venv", "env")
    python = tmp_path / "env/bin/python"
    command = tmp_path / "env/bin/forge-lcdl"
    if source == "wheel":
        run(python, "-m", "pip", "wheel", "--no-deps", ROOT)
        (package,) = tmp_path.glob("*.whl")
    else:
        package = f"git+{ROOT.as_uri()}"
    run(python, "-m", "pip", "install", package)

    assert "11 passed" in run(python, "-m", "pytest", "-W", "error", "--lcdl-suite", "all")
    run(python, "-m", "forge_lcdl.benchmarks.runner", "--suite", "all", "--out", "{suite}.json")
    assert json.loads((tmp_path / "lcdl_dogfood_alpha.json").read_text())["passed"] == 6
    assert "lcdl_dogfood_alpha" in run(command, "list")

    shutil.copytree(ROOT / "examples/routing", tmp_path / "routing")
    run(python, "-m", "pytest", "routing", "--lcdl-min-pass-rate=0", "--lcdl-out=out.json", "--lcdl-html=out.html")
    assert "Confusion matrix" in (tmp_path / "out.html").read_text()
    assert "replayed replies" in run(command, "show", "out.json")
