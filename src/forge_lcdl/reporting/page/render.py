"""Filling the page's template."""

import base64
import hashlib
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlencode

from forge_lcdl._text import one_line, plural
from forge_lcdl.reporting import wording
from forge_lcdl.reporting.page.cases import cases_data
from forge_lcdl.reporting.page.plot import cost_plot
from forge_lcdl.reporting.page.weak_spots import weak_spots
from forge_lcdl.reporting.remarks import remarks_for_page
from forge_lcdl.verdicts.gates import stored_gate
from forge_lcdl.verdicts.naming import arm_name, percent
from forge_lcdl.verdicts.results import OUTCOMES, SuiteResult

_ASSETS = Path(__file__).parent / "assets"


def render_page(result: SuiteResult) -> Iterator[str]:
    """The page's text, in chunks. Its style, script and data are inline, so it fetches nothing."""
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(_ASSETS),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    environment.filters |= {"percent": percent, "money": wording.money, "name": wording.model_name, "short": one_line}
    environment.globals |= {"view": _view, "plural": plural, "arm_name": arm_name}
    script = (_ASSETS / "page.js").read_text("utf-8")
    return environment.get_template("page.html").generate(
        result=result,
        gate=stored_gate(result),
        headline=wording.headline(result),
        table=wording.model_table(result),
        remarks=list(remarks_for_page(result)),
        plot=cost_plot(result.summary),
        weak_spots=weak_spots(result),
        outcomes=[outcome for outcome in OUTCOMES if any(entry.outcomes.get(outcome) for entry in result.summary)],
        data=cases_data(result),
        style=(_ASSETS / "page.css").read_text("utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _view(**filters: str) -> str:
    """The address of the list of cases under these filters, as the page's script reads it."""
    return f"#{urlencode(filters, errors='replace')}"
