"""Which models a suite runs on, and what a report calls them. This file alone decides."""

from collections.abc import Sequence

from forge_lcdl.chat.call import APP_MODEL, Caller, Scope, Source
from forge_lcdl.engine.trial import Arm, Unnamed
from forge_lcdl.env import variable
from forge_lcdl.verdicts.results import FAKE_MODEL


def models_to_run(
    scope: Scope, named: Sequence[str], run_source: Source, *, has_own_chat: bool = False, has_app: bool = False
) -> Sequence[str | Unnamed]:
    """`named` are those of the flags, or else of the suite.

    A user's own chat may ask them even offline. `has_app` says that intercepted requests will name their own model.
    """
    if scope.mode == "fake" and not (named and has_own_chat):
        return [Unnamed.FAKE]
    if named:
        return named
    if variable("LLM_MODEL"):
        return [variable("LLM_MODEL") if scope.mode == "replay" else Unnamed.DEFAULT]
    if scope.mode == "replay":
        recorded = run_source.recorded_models(scope)
        if recorded:
            return [Unnamed.APP if has_app and name == APP_MODEL else name for name in recorded]
    return [Unnamed.APP if has_app else Unnamed.DEFAULT]


def known_model_id(arm: Arm) -> str | None:
    """The arm's `model_id`, as far as it is known without asking a source."""
    if arm.model is Unnamed.FAKE:
        return FAKE_MODEL
    if arm.model is Unnamed.APP:
        return APP_MODEL
    return arm.name


def model_id(arm: Arm, source: Source, caller: Caller) -> str | None:
    """The arm's `model_id`. For the default model it may take a look at the gateway, and raise SetupError."""
    if arm.model is Unnamed.DEFAULT:
        return source.prepare(caller)
    return known_model_id(arm)


def row_model_id(arm_id: str | None, reply_sources: set[str | None]) -> str | None:
    """Fake replies never go under a real model's name, even where a user's own chat gave them."""
    if reply_sources == {"fake"}:
        return FAKE_MODEL
    return arm_id
