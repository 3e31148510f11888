"""Saying whose an app's requests are, for tests and fixtures. A suite's cases say so on their own threads."""

from collections.abc import Generator
from typing import Any, TypeVar

import pytest

from forge_lcdl.intercept.interceptor import Interceptor
from forge_lcdl.pytest_plugin.item_chats import ItemChats
from forge_lcdl.pytest_plugin.marked.arguments import is_direct_parameter
from forge_lcdl.pytest_plugin.nodes import ASSIGNMENT
from forge_lcdl.runner.trial import first_fault
from forge_lcdl.runner.trial_chat import TrialChat

_Result = TypeVar("_Result")


class Interception:
    def __init__(self, interceptor: Interceptor, item_chats: ItemChats) -> None:
        self._interceptor = interceptor
        self._item_chats = item_chats
        self._being_set_up: pytest.Item | None = None  # a wider fixture's request doesn't say which item needs it
        self._fixture_chats: dict[str, TrialChat] = {}  # of the shared fixtures that are set up, by name

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, object, object]:
        self._being_set_up = item
        result: object
        if _has_calls_of_its_own(item):
            # What goes wrong in a marked test's fixtures is found with the rest, when its row is made.
            result = yield from self._serve(self._item_chats.trial_chat(item), fails=ASSIGNMENT not in item.stash)
        else:
            result = yield
        # pytest keeps the value of a fixture that swallowed a fault, so each test that needs it has to be failed.
        for name in getattr(item, "fixturenames", ()):
            if name in self._fixture_chats:
                _fail_on_a_fault(self._fixture_chats[name], 0)
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        if ASSIGNMENT in item.stash:
            return (yield)
        return (yield from self._serve(self._item_chats.trial_chat(item)))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, object, object]:
        if not _has_calls_of_its_own(item):
            return (yield)
        return (yield from self._serve(self._item_chats.trial_chat(item)))

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> Generator[None, object, object]:
        """A shared fixture's calls are its own, so that they are found again whichever test comes first."""
        item = self._being_set_up
        is_shared = fixturedef.scope != "function"
        if item is None or (not is_shared and (_has_calls_of_its_own(item) or _is_a_parameter(item, fixturedef))):
            return (yield)
        chat = self._item_chats.fixture_chat(item, f"fixture {fixturedef.argname}")
        if is_shared:
            self._fixture_chats[fixturedef.argname] = chat
        return (yield from self._serve(chat))

    def pytest_fixture_post_finalizer(self, fixturedef: pytest.FixtureDef[Any]) -> None:
        self._fixture_chats.pop(fixturedef.argname, None)

    def _serve(self, chat: TrialChat, *, fails: bool = True) -> Generator[None, _Result, _Result]:
        """Serve one phase. A failed call fails it, even where the app swallowed the error."""
        __tracebackhide__ = True
        earlier = len(chat.replies)
        try:
            with self._interceptor.serving(chat):
                result = yield
        except (Exception, pytest.skip.Exception):
            if fails:
                _fail_on_a_fault(chat, earlier)
            raise
        if fails:
            _fail_on_a_fault(chat, earlier)
        return result


def _fail_on_a_fault(chat: TrialChat, earlier: int) -> None:
    fault = first_fault(chat.replies[earlier:])
    if fault:
        raise pytest.fail.Exception(fault.message, pytrace=False) from None


def _has_calls_of_its_own(item: pytest.Item) -> bool:
    """Whether its function-scoped fixtures surround its body, so that their calls are the test's."""
    if ASSIGNMENT not in item.stash:
        return True
    plan = item.stash[ASSIGNMENT].suite.plan
    return plan.info.is_marked_test and not plan.suite.concurrent


def _is_a_parameter(item: pytest.Item, fixturedef: pytest.FixtureDef[Any]) -> bool:
    return isinstance(item, pytest.Function) and is_direct_parameter(item, fixturedef.argname)
