"""Paths that are given once and stand for a file of each suite."""

import os
import re
from pathlib import Path

from forge_lcdl._config import StrPath


def path_for(pattern: StrPath, suite_id: str) -> Path:
    """A path from the flags, with `{suite}` filled in by a name that cannot leave its folder."""
    name = re.sub(r"[^\w.@+ -]|^\.", lambda found: f"%{ord(found.group()):02X}", suite_id)
    return Path(os.fspath(pattern).replace("{suite}", name)).expanduser().absolute()
