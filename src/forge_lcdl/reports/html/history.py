"""Write a history as one page, with a chart for each series. It has no script and fetches nothing."""

from collections.abc import Sequence
from pathlib import Path

from forge_lcdl.reports import history as words
from forge_lcdl.reports.series import LeftOut, Series


def render_page(history: Sequence[Series], left_out: Sequence[LeftOut]) -> str:
    """Fill the template, which lays out the charts, with the series that have fallen first."""
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    loader = FileSystemLoader(Path(__file__).parent / "assets")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    ordered = sorted(history, key=lambda series: not series.has_fallen)
    return environment.get_template("history.html").render(history=ordered, left_out=left_out, words=words)
