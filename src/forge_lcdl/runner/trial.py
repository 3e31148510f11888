"""Running one trial's code, whether that is a task, a target or a marked test.

This is the first half of a trial, and it may run ahead of the trial's turn on any thread. `scoring.py` is the second.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from forge_lcdl._util.text import quote
from forge_lcdl.core.exchange import CUT_OFF, Exchange, Response
from forge_lcdl.core.failures import failure_of, outcome_of
from forge_lcdl.intercept.hooks.origins import current_claim
from forge_lcdl.result import Err, Failure, Ok
from forge_lcdl.runner.context import CaseContext, Expectations, Judgement, responses_in
from forge_lcdl.runner.user_code import failure_from, is_skip, is_xfail, thread_errors, unread_asserts, within_time
from forge_lcdl.tasks.run import chat_failure
from forge_lcdl.verdicts.results import FAULTS

if TYPE_CHECKING:
    from forge_lcdl.intercept.interceptor import Interceptor


class Body(NamedTuple):
    """The code that gives a trial its output.

    Attributes:
        is_users: Whether it is a target or a marked test, which may call an SDK and swallow its errors.
        may_hang: Whether it needs a thread to be held to a timeout. Our own clients keep to a deadline by themselves.
        explain: Says what an exception from it means.
    """

    run: Callable[[], Ok[Any] | Err]
    is_users: bool = False
    may_hang: bool = False
    explain: Callable[[BaseException], Failure] = failure_from


class Attempt(NamedTuple):
    """A trial whose code has ended, but which is not yet scored.

    It holds a copy of the context's log, because code that timed out may go on making calls. `fixtures` has the
    contexts of the fixtures that it uses, where they have their own.
    """

    result: Ok[Any] | Err
    exchanges: Sequence[Exchange] = ()
    seconds: float = 0.0
    raised: BaseException | None = None
    expectations: Expectations | None = None
    judgement: Judgement | None = None
    fixtures: Mapping[str, CaseContext] = {}

    @property
    def has_fixture_reply(self) -> bool:
        return any(each.has_reply for each in self.fixtures.values())

    @property
    def replies(self) -> list[Response]:
        """List the responses that the case's code got."""
        return responses_in(self.exchanges)

    @property
    def calls(self) -> list[Exchange]:
        """List the calls that its row shows, which are the case's own and its helpers'."""
        return [each for each in self.exchanges if each.response and each.request.role not in ("judge", "side")]

    @property
    def judge_replies(self) -> list[Response]:
        return [each.response for each in self.exchanges if each.response and each.request.role == "judge"]

    @property
    def tested(self) -> list[Exchange]:
        """List the calls that went to the model under test."""
        return [each for each in self.exchanges if each.request.role == "test" and not each.is_moot]

    @property
    def last_messages(self) -> Any:
        """Give the messages of the last request to the model under test, as the case's code gave them."""
        return next((each.request.messages for each in reversed(self.tested) if each.request.messages), None)

    @property
    def stop_reason(self) -> str | None:
        """Say why the run would not send one of its requests, such as a spent budget. Such a trial gets no row."""
        for exchange in self.exchanges:
            if exchange.response and exchange.response.failure_kind == "stopped":
                return exchange.response.body
        return None

    @property
    def is_skipped(self) -> bool:
        """Tell whether the code skipped its case before asking a model. A later skip could hide a wrong answer."""
        return (is_skip(self.raised) or is_xfail(self.raised)) and not self.replies and not self.judgement


def run_trial(body: Body, context: CaseContext, interceptor: "Interceptor | None") -> Attempt:
    """Run the body within its timeout, and with its app's requests sent through its context."""
    context.runs_users_code = body.is_users
    calls_of_fixtures = len(context.exchanges)
    attempt = _run_once(body, context, interceptor if body.is_users else None)
    # A live run meets a miss only when it resumes, and finds that the case's recorded replies cannot be built on.
    if context.caller.scope.mode == "live" and any(reply.failure_kind == "replay_miss" for reply in attempt.replies):
        context.start_afresh(calls_of_fixtures)
        attempt = _run_once(body, context, interceptor if body.is_users else None)
    return _unless_it_stopped_asking(attempt, context) if body.is_users else attempt


