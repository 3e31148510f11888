"""A live chat for code that runs a task outside any suite."""

from functools import lru_cache

from forge_lcdl.chat.retry import Retrying
from forge_lcdl.chat.settings import ModelSettings, endpoint_for
from forge_lcdl.chat.upstream import GatewayChat
from forge_lcdl.env import LlmEnvProfile
from forge_lcdl.types import Chat


@lru_cache(maxsize=32)  # so that what the gateway refused, and any pause that it asked for, is remembered
def chat_for_profile(profile: LlmEnvProfile) -> Chat:
    settings = ModelSettings()
    return Retrying(GatewayChat(endpoint_for(settings, profile, needs_key=False), settings, profile.model))
