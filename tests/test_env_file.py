"""How tests/integration finds its credentials."""

import shutil

import pytest

from support import ROOT, write


@pytest.mark.parametrize("name", [".workbench/granite.env", "named.env"])
def test_the_file_fills_in_what_is_not_set(project, monkeypatch, name):
    shutil.copy(ROOT / "tests/integration/conftest.py", write("tests/integration/conftest.py", ""))
    write(
        "tests/integration/test_it.py",
        "def test_it(lcdl_profile):\n    assert lcdl_profile.model == 'set'\n    assert lcdl_profile.api_key == 'k'\n",
    )
    write(name, "LLM_BASE_URL=http://127.0.0.1:1/v1\nLLM_API_KEY=k\nLLM_MODEL=from-file")
    monkeypatch.setenv("LLM_MODEL", "set")
    if name == "named.env":
        monkeypatch.setenv("FORGE_LCDL_GRANITE_ENV_FILE", name)
    project.runpytest_subprocess("--live").assert_outcomes(passed=1)
