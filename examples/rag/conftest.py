from pathlib import Path

import pytest


def pytest_pycollect_makemodule(parent):
    if not parent.config.getoption("lcdl_live") and not Path(__file__).with_name("handbook.replies.jsonl").exists():
        pytest.skip("this example has no recording yet: run `pytest examples/rag --live`")
