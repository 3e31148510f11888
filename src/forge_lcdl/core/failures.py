"""From a failure to its kind, and from its kind to what to try next.

The same table words the hint under a failed case, and the message that re-asks a model.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

from forge_lcdl.result import ConfigFailure, Err, Failure, GatewayFailure, ParseFailure, SchemaFailure, TransportFailure


@dataclass(frozen=True)
class RepairInstruction:
    """What to try after a failure. Get one from `reduce_failure_to_repair`."""

    kind: str
    """The failure's kind, as `classify_failure` gives it."""
    hint: str
    """What a person should try."""
    reask: str | None
    """What to tell the model, or None where asking again would not help."""


class _Kind(NamedTuple):
    failure: type[Failure]
    outcome: str
    hint: str
    reask: str | None = None


def _invalid(hint: str, reask: str | None = None, failure: type[Failure] = ParseFailure) -> _Kind:
    return _Kind(failure, "invalid_output", hint, reask)


def _gateway(hint: str, failure: type[Failure] = GatewayFailure) -> _Kind:
    return _Kind(failure, "gateway_error", hint)


def _error(hint: str, reask: str | None = None, failure: type[Failure] = Failure) -> _Kind:
    return _Kind(failure, "error", hint, reask)


# The re-asks for invalid output are part of recorded requests: never reword them.
_KINDS = {
    "mismatch": _Kind(
        Failure, "wrong_answer", "If the expectation is right, sharpen the prompt, add `examples` or try another model."
    ),
    "check_failed": _Kind(Failure, "wrong_answer", "Read the output beside the check: one of the two is wrong."),
    "judged_wrong": _Kind(Failure, "wrong_answer", "Read the output beside the judge's reason: either may be wrong."),
    "probe_failed": _Kind(Failure, "wrong_answer", "Fix the library code or the contract that the probe names."),
    "not_json": _invalid(
        "Use a gateway that enforces a JSON schema, add `examples`, or set `max_attempts: 2`.",
        "Your reply was not valid JSON. Reply again with only the JSON.",
    ),
    "ambiguous": _invalid(
        "Ask for a single answer, or set `max_attempts: 2`.",
        "Your reply held more than one answer. Reply again with only one JSON value.",
    ),
    "cut_off": _invalid(
        "Raise `max_tokens` in `params`. A model's hidden reasoning counts against it.",
        "Your reply was cut off. Reply again with only the JSON, and keep it short.",
    ),
    "empty": _invalid(
        "Set `max_attempts: 2`. If the model reasons first, check the server's reasoning parser.",
        "Your reply was empty. Reply again with only the JSON.",
    ),
    "off_schema": _invalid(
        "Describe the fields more plainly, add `examples`, or set `max_attempts: 2`.",
        "Your reply did not fit the required format: {problem}. Reply again with only the corrected JSON.",
        SchemaFailure,
    ),
    "broken_rule": _invalid(
        "Show a sound answer in `examples`, set `max_attempts: 2`, or try a larger model.",
        "Your reply broke a rule: {problem}. Reply again with only the corrected JSON.",
        SchemaFailure,
    ),
    "bad_arguments": _invalid("Describe the tool's parameters more plainly, or use a gateway that enforces them."),
    "unusable": _invalid("Ask for the format more plainly, or use a gateway that enforces a JSON schema."),
    "refused": _invalid("Reword the case, or try a model that will answer it."),
    "filtered": _invalid("Reword the case, or change the deployment's content filter."),
    "prompt_too_long": _invalid("Shorten the input or `examples`, lower `max_tokens`, or raise the context size."),
    "unreachable": _gateway("Check the base URL, proxy variables and that the server is up.", TransportFailure),
    "request_timeout": _gateway("Raise LLM_TIMEOUT_SEC, or lower --lcdl-jobs if calls queue.", TransportFailure),
    "abandoned": _gateway(
        "Check the gateway, or raise the app's timeout. A test must wait for the calls that it starts."
    ),
    "bad_certificate": _gateway("Point SSL_CERT_FILE at the gateway's CA certificate.", TransportFailure),
    "gateway_error": _gateway("Check the gateway, then run again with --lcdl-resume to pay only for what is missing."),
    "reply_too_large": _gateway("Check that the base URL is a chat endpoint, and set `max_tokens` in `params`."),
    "rate_limited": _gateway("Lower --lcdl-jobs, and run again later with --lcdl-resume."),
    "request_too_large": _gateway("Shorten the input, lower `max_tokens`, or raise the account's limit on tokens."),
    "cap_too_high": _gateway("Lower `max_tokens` in `params`, or raise the context size: the prompt alone fits."),
    "bad_key": _gateway("Check the key (the app's own, LLM_API_KEY or the model's `api_key_env`) and its account."),
    "no_quota": _gateway("Add credit or raise the budget, then run again with --lcdl-resume."),
    "unknown_model": _gateway("Check LLM_MODEL or --lcdl-model against the gateway's list of models."),
    "wrong_url": _gateway("Check the base URL. Most end in /v1."),
    "redirected": _gateway("Give the app the URL that the message names."),
    "rejected_field": _gateway("Remove that field from `params`, or give it a value that the gateway takes."),
    "stopped": _gateway("Deal with what stopped the run, then run again with --lcdl-resume."),
    "no_reply": _error("Give the case a `fake` reply, or name a `recording` and run --live.", failure=ConfigFailure),
    "replay_miss": _error("Do what the message says, and commit the recording.", failure=ConfigFailure),
    "bad_verdict": _error("Use a judge that can write JSON, or raise its `max_tokens`. Then use --lcdl-resume."),
    "cap_used_up": _error("Set `max_tokens` in `params`, high enough for the model's reasoning and its answer."),
    "not_saved": _error("Free some disk space, then run again with --lcdl-resume.", failure=ConfigFailure),
    "bad_request": _error("Fix the request that the message names.", failure=ConfigFailure),
    "bad_input": _error("Make the input fit the task's contract.", failure=ConfigFailure),
    "bad_config": _error("Correct the setting that the message names.", failure=ConfigFailure),
    "timeout": _error(
        "Find what hangs, or raise the case's `timeout` or --timeout.",
        "It did not finish in time: {problem}. Remove what hangs or is slow.",
    ),
    "worker_died": _error("Rerun this case without -n to see what ends the process."),
    "fixture_error": _error("Fix the fixture that raised; pytest shows its traceback."),
    "exception": _error("Fix the code that raised.", "The code raised: {problem}. Fix the cause."),
    "syntax_error": _error("Fix the line that is named.", "The code does not parse: {problem}. Fix only that."),
    "import_error": _error(
        "Install the module, or correct its name.", "An import failed: {problem}. Use only modules that exist."
    ),
    "test_failed": _error(
        "Start with the first failing test.", "A test failed: {problem}. Change the code, not the test."
    ),
    "lint_failed": _error(
        "Fix the lines that the checker names.", "A static check failed: {problem}. Fix it without silencing it."
    ),
}
# In order: a test run's output also holds the syntax or import error that broke it.
_OUTPUT_SIGNS = {
    "syntax_error": r"\b(Syntax|Indentation|Tab)Error\b",
    "import_error": r"\b(ModuleNotFound|Import)Error:",
    "timeout": r"\bTimeout(Error|Expired| \(?>)|\btimed out\b",
    "test_failed": r"^FAIL(ED|:) |\bAssertionError\b|^E +assert |\b[1-9]\d* failed\b",
    "lint_failed": r"^\S+:\d+(:\d+)?: (error:|[A-Z]+\d+ )|^Found \d+ errors?",
}


