"""Each model's settings, from the [tool.lcdl] table of pyproject.toml."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from forge_lcdl._util.errors import Mistakes, SetupError
from forge_lcdl._util.files import display_path
from forge_lcdl._util.problems import problems
from forge_lcdl._util.schema import shipped_schema
from forge_lcdl.core.exchange import Scope
from forge_lcdl.env import LlmEnvProfile, variable
from forge_lcdl.types import Usage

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

    def cost(self, usage: Usage | None) -> float | None:
        if not self.price or not usage or usage.prompt_tokens is None or usage.completion_tokens is None:
            return None
        cached = usage.cached_tokens or 0
        cached_price = self.price.get("cached_input", self.price["input"])
        prompt = (usage.prompt_tokens - cached) * self.price["input"] + cached * cached_price
        return (prompt + usage.completion_tokens * self.price["output"]) / 1e6

    def applied_to(self, profile: LlmEnvProfile) -> LlmEnvProfile:
        """The model's own gateway and key, where it has them. With its own gateway it never gets the default key."""
        if self.base_url:
            profile = replace(profile, base_url=self.base_url.strip(), api_key="")
        if self.api_key_env:
            profile = replace(profile, api_key=variable(self.api_key_env))
        return profile


_NO_SETTINGS = ModelSettings()


class SettingsBook:
    """The settings of the working folder's project, under those of each suite's own."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._by_folder: dict[Path | None, dict[str, ModelSettings]] = {}

    def of(self, scope: Scope, model: str) -> ModelSettings:
        """Raises SetupError."""
        return self.models(scope).get(model, _NO_SETTINGS)

    def models(self, scope: Scope) -> Mapping[str, ModelSettings]:
        """Every model that has settings. Raises SetupError."""
        if scope.folder not in self._by_folder:
            models = _read_models(self._home)
            if scope.folder:
                models |= _read_models(scope.folder)
            self._by_folder[scope.folder] = models
        return self._by_folder[scope.folder]


def _read_models(folder: Path) -> dict[str, ModelSettings]:
    """The models of the nearest pyproject.toml that has a [tool.lcdl] table."""
    for parent in (folder, *folder.parents):
        path = parent / "pyproject.toml"
        table = _read_table(path)
        if table is not None:
            _check_table(path, table)
            return {name: ModelSettings(**entry) for name, entry in table.get("models", {}).items()}
    return {}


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
