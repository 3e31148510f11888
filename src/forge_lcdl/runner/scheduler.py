"""Running a suite's trials in order, while live calls for the next ones are already under way."""

import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Generic, TypeVar

from forge_lcdl._util.threads import fulfil, result_of
from forge_lcdl.core.config import BenchmarkRunConfig, usable_jobs
from forge_lcdl.runner.plan import Arm, Trial
from forge_lcdl.runner.stopping import StopRule
from forge_lcdl.runner.trial import Attempt
from forge_lcdl.runner.trial_runner import TrialRunner

# We look this many trials ahead for each job, so that one slow call does not leave the other workers idle.
WINDOW_PER_JOB = 16
# A trial that waits for its turn holds its whole log, so with very many jobs the window grows no further than this.
_WIDEST_WINDOW = 1024


_Value = TypeVar("_Value")
_Work = TypeVar("_Work")


class _Pool(Generic[_Work, _Value]):
    def __init__(self, size: int) -> None:
        self._size = size
        self._workers = 0
        self._queue: deque[tuple[Future[_Value], _Work]] = deque()
        self._lock = threading.Lock()

    def submit(self, work: _Work, *, first: bool = False) -> Future[_Value]:
        future: Future[_Value] = Future()
        with self._lock:
            if first:
                self._queue.appendleft((future, work))
            else:
                self._queue.append((future, work))
            needs_worker = self._workers < self._size
            if needs_worker:
                self._workers += 1
        if needs_worker:
            self._start_worker()
        return future

    def _start_worker(self) -> None:
        raise NotImplementedError

    def _one_workers_share(self) -> Iterator[tuple[Future[_Value], _Work]]:
        while True:
            with self._lock:
                if not self._queue:
                    self._workers -= 1
                    return
                queued = self._queue.popleft()
            yield queued


class ThreadPool(_Pool[Callable[[], _Value], _Value]):
    """Runs users' code, which may block. `ThreadPoolExecutor` would hold up Ctrl-C for its slowest call."""

    def _start_worker(self) -> None:
        threading.Thread(target=self._work, name="lcdl-lookahead", daemon=True).start()

    def _work(self) -> None:
        for future, work in self._one_workers_share():
            fulfil(future, work)


class LoopPool(_Pool[Callable[[], Awaitable[_Value]], _Value]):
    """Runs our own coroutines. A worker goes from one reply to the next request without waiting for a thread."""

    def _start_worker(self) -> None:
        from forge_lcdl._util.loop import background_loop  # asyncio is slow to import, and most runs are offline.

        background_loop().submit(self._work())

    async def _work(self) -> None:
        for future, work in self._one_workers_share():
            if not future.set_running_or_notify_cancel():
                continue
            try:
                future.set_result(await work())
            except Exception as error:  # It is raised again where the result is read.
                future.set_exception(error)


class Host:
    """The program that asks for the trials in turn. pytest has more to say about them than this default does."""

    may_end_at_any_trial = False

    def may_start_early(self, trial: Trial) -> bool:
        return True

    def timeout_of(self, trial: Trial) -> float | None:
        """Give the host's own time limit, which it cannot enforce on a trial that runs ahead."""
        return None


