"""The true time, even while a test has frozen the clock.

freezegun replaces `time.monotonic` in every module that holds it, but does not look inside a `partial`. The plugin's
entry imports this module, so that it is loaded before any test can freeze anything.
"""

import time
from functools import partial

monotonic = partial(time.monotonic)
_EPOCH_AT_ZERO = time.time() - monotonic()


def epoch_seconds() -> float:
    return _EPOCH_AT_ZERO + monotonic()


def utc_now() -> str:
    """Write the time in ISO 8601, to the millisecond."""
    seconds = epoch_seconds()
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{int(seconds % 1 * 1000):03}Z"
