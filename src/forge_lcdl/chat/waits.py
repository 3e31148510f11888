"""How long a gateway asks us to wait."""

import math
import re
import time
from collections.abc import Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime

from forge_lcdl.chat.complaint import Complaint

# LiteLLM passes its upstream's headers on under a prefix.
_HEADERS = {
    "retry-after-ms": 0.001,
    "retry-after": 1,
    "llm_provider-retry-after-ms": 0.001,
    "llm_provider-retry-after": 1,
}
# Gemini's field, which a proxy may have put inside a string.
_RETRY_DELAY = re.compile(rb'retryDelay[\\"\s:]+(\d{1,9}(?:\.\d+)?)s')
_UNITS = {"ms": 0.001, "millisecond": 0.001, "second": 1, "minute": 60, "hour": 3600, "s": 1, "m": 60, "h": 3600}
_AMOUNT = rf"(\d{{1,9}}(?:\.\d+)?) ?({'|'.join(_UNITS)})s?(?![a-z])"


def wait_in_headers(headers: Mapping[str, str]) -> float | None:
    for name, unit in _HEADERS.items():
        value = headers.get(name, "")
        try:
            seconds = float(value) * unit
        except ValueError:
            seconds = _seconds_until(value)
        if 0 < seconds < math.inf:
            return seconds
    return None


def wait_in_body(body: bytes, complaint: Complaint) -> float | None:
    field = _RETRY_DELAY.search(body)
    if field:
        return float(field[1]) or None
    advice = complaint.says(rf"(try again|retry) (in|after) ({_AMOUNT} ?)+")
    if advice:
        return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_AMOUNT, advice[0])) or None
    return None


def _seconds_until(date: str) -> float:
    try:
        moment = parsedate_to_datetime(date)
    except (ValueError, OverflowError):
        return 0
    # HTTP's dates are in GMT, even in the form that names no zone.
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time.time()