class Scheduler:
    """Schedules one suite's trials in one process. `order` lists those that will be run, in that order."""

    def __init__(
        self,
        runner: TrialRunner,
        order: Sequence[Trial],
        config: BenchmarkRunConfig,
        stop_rule: StopRule,
        host: Host,
    ) -> None:
        self.order = list(order)
        self.stop_reasons: dict[Arm, str] = {}
        self._runner = runner
        self._config = config
        self._stop_rule = stop_rule
        self._follows_ranking = False
        self._host = host
        self._is_live = runner.plan.info.scope.mode == "live"
        self._places = {trial.number: place for place, trial in enumerate(order)} if self._is_live else {}
        self._jobs = usable_jobs(config)
        self._reach = min(self._jobs * WINDOW_PER_JOB, max(_WIDEST_WINDOW, 2 * self._jobs))
        self._threads = ThreadPool[Attempt](self._jobs)
        self._coroutines = LoopPool[Attempt](self._jobs)
        self._started: dict[Trial, Future[Attempt]] = {}
        # This is the place of the first trial that has not been considered for an early start.
        self._frontier = 0
        self._taken = 0
        self._last_arm: Arm | None = None

    def is_dropped(self, trial: Trial) -> bool:
        """Tell whether this trial's arm has been stopped, so that the trial will get no row."""
        if self._stop_rule.is_decided(trial.arm):
            for later in list(self._started):
                if later.arm == trial.arm:
                    self.forget(later)
            return True
        if trial.arm not in self.stop_reasons or self._was_paid_for(trial):
            return False
        self.forget(trial)
        return True

    def runs_ahead(self, trial: Trial) -> bool:
        return self._is_live and trial.arm.asks_a_model

    def run(self, trial: Trial, *, alone: bool = False) -> Attempt:
        """Get a trial's output in its turn. With `alone` it runs on this thread, and nothing else is started."""
        if self._follows_ranking and trial.arm != self._last_arm:
            self._taken = 0  # Each arm may be decided soon, so each starts with few calls.
            self.look_again()
        self._last_arm = trial.arm
        self._taken += 1
        if alone or not self.runs_ahead(trial):
            attempt = self._runner.run_in_turn(trial)
        else:
            future = self._started.pop(trial, None) or self._start(trial, first=True)
            self._look_ahead(self._places[trial.number])
            attempt = result_of(future)
        if attempt.stop_reason:
            self.stop_reasons[trial.arm] = attempt.stop_reason
        elif self._may_escape_budget() and any(reply.ok and reply.source is None for reply in attempt.replies):
            self.stop_reasons[trial.arm] = "a conftest's own lcdl_chat cannot be held to a limit on calls or cost"
        return attempt

    def follow_ranking(self, after: Trial) -> bool:
        """Put the later trials in the stop rule's order of arms, once it has one. Return True if that was now."""
        if self._follows_ranking or self._stop_rule.ranking is None:
            return False
        self._follows_ranking = True
        self._last_arm = None
        rank = {arm: place for place, arm in enumerate(self._stop_rule.ranking)}
        start = self.order.index(after) + 1
        self.order[start:] = sorted(self.order[start:], key=lambda trial: rank.get(trial.arm, -1))
        self._places = {trial.number: place for place, trial in enumerate(self.order)}
        return True

    def look_again(self) -> None:
        """Consider every waiting trial again, because the host may now let more of them start early."""
        self._frontier = 0

    def forget(self, trial: Trial) -> None:
        started = self._started.pop(trial, None)
        if started:
            started.cancel()

    def close(self) -> None:
        for trial in list(self._started):
            self.forget(trial)

    def _was_paid_for(self, trial: Trial) -> bool:
        """Wait for a trial that ran ahead, and tell whether it got its replies before its arm was stopped."""
        started = self._started.get(trial)
        if started is None or started.cancel():
            return False
        return not result_of(started).stop_reason

    def _may_escape_budget(self) -> bool:
        has_budget = self._config.max_calls or self._config.max_cost
        return self._is_live and bool(has_budget) and self._runner.overrides.chat is not None

    def _start(self, trial: Trial, *, first: bool = False) -> Future[Attempt]:
        limits = [self._runner.plan.case(trial).timeout, self._host.timeout_of(trial)]
        timeout = min(filter(None, limits), default=None)
        if self._runner.needs_a_thread(trial):
            work = partial(self._runner.run_ahead, trial, timeout, alone=self._jobs == 1)
            return self._threads.submit(work, first=first)
        return self._coroutines.submit(partial(self._runner.run_on_loop, trial, timeout), first=first)

    def _look_ahead(self, place: int) -> None:
        end = min(len(self.order), place + self._reach)
        most_ahead = self._window() - 1  # The trial whose turn it is counts too.
        self._frontier = max(self._frontier, place + 1)
        while self._frontier < end and len(self._started) < most_ahead:
            trial = self.order[self._frontier]
            self._frontier += 1
            if trial not in self._started and self._is_wanted(trial):
                self._started[trial] = self._start(trial)

    def _window(self) -> int:
        """Say how many trials may be under way. A run that may end soon starts with few, as each is paid for."""
        if self._host.may_end_at_any_trial or self._config.may_stop_early or self._may_escape_budget():
            return min(self._jobs, 2 + self._taken // 2)
        return self._reach

    def _is_wanted(self, trial: Trial) -> bool:
        if trial.arm in self.stop_reasons or self._stop_rule.is_decided(trial.arm):
            return False
        return self.runs_ahead(trial) and self._stop_rule.is_sure_to_need(trial) and self._host.may_start_early(trial)
