"""Build the command that runs one row's case again, from the folder where the run was started."""

import re
import shlex

from forge_lcdl.core.exchange import APP_MODEL
from forge_lcdl.verdicts.results import FAKE_MODEL, FAULTS, CaseResult, SuiteResult


class Rerun:
    """Builds a command from a `target` and its `flags`. The command reuses a recorded reply where there is one."""

    def __init__(self, result: SuiteResult) -> None:
        self._suite_id = result.suite_id
        self._settings = result.config_snapshot

    def target(self, row: CaseResult) -> str:
        """Name the case to pytest. Returns "" for a suite that was made in Python, and that pytest does not know."""
        suite_file = self._settings.get("suite_file")
        if row.node_id:
            words = [row.node_id]
        elif suite_file:
            words = [f"{suite_file}::{node_name(row.case_id)}"]
            if not re.search(r"\.lcdl\.\w+$", suite_file):
                words += ["--lcdl-suite", suite_file]
        elif self._settings.get("is_known_to_pytest", True):
            words = [f"lcdl::{node_name(self._suite_id)}::{node_name(row.case_id)}"]
        else:
            return ""
        return shlex.join(["pytest", *words])

    def flags(self, row: CaseResult) -> str:
        """Give the flags that ask the case as the run did."""
        settings = self._settings
        words = ["--runxfail"]
        # A marked test's id ends in its model only where there are several, so it needs them all.
        models = settings.get("models", ()) if row.node_id else [row.model_id]
        words += [f"--lcdl-model={model}" for model in models if model not in (None, FAKE_MODEL, APP_MODEL)]
        if row.variant:
            words.append(f"--lcdl-variant={row.variant}")
        if settings.get("repeat", 1) > 1:
            words.append(f"--lcdl-repeat={settings['repeat']}")
        if settings.get("intercept"):
            words.append("--lcdl-intercept")
        if settings.get("recording"):
            words.append(f"--lcdl-recording={settings['recording']}")
        if self._is_live(row):
            words += ["--live", "--lcdl-resume"]
        return shlex.join(words)

    def cost(self, row: CaseResult) -> str:
        """Say whether the command makes calls that are paid for."""
        if self._is_live(row) and self._settings.get("recording"):
            return "It makes a paid call for each reply that the recording lacks."
        if self._is_live(row):
            return "It makes paid calls, because this run kept no recording."
        if row.source is None and row.raw_output is not None:
            return "It asks your own chat again, which may make paid calls."
        return "It is free: without --live, it uses only recorded or fake replies."

    def _is_live(self, row: CaseResult) -> bool:
        return bool(self._settings.get("live")) and (row.outcome in FAULTS or not self._settings.get("recording"))


VERDICT = "verdict"
# pytest or a shell would misread these characters: [ and :: are parts of node ids, and @ starts our suffixes.
# A case that is called "verdict" must not be taken for the suite's own entry.
_SPECIAL = re.compile(rf"[^\w.,:=+/-]|^:|:(?=:|$)|^v(?={VERDICT[1:]}$)")


def node_name(text: str) -> str:
    """Percent-encode an id so that it can be pasted into a shell as part of a pytest node id."""
    return _SPECIAL.sub(_percent_encode, text)


def _percent_encode(found: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in found[0].encode(errors="replace"))
