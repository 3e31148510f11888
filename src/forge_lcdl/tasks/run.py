"""Running a task: check the payload, build the messages, call chat, read and validate the reply."""

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.secrets import Redactor
from forge_lcdl.client.endpoint import protect_profile
from forge_lcdl.core.exchange import CUT_OFF, TOKEN_CAPS, Response, merge_options
from forge_lcdl.core.failures import failure_of, reduce_failure_to_repair
from forge_lcdl.env import LlmEnvProfile
from forge_lcdl.result import ConfigFailure, Err, Failure, Ok, TransportFailure
from forge_lcdl.tasks.answers import read_reply, read_text_reply, without_reasoning
from forge_lcdl.tasks.catalog import find_task
from forge_lcdl.tasks.spec import Payload, Task, as_schema, is_model
from forge_lcdl.types import Chat, ChatResult

# These are part of recorded requests, so changing them would make users' recordings miss.
DEFAULT_PARAMS = {"temperature": 0, "max_tokens": 1024}
_ONLY_AN_OBJECT = re.compile(r"(```\w*\s*)?\{.*\}(\s*```)?", re.DOTALL)
_TEXT_REASKS = {
    "empty": "Your reply was empty. Reply again with your answer.",
    "cut_off": "Your reply was cut off. Reply again, and keep it short.",
    "broken_rule": "Your reply broke a rule: {problem}. Reply again with only the corrected answer.",
}


@dataclass(frozen=True)
class TaskRunner:
    """`run_task` with its chat and profile bound, for code that runs many tasks."""

    chat: Chat | None = None
    profile: LlmEnvProfile | None = None

    def run(
        self,
        task_id: str,
        version: str,
        payload: Payload,
        *,
        profile: LlmEnvProfile | None = None,
        params: Mapping[str, Any] | None = None,
        max_attempts: int = 1,
    ) -> Ok[Any] | Err:
        """Run one task, as `run_task` does."""
        profile = profile or self.profile
        try:
            task = find_task(task_id, version)
            if isinstance(payload, dict) and is_model(payload.get("schema")):
                payload = {**payload, "schema": as_schema(payload["schema"])}
            found = task.input_problems(payload)
            if found:
                return Err(ConfigFailure(f"bad input for {task_id}: {'; '.join(map(str, found))}", "bad_input"))
            chat = _gateway_chat(profile) if self.chat is None else self.chat
        except SetupError as error:
            return Err(ConfigFailure(str(error)))
        options = dict(params or {})
        if profile and profile.model:
            options = {"model": profile.model, **options}
        result = Conversation(task, payload, options, max_attempts).run(chat)
        if profile and isinstance(result, Err) and isinstance(result.error, TransportFailure):
            return Err(_without_secrets(result.error, profile))
        return result


def run_task(
    task_id: str,
    version: str,
    payload: Payload,
    *,
    profile: LlmEnvProfile | None = None,
    chat: Chat | None = None,
    params: Mapping[str, Any] | None = None,
    max_attempts: int = 1,
) -> Ok[Any] | Err:
    """Ask a model to do one task, and return `Ok(output)` or `Err(failure)`.

    `payload` is the task's input. The model is reached through `chat`, or else at the gateway that `profile` names.
    `params` are further fields of the request. Above 1, `max_attempts` asks again after an invalid reply.
    """
    return TaskRunner(chat, profile).run(task_id, version, payload, params=params, max_attempts=max_attempts)


def _without_secrets(failure: Failure, profile: LlmEnvProfile) -> Failure:
    """Mask the profile's URL and key, which an error from a user's own chat may quote."""
    redactor = Redactor()
    protect_profile(profile, redactor)
    return replace(failure, message=redactor.message(failure.message))


def _gateway_chat(profile: LlmEnvProfile | None) -> Chat:
    if profile is None:
        raise SetupError("there is nothing to ask: pass chat=, or profile= to call a gateway")
    from forge_lcdl.client.connections import chat_for_profile

    return chat_for_profile(profile)


