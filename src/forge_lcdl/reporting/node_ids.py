"""How a suite's or a case's id stands in a pytest node id."""

import re

VERDICT = "verdict"
# What pytest or a shell would read as something else: [ and :: are parts of node ids, and @ starts our suffixes.
# A case that is called "verdict" must not be taken for the suite's own entry.
_SPECIAL = re.compile(rf"[^\w.,:=+/-]|^:|:(?=:|$)|^v(?={VERDICT[1:]}$)")


def node_name(text: str) -> str:
    return _SPECIAL.sub(_percent_encode, text)


def _percent_encode(found: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in found[0].encode(errors="replace"))
