"""The pytest plugin. Every pytest run loads this module, so it only watches for a reason to load the rest.

Once there is one, `session.py` registers the plugin's parts. Start reading there.
"""

from collections.abc import Generator
from pathlib import Path

import pytest

from forge_lcdl._util import clock  # noqa: F401 (It has to be loaded before a test can freeze the time.)
from forge_lcdl.pytest_plugin import compat, hookspecs, options
from forge_lcdl.pytest_plugin.fixtures import (
    _lcdl_environment,
    activate,
    lcdl_case,
    lcdl_chat,
    lcdl_fake_chat,
    lcdl_profile,
    lcdl_runner,
    start_interceptor,
)
from forge_lcdl.pytest_plugin.options import has_workers

__all__ = ["_lcdl_environment", "lcdl_case", "lcdl_chat", "lcdl_fake_chat", "lcdl_profile", "lcdl_runner"]

_MARKERS = (
    "lcdl(suite, task, case): a case of a benchmark suite.",
    "lcdl_eval(dataset, min_pass_rate, recording, models, ...): run this test as a suite, a case a parameter set.",
    "lcdl_dogfood: a case that probes the library, and asks no model.",
    "lcdl_live: skipped unless the run is live (--live).",
)
_HAS_MARKED_TESTS = pytest.StashKey[bool]()  # It is kept on a module or a class.


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)
    compat.stop_rewriting(pluginmanager, "forge_lcdl")


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add_options(parser)


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None, None, None]:
    # A conftest may import an app that builds its clients at once, so interception has to start first.
    given = early_config.known_args_namespace
    if given.lcdl_intercept:
        start_interceptor(early_config, is_live=bool(given.lcdl_live or given.lcdl_dry_run or "--live" in args))
    yield
    options.translate_live_flag(parser, args)


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> None:
    if config.option.lcdl_list:
        config.option.collectonly = True
    if config.option.lcdl_dry_run:
        config.option.lcdl_live = True
        if config.pluginmanager.has_plugin("xdist"):  # Nothing runs, so no worker is needed.
            vars(config.option).update(numprocesses=0, distload=False, dist="no", tx=[])


# This runs after the conftests, which may register suites.
@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    for marker in _MARKERS:
        config.addinivalue_line("markers", marker)
    if config.option.help or config.option.markers:
        return
    # xdist's controller collects nothing, so it cannot know what its workers will need.
    if options.asks_for_the_plugin(config) or has_workers(config):
        activate(config)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if not options.SUITE_FILE.search(file_path.name):
        return None
    return activate(parent.config).collection.collector_of(file_path, parent)


# Our parameter comes last, so that the model and the repeat end the test's id.
@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> Generator[None, None, None]:
    yield
    if metafunc.definition.get_closest_marker(options.EVAL_MARKER):
        assert metafunc.definition.parent
        metafunc.definition.parent.stash[_HAS_MARKED_TESTS] = True
        activate(metafunc.config).marked_tests.parametrize(metafunc)


# A suite is planned before --lf drops any of its items, so that we know that only a part of it runs.
@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    if _HAS_MARKED_TESTS in collector.stash:
        activate(collector.config).marked_tests.plan_suites(collector, report)
    return report


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if not config.option.lcdl_live:
        for item in items:
            if item.get_closest_marker("lcdl_live"):
                item.add_marker(pytest.mark.skip(reason="needs a live run: pass --live"))
    if any(map(_needs_the_plugin, items)):
        activate(config)


def _needs_the_plugin(item: pytest.Item) -> bool:
    return "lcdl_profile" in getattr(item, "fixturenames", ()) or options.EVAL_MARKER in item.keywords
