"""How many calls can be in flight."""

import sys

from forge_lcdl._config import BenchmarkRunConfig

_FILES_FOR_THE_REST = 32
_FILES_PER_JOB = 3  # its connection, and room for what its case opens


def usable_jobs(config: BenchmarkRunConfig) -> int:
    """`jobs`, or fewer where the process could not open a connection for each."""
    if not config.live or sys.platform == "win32":
        return config.jobs
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limit == resource.RLIM_INFINITY:
        return config.jobs
    possible = max((limit - _FILES_FOR_THE_REST) // _FILES_PER_JOB, 1)
    return min(config.jobs, possible)
