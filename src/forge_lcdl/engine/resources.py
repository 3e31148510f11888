"""What the suites of one run share, in one process."""

from dataclasses import dataclass, field

from forge_lcdl._config import BenchmarkRunConfig
from forge_lcdl._secrets import Redactor
from forge_lcdl.chat.call import Source
from forge_lcdl.engine.shared_loop import SharedLoop


@dataclass(frozen=True)
class Resources:
    config: BenchmarkRunConfig
    source: Source  # of every reply that is not faked
    redactor: Redactor
    loop: SharedLoop = field(default_factory=SharedLoop)