def _unless_it_stopped_asking(attempt: Attempt, context: CaseContext) -> Attempt:
    """Make it a replay miss if the case no longer asks the model that it was recorded with, as under a mock."""
    scope = context.caller.scope
    asked = [each.request for each in attempt.exchanges if each.request.role in ("test", "auxiliary")]
    if scope.mode != "replay" or not scope.asks_a_model or not all(request.is_embedding for request in asked):
        return attempt
    has_own_fault = isinstance(attempt.result, Err) and outcome_of(attempt.result.error) in FAULTS
    miss = None if has_own_fault else context.client.unasked_replies(context.caller, bool(asked))
    return attempt._replace(result=Err(failure_of("replay_miss", miss))) if miss else attempt


def _run_once(body: Body, context: CaseContext, interceptor: "Interceptor | None") -> Attempt:
    in_threads: list[BaseException] = []

    def run() -> Ok[Any] | Err:
        if not interceptor:
            return body.run()
        with (
            interceptor.serving(context),
            thread_errors(current_claim.get(), in_threads),
            unread_asserts(current_claim.get(), context.test_name, in_threads),
        ):
            return body.run()

    raised = None
    try:
        result = within_time(run, context.clock) if context.clock.limit and body.may_hang else run()
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # This also catches sys.exit() and pytest.fail().
        raised = error
        result = Err(body.explain(error))

    if in_threads and not has_timed_out(result):
        raised, result = None, Err(failure_from(in_threads[0], doer="a thread or task of the case's"))
    is_left_behind = has_timed_out(result) and bool(context.clock.limit) and not raised
    if interceptor:
        interceptor.settle(context, for_good=is_left_behind)
    if body.is_users or raised:
        result = blame(result, context.responses)
    if has_timed_out(result) and context.clock.limit and not raised:
        result = Err(failure_of("timeout", f"the case did not finish within its timeout of {context.clock.limit:g} s"))
    return attempt_of(context, result, raised)


async def awaited(output: Awaitable[Ok[Any] | Err]) -> Body:
    """Await a task's conversation, and return a body that ends as it did.

    A live run holds built-in tasks' conversations on the calls' own event loop, which saves a thread for each.
    """
    try:
        result = await output
    except Exception as error:
        failure = error

        def raise_again() -> Err:
            raise failure

        return Body(raise_again)
    return Body(lambda: result)


def attempt_of(context: CaseContext, result: Ok[Any] | Err, raised: BaseException | None = None) -> Attempt:
    judgement = context.judgement
    if judgement and not judgement.rulings and not judgement.failure:
        judgement = None
    return Attempt(result, list(context.exchanges), context.clock.seconds(), raised, context.expectations, judgement)


def has_timed_out(result: Ok[Any] | Err) -> bool:
    return isinstance(result, Err) and result.error.kind == "timeout"


def blame(result: Ok[Any] | Err, replies: Sequence[Response]) -> Ok[Any] | Err:
    """Lay a failed call at the door of the gateway or the model, whatever the user's code made of it."""
    fault = first_fault(replies)
    if fault:
        return Err(fault)
    if isinstance(result, Ok) or result.error.kind not in ("exception", "unusable") or not replies:
        return result
    last = replies[-1]
    if not last.ok:
        return Err(chat_failure(last))
    if last.finish_reason in CUT_OFF:
        return Err(failure_of("cut_off", f"the reply was cut off at the token cap, then {result.error.message}"))
    return Err(bad_arguments([last]) or result.error)


def first_fault(replies: Sequence[Response]) -> Failure | None:
    """Find the first thing that went wrong in these calls and was not the model's doing."""
    for reply in replies:
        if not reply.ok and outcome_of(chat_failure(reply)) in FAULTS:
            return chat_failure(reply)
    return None


def bad_arguments(replies: Sequence[Response]) -> Failure | None:
    for reply in replies:
        for call in reply.tool_calls:
            if not isinstance(call.arguments, dict):
                cause = f"the arguments of {quote(call.name)} are not a JSON object: {quote(call.arguments)}"
                return failure_of("bad_arguments", cause)
    return None
