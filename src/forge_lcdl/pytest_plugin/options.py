"""What the command line says of this run, and this process's part in it. Every pytest run loads this module."""

import re

import pytest

from forge_lcdl.core.config import OPTION_GROUPS, SUITE_FLAG, flags, given_options

EVAL_MARKER = "lcdl_eval"
SUITE_FILE = re.compile(r"\.lcdl\.(ya?ml|json)$")
SUITE_NODE = re.compile(r"(?:\.\.?[/\\])*lcdl::")  # From a subfolder, pytest prints ../lcdl::.


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("lcdl", "forge-lcdl: suites")
    group.addoption("--lcdl-suite", **SUITE_FLAG)
    group.addoption("--lcdl-list", action="store_true", help="List the registered suites.")
    for title in OPTION_GROUPS:
        group = parser.getgroup(f"lcdl: {title}", f"forge-lcdl: {title}")
        for flag, settings in flags("lcdl-", title):
            group.addoption(flag, **settings)


def translate_live_flag(parser: pytest.Parser, args: list[str]) -> None:
    """Turn --live into --lcdl-live. Registering it would crash pytest wherever a conftest does so too."""
    if "--live" not in args:
        return
    known, unknown = parser.parse_known_and_unknown_args(args)
    if "--live" in unknown:
        args[:] = [word for word in args if word != "--live"]
    # A project's own --live may mean its staging database, and is no wish to pay for calls.
    if "--live" in unknown or known.lcdl_suite:
        args.insert(0, "--lcdl-live")


def typed_gate_flags(config: pytest.Config) -> list[str]:
    """List the flags about a verdict that were typed, leaving out those in `addopts` or PYTEST_ADDOPTS."""
    typed = {str(word).partition("=")[0] for word in config.invocation_params.args}
    return [flag for flag, _ in flags("lcdl-", "the verdict") if flag in typed]


def asks_for_the_plugin(config: pytest.Config) -> bool:
    if config.option.lcdl_suite or config.option.lcdl_list:
        return True
    # Other projects have a --live of their own, so it alone is no reason.
    if given_options(config.option, "lcdl_").keys() - {"live"}:
        return True
    return any(map(_is_our_node_id, config.args))


def _is_our_node_id(arg: str) -> bool:
    return bool(SUITE_NODE.match(arg) or SUITE_FILE.search(arg.partition("::")[0]) or arg.endswith("::verdict"))


def is_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


def has_workers(config: pytest.Config) -> bool:
    """Tell whether this is xdist's controller, which hands the tests to workers."""
    if is_worker(config) or config.option.collectonly:
        return False
    return config.getoption("dist", "no") != "no" and bool(config.getoption("tx", None))