class Conversation:
    """The conversation about one payload, which has been checked. It says what to ask, and reads the replies.

    A reply of tool calls alone gives `Ok("")` for a text task. For any other it is a failure, unless
    `calls_suffice`, which makes it `Ok(None)`.
    """

    def __init__(
        self, task: Task, payload: Payload, params: Mapping[str, Any], max_attempts: int, *, calls_suffice: bool = False
    ) -> None:
        self._task = task
        self._payload = payload
        self._attempts_left = max_attempts
        self._calls_suffice = calls_suffice
        self._messages = task.messages(payload)
        defaults: dict[str, Any] = dict(DEFAULT_PARAMS)
        if not task.is_text:
            defaults["response_format"] = task.response_format(payload)
        self._options = merge_options(defaults, params)
        self._has_our_cap = not any(name in params for name in TOKEN_CAPS)

    def run(self, chat: Chat) -> Ok[Any] | Err:
        """Ask until there is a result."""
        while True:
            try:
                reply = chat(self._messages, **self._options)
            except (ConnectionError, TimeoutError) as error:
                return Err(TransportFailure(f"{type(error).__name__}: {error}"))
            result = self._take(reply)
            if result is not None:
                return result

    async def run_async(self, chat: Callable[..., Awaitable[ChatResult]]) -> Ok[Any] | Err:
        while True:
            result = self._take(await chat(self._messages, **self._options))
            if result is not None:
                return result

    def _take(self, reply: object) -> Ok[Any] | Err | None:
        """Read a reply. If the model is to be asked again, add the re-ask to the messages and return None."""
        result = _read(self._task, self._payload, reply, self._calls_suffice)
        if isinstance(result, Err) and result.error.kind == "cut_off" and self._has_our_cap and _only_reasoned(reply):
            cause = f"the model's reasoning used up the default max_tokens of {DEFAULT_PARAMS['max_tokens']}"
            return Err(failure_of("cap_used_up", f"{cause}: raise it in the model's or the suite's `params`"))
        self._attempts_left -= 1
        if isinstance(result, Ok) or self._attempts_left < 1 or result.error.raw is None:
            return result
        reask = _reask(self._task, result.error)
        if not reask:
            return result
        # Some gateways refuse a turn with no text.
        said = result.error.raw if result.error.raw.strip() else "(nothing)"
        self._messages = [*self._messages, {"role": "assistant", "content": said}, {"role": "user", "content": reask}]
        return None


def _only_reasoned(reply: object) -> bool:
    """Tell whether a reply that was cut off had spent most of its tokens on reasoning, hidden or not."""
    if not isinstance(reply, Response) or reply.has_models_cap or not reply.usage or not reply.usage.completion_tokens:
        return False
    has_no_answer = not without_reasoning(reply.body).strip() and not reply.tool_calls
    return has_no_answer or 2 * (reply.usage.reasoning_tokens or 0) > reply.usage.completion_tokens


def _reask(task: Task, failure: Failure) -> str | None:
    """Word what to tell the model, or return None where asking again would not help."""
    if not task.is_text:
        return reduce_failure_to_repair(failure).reask
    if failure.kind not in _TEXT_REASKS:
        return None
    return _TEXT_REASKS[failure.kind].format(problem=failure.message[:400])


def _read(task: Task, payload: Payload, reply: object, calls_suffice: bool) -> Ok[Any] | Err:
    if not isinstance(reply, ChatResult) or not isinstance(reply.body, str):
        return Err(ConfigFailure(f"a chat must return forge_lcdl.types.ChatResult(ok, text), not {reply!r:.80}"))
    if not reply.ok:
        return Err(chat_failure(reply))
    cut_off = reply.finish_reason in CUT_OFF
    result: Ok[Any] | Err
    if task.is_text:
        result = read_text_reply(reply.body, cut_off=cut_off)
    else:
        result = read_reply(reply.body, task.output_schema(payload), cut_off=cut_off)
    if isinstance(result, Err):
        # The token cap may have cut the calls short too.
        if cut_off or not reply.tool_calls or without_reasoning(reply.body):
            return result
        if task.is_text or calls_suffice:
            return Ok("" if task.is_text else None)
        # With no raw reply it is not asked again, as the model is waiting for the tool's result.
        return Err(failure_of("not_json", "the model called a tool instead of answering"))
    if not task.allows_prose and not _ONLY_AN_OBJECT.fullmatch(without_reasoning(reply.body).strip()):
        return Err(failure_of("not_json", "the reply has other words around its JSON", reply.body))
    problem = task.verify(result.value, payload)
    if problem:
        return Err(failure_of("broken_rule", problem, reply.body))
    return result


def chat_failure(reply: ChatResult) -> Failure:
    return failure_of(reply.failure_kind, str(reply.body) or "the chat failed", getattr(reply, "generated", None))
