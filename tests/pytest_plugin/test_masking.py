"""A key reaches no screen and no file, whole or cut."""

from pathlib import Path

import pytest

from support import write, write_suite

LONG_KEY = "sk-" + "".join(f"{n:03}x" for n in range(40))


@pytest.mark.parametrize(
    "statement",
    [
        "return {'label': key}",
        "print(key); logging.warning(key); return {}",
        "warnings.warn(key); return {}",
        "raise ValueError('x' * 950 + key)",
        "raise ValueError(key[:40] + '...' + key[-40:])",
        "pytest.skip(key)",
    ],
)
def test_a_key_that_a_target_lets_slip(gateway, project, monkeypatch, statement):
    monkeypatch.setenv("LLM_API_KEY", LONG_KEY)
    imports = "import logging, os, warnings, pytest"
    write("steps.py", f"{imports}\ndef go(input, chat):\n    key = os.environ['LLM_API_KEY']\n    {statement}")
    write_suite(1, target="steps:go")
    files = ["--json-report-file=r/j.json", "--junitxml=r/j.xml", "--lcdl-out=r/out.json"]
    result = project.runpytest_subprocess("--live", "-rA", "--json-report", *files)
    shown = result.stdout.str() + "".join(path.read_text() for path in Path("r").iterdir())
    assert "[redacted]" in shown
    assert LONG_KEY[:14] not in shown
    assert LONG_KEY[-14:] not in shown