def classify_failure(failure: Failure | Err | BaseException | str) -> str:
    """The kind of a task's failure, of an exception, or of a failed command's output."""
    return _examine(failure).kind


def reduce_failure_to_repair(failure: Failure | Err | BaseException | str) -> RepairInstruction:
    """What a person should try about a failure, and what to tell the model."""
    found = _examine(failure)
    kind = _KINDS[found.kind]
    reask = None
    if kind.reask:
        problem = found._reask_words or found.message
        reask = kind.reask.format(problem=problem[:400])
    return RepairInstruction(found.kind, kind.hint, reask)


def _examine(failure: Failure | Err | BaseException | str) -> Failure:
    if isinstance(failure, Err):
        failure = failure.error
    if isinstance(failure, str):
        return _read_output(failure)
    if not isinstance(failure, Failure):
        return _read_output(f"{type(failure).__name__}: {failure}")
    if failure.kind in _KINDS:
        return failure
    # A kind that we don't know gives way to the usual kind of its class.
    return type(failure)(failure.message)


def _read_output(text: str) -> Failure:
    """The failure that a command's output shows, with the line that shows it as its message."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if not lines:
        return Failure("no output")
    for kind, sign in _OUTPUT_SIGNS.items():
        for line in lines:
            if re.search(sign, line):
                return Failure(line, kind)
    return Failure(lines[-1])


def failure_of(kind: str | None, message: str, raw: str | None = None) -> Failure:
    """A failure of the right type for its kind. A kind that we don't know is the gateway's."""
    if kind not in _KINDS:
        kind = "gateway_error"
    return _KINDS[kind].failure(message, kind, raw)


def outcome_of(failure: Failure) -> str:
    """The outcome that a report gives a case with this failure, such as "invalid_output"."""
    return _KINDS[classify_failure(failure)].outcome
