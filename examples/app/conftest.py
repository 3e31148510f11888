import pytest


def pytest_pycollect_makemodule(parent):
    # A run that starts above this folder does not read its pytest.ini, and the app would then call a real provider.
    if not parent.config.getoption("lcdl_intercept"):
        pytest.skip("the app example needs --lcdl-intercept: run `pytest examples/app`")
