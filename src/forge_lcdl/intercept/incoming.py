"""Read the request that an app has made, and answer it on the spot where a recording has its whole reply."""

import re
from collections.abc import Mapping, Sequence

from forge_lcdl._util.secrets import Redactor
from forge_lcdl.core.exchange import Caller, HttpResponse, Request
from forge_lcdl.intercept.hooks.origins import origin_here
from forge_lcdl.intercept.recipients import Recipients
from forge_lcdl.providers.api import BadRequestError
from forge_lcdl.providers.wire import read_request

# The client's connection would refuse some other headers, and a replay must not pass what could never be sent.
_PLAIN_HEADER = re.compile(r"[a-z0-9_-]+:([!-~]+( +[!-~]+)*)?")


def read_call(
    method: str, url: str, headers: Mapping[str, str], body: bytes, step: Sequence[str], redactor: Redactor
) -> Request:
    """Read an app's request, and mask its credentials from now on. Raises BadRequestError."""
    redactor.protect_request(url, headers)
    app, messages, options = read_request(method, url, headers, body)
    redactor.protect_environment()  # A fixture may have set a variable.
    redactor.protect_fields(options)
    return Request(Caller(), messages, options, step=tuple(step), app=app)


def replayed(
    recipients: Recipients, redactor: Redactor, method: str, url: str, headers: Mapping[str, str], body: bytes
) -> HttpResponse | None:
    """Give a hook the recorded reply on its own thread, which saves over half of a replayed call's time.

    Return None for all that needs a connection or an explanation, such as a stream or a miss. The server then has it.
    """
    claim, step = origin_here()
    candidates = recipients.candidates(claim)
    if len(candidates) != 1 or not candidates[0].replays or "content-encoding" in headers:
        return None
    if not all(_PLAIN_HEADER.fullmatch(f"{name}:{value}") for name, value in headers.items()):
        return None
    try:
        request = read_call(method, url, headers, body, step, redactor)
    except BadRequestError:
        return None
    return None if request.app and request.app.is_stream else candidates[0].replay(request)
