"""A project's settings, from the [tool.lcdl] table of pyproject.toml."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from forge_lcdl._util.errors import Mistakes, SetupError
from forge_lcdl._util.files import display_path
from forge_lcdl._util.problems import problems, regex_problems
from forge_lcdl._util.schema import shipped_schema
from forge_lcdl.core.exchange import Response, Scope
from forge_lcdl.env import LlmEnvProfile, variable

_MAY_HOLD_A_SECRET = {"headers", "base_url", "api_key_env"}


@dataclass(frozen=True)
class ModelSettings:
    model: str | None = None
    base_url: str | None = field(default=None, repr=False)
    api_key_env: str | None = None
    api_key_header: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    json_mode: str = "json_schema"
    params: Mapping[str, Any] = field(default_factory=dict)
    price: Mapping[str, float] | None = None

    def cost(self, reply: Response) -> float | None:
        """Price a reply. What `price` leaves out costs its list price, and without one the whole is unknown."""
        price, usage, extras = self.price, reply.usage, reply.extras or {}
        if not price or not usage or usage.prompt_tokens is None or usage.completion_tokens is None:
            return None
        cached = usage.cached_tokens or 0
        written = extras.get("cache_write_tokens") or 0
        writes = written * price["cache_write"] / 1e6 if "cache_write" in price else extras.get("cache_write_usd", 0)
        tools = extras.get("tools_usd", 0)
        if writes is None or tools is None:
            return None
        fresh = max(usage.prompt_tokens - cached - written, 0)
        prompt = fresh * price["input"] + cached * price.get("cached_input", price["input"])
        return (prompt + usage.completion_tokens * price["output"]) / 1e6 + writes + tools

    def applied_to(self, profile: LlmEnvProfile) -> LlmEnvProfile:
        """The model's own gateway and key, where it has them. With its own gateway it never gets the default key."""
        if self.base_url:
            profile = replace(profile, base_url=self.base_url.strip(), api_key="")
        if self.api_key_env:
            profile = replace(profile, api_key=variable(self.api_key_env))
        return profile


_NO_SETTINGS = ModelSettings()


class ProjectSettings(NamedTuple):
    """One `[tool.lcdl]` table. `schemas/settings.schema.json` describes its keys."""

    models: Mapping[str, ModelSettings] = {}
    ignore_urls: Sequence[str] = ()
    stand_ins: Sequence[str] = ()
    volatile: Sequence[str] = ()


class SettingsBook:
    """The models' settings of the working folder's project, under those of each suite's own."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._by_folder: dict[Path | None, Mapping[str, ModelSettings]] = {}

    def of(self, scope: Scope, model: str) -> ModelSettings:
        """Raises SetupError."""
        if scope.folder not in self._by_folder:
            of_suite = read_settings(scope.folder).models if scope.folder else {}
            self._by_folder[scope.folder] = {**read_settings(self._home).models, **of_suite}
        return self._by_folder[scope.folder].get(model, _NO_SETTINGS)


def read_settings(folder: Path) -> ProjectSettings:
    """Read the nearest pyproject.toml that has a [tool.lcdl] table. Raises SetupError."""
    for parent in (folder, *folder.parents):
        path = parent / "pyproject.toml"
        table = _read_table(path)
        if table is not None:
            _check_table(path, table)
            models = {name: ModelSettings(**entry) for name, entry in table.get("models", {}).items()}
            return ProjectSettings(**{**table, "models": models})
    return ProjectSettings()


def _read_table(path: Path) -> Any:
    try:
        if not path.is_file() or b"lcdl" not in path.read_bytes():
            return None
        import tomllib

        return tomllib.loads(path.read_text("utf-8-sig")).get("tool", {}).get("lcdl")
    except (OSError, ValueError) as error:
        raise SetupError(f"{display_path(path)}: {error}") from None


def _check_table(path: Path, table: Any) -> None:
    mistakes = Mistakes()
    for problem in problems(shipped_schema("settings"), table):
        if problem.rule and _MAY_HOLD_A_SECRET.intersection(problem.path[2:]):
            problem = problem._replace(cause=problem.rule)
        mistakes.add(display_path(path), f"tool.lcdl.{problem}")
    mistakes.raise_if_any()
    for key in ("ignore_urls", "volatile"):
        for problem in regex_problems(key, table.get(key, ())):
            mistakes.add(display_path(path), f"tool.lcdl.{problem}")
    mistakes.raise_if_any()
