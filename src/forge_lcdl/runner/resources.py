"""What the suites of one run share, in one process."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from forge_lcdl._util.secrets import Redactor
from forge_lcdl.core.config import BenchmarkRunConfig
from forge_lcdl.core.exchange import Client
from forge_lcdl.runner.user_code import SharedLoop

if TYPE_CHECKING:
    from forge_lcdl.intercept.interceptor import Interceptor


@dataclass(frozen=True)
class Resources:
    config: BenchmarkRunConfig
    source: Client  # of every reply that is not faked
    redactor: Redactor
    interceptor: "Interceptor | None" = None
    loop: SharedLoop = field(default_factory=SharedLoop)


@contextmanager
def interception(config: BenchmarkRunConfig) -> Iterator["Interceptor | None"]:
    """The loopback server, if the run asks for it. It must start before an app builds its clients."""
    if not config.intercept:
        yield None
        return
    from forge_lcdl.intercept.interceptor import Interceptor

    with closing(Interceptor()) as interceptor:
        yield interceptor
