"""A live chat for code that runs a task outside any suite. It has no budget, and records nothing."""

import asyncio
from functools import lru_cache
from typing import Any

from forge_lcdl._util.loop import background_loop
from forge_lcdl._util.secrets import Redactor
from forge_lcdl.client.endpoint import endpoint_for
from forge_lcdl.client.gateway import Gateway, only_model
from forge_lcdl.client.limits import Retrying
from forge_lcdl.core.exchange import Caller, Client, Request, Response
from forge_lcdl.core.settings import ModelSettings
from forge_lcdl.env import LlmEnvProfile
from forge_lcdl.types import Chat, Message


class _ProfileChat(Client):
    def __init__(self, profile: LlmEnvProfile) -> None:
        settings = ModelSettings()
        redactor = Redactor()
        endpoint = endpoint_for(settings, profile, redactor, needs_key=False)
        model = profile.model or background_loop().run(only_model(endpoint, redactor))
        self._retrying = Retrying(Gateway(endpoint, settings, model, redactor).send)

    def __call__(self, messages: list[Message], *, timeout: float | None = None, **options: Any) -> Response:
        return self.send(Request(Caller(), messages, options, timeout=timeout))

    async def acall(self, messages: list[Message], *, timeout: float | None = None, **options: Any) -> Response:
        """The same call, for async code."""
        return await self.send_async(Request(Caller(), messages, options, timeout=timeout))

    async def send_async(self, call: Request) -> Response:
        return await asyncio.wrap_future(background_loop().submit(self._retrying.send(call)))

    def send(self, call: Request) -> Response:
        return background_loop().run(self._retrying.send(call))


@lru_cache(maxsize=32)  # so that what the gateway refused, and any pause that it asked for, is remembered
def chat_for_profile(profile: LlmEnvProfile) -> Chat:
    return _ProfileChat(profile)
