"""Where a call comes from: its case, and the project's own functions that made it.

Both are handed on to the tasks, threads and pool workers that a case starts.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, partial
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

Wrap = Callable[[type, str, Callable[[Any], Any]], None]

_STANDARD_LIBRARY = str(Path(threading.__file__).parent)
_OUR_SOURCE = str(Path(__file__).parents[2])
# What called a test or a target is no part of a call's step.
_CALLERS = ("_pytest.", "forge_lcdl.runner.trial")


class Origin(NamedTuple):
    """`claim` is the number of a case, and `step` lists functions as `module:name`, the outermost first."""

    claim: int | None = None
    step: tuple[str, ...] = ()


current_claim: ContextVar[int | None] = ContextVar("lcdl_claim", default=None)
# This holds the origin of what started a task or a thread. That of a subprocess is kept under its main thread.
started_from: WeakKeyDictionary[object, Origin] = WeakKeyDictionary()
# For each claim that has a list here, these are the futures and tasks that its code has started.
work_of: dict[int | None, list[Any]] = {}


def claim_here() -> int | None:
    return current_claim.get() or started_from.get(threading.current_thread(), Origin()).claim


def origin_here() -> Origin:
    claim = claim_here()
    task = _running_task()
    of_task = started_from.get(task) if task else None
    inherited = of_task or started_from.get(threading.current_thread(), Origin())
    names = []
    frame: FrameType | None = sys._getframe()
    while frame:
        module = str(frame.f_globals.get("__name__"))
        # A task's creator stands in for whatever runs the event loop.
        if module.startswith(_CALLERS) or (of_task and module == "asyncio.events"):
            break
        code = frame.f_code
        if code.co_name == _work_for.__name__:  # Beyond this, a forked worker has the frames of whoever forked it.
            break
        if is_projects_own(code.co_filename) and not code.co_name.startswith("<"):
            names.append(f"{module}:{getattr(code, 'co_qualname', code.co_name)}")
        frame = frame.f_back
    # A worker that outlives its case serves others, whose calls its creator had no part in.
    outer = inherited.step if inherited.claim == claim else ()
    return Origin(claim, (*outer, *reversed(names)))


def _running_task() -> object:
    try:
        return sys.modules["asyncio"].current_task()
    except (KeyError, AttributeError, RuntimeError):  # asyncio is not imported, or no loop is running.
        return None


@cache
def is_projects_own(filename: str) -> bool:
    is_installed = "site-packages" in filename or "dist-packages" in filename
    return not is_installed and not filename.startswith(("<", _STANDARD_LIBRARY, _OUR_SOURCE))


def _patch_threads(module: Any, wrap: Wrap) -> None:
    def noting(start: Any) -> Any:
        def wrapper(self: threading.Thread) -> Any:
            started_from[self] = origin_here()
            return start(self)

        return wrapper

    wrap(module.Thread, "start", noting)


def _work_for(origin: tuple[Any, ...], function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """Run a piece of a pool's work, in a thread or another process, as a part of what handed it in."""
    # A process that was spawned has its hooks under a second name.
    for module in filter(None, map(sys.modules.get, (__name__, "forge_lcdl_hooks.origins"))):
        module.started_from[threading.current_thread()] = Origin(*origin)
        module.current_claim.set(origin[0])
    return function(*arguments, **keywords)


def _patch_executor(name: str, module: Any, wrap: Wrap) -> None:
    def noting(submit: Any) -> Any:
        def wrapper(self: Any, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
            future = submit(self, partial(_work_for, tuple(origin_here()), function), *arguments, **keywords)
            work_of.get(claim_here(), []).append(future)
            return future

        return wrapper

    wrap(getattr(module, name), "submit", noting)


def _patch_futures(module: Any, wrap: Wrap) -> None:
    def noting(read: Any) -> Any:
        def wrapper(self: Any, timeout: float | None = None) -> Any:
            self._log_traceback = False  # This is how asyncio notes that a task's exception has been read.
            return read(self, timeout)

        return wrapper

    wrap(module.Future, "result", noting)
    wrap(module.Future, "exception", noting)


def unread_errors(work: list[Any]) -> list[BaseException]:
    """List the exceptions that nothing has read of these futures and tasks. If `_exception` went, we would see none."""
    errors = [getattr(each, "_exception", None) for each in work if getattr(each, "_log_traceback", True)]
    return [error for error in errors if error is not None]


def _patch_multiprocessing(module: Any, wrap: Wrap) -> None:
    def noting(hand_in: Any) -> Any:
        def wrapper(self: Any, func: Any, *arguments: Any, **keywords: Any) -> Any:
            return hand_in(self, partial(_work_for, tuple(origin_here()), func), *arguments, **keywords)

        return wrapper

    for name in ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered"):
        wrap(module.Pool, name, noting)


def _patch_tasks(module: Any, wrap: Wrap) -> None:
    def noting(start: Any) -> Any:
        def wrapper(self: Any, *arguments: Any, **keywords: Any) -> Any:
            task = start(self, *arguments, **keywords)
            if claim_here():
                started_from[task] = origin_here()
                work_of.get(claim_here(), []).append(task)
            return task

        return wrapper

    wrap(module.BaseEventLoop, "create_task", noting)
    wrap(module.BaseEventLoop, "run_in_executor", noting)  # Its future takes over the exception of the pool's.


PATCHERS: dict[str, Callable[[Any, Wrap], None]] = {
    "threading": _patch_threads,
    "concurrent.futures._base": _patch_futures,
    "concurrent.futures.thread": partial(_patch_executor, "ThreadPoolExecutor"),
    "concurrent.futures.process": partial(_patch_executor, "ProcessPoolExecutor"),
    "multiprocessing.pool": _patch_multiprocessing,
    "asyncio.base_events": _patch_tasks,
}
