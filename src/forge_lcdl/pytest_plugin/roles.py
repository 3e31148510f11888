"""Which part this process plays under xdist. Every pytest run loads this module."""

import pytest


def is_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


def has_workers(config: pytest.Config) -> bool:
    """Whether this is the controller, which hands the tests to workers."""
    if is_worker(config) or config.option.collectonly:
        return False
    return config.getoption("dist", "no") != "no" and bool(config.getoption("tx", None))
