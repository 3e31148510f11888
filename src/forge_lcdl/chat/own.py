"""A user's own chat, such as a conftest's `lcdl_chat`, as a source of replies."""

from dataclasses import fields, replace

from forge_lcdl.chat.call import Call, Caller, Source
from forge_lcdl.chat.reply import Reply
from forge_lcdl.env import variable
from forge_lcdl.types import Chat, ChatResult


class OwnChat(Source):
    def __init__(self, chat: Chat) -> None:
        self._chat = chat

    def send(self, call: Call) -> Reply:
        options = dict(call.options)
        if call.caller.model:
            options.setdefault("model", call.caller.model)
        given: object = self._chat(call.messages, **options)
        if isinstance(given, Reply):  # the chat wraps ours
            return replace(given, given=given)
        if isinstance(given, ChatResult):
            known = {field.name: getattr(given, field.name) for field in fields(ChatResult)}
            return Reply(**known, given=given)
        message = f"a chat must return ChatResult(ok, text), not {given!r:.80}"
        return Reply(False, message, failure_kind="bad_config")

    def prepare(self, caller: Caller) -> str:
        return caller.model or variable("LLM_MODEL") or "custom"
