"""Fill the page's template, and lay out its plot of cost against pass rate."""

import base64
import hashlib
import math
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from forge_lcdl._util.text import one_line, plural
from forge_lcdl.reports import wording
from forge_lcdl.reports.html.cases import cases_data
from forge_lcdl.reports.html.explanations import further_remarks, leading_remarks
from forge_lcdl.reports.html.weak_spots import weak_spots
from forge_lcdl.verdicts.gates import stored_gate
from forge_lcdl.verdicts.metrics import cost_per_thousand
from forge_lcdl.verdicts.naming import arm_name, percent
from forge_lcdl.verdicts.results import OUTCOMES, ModelSummary, SuiteResult

_ASSETS = Path(__file__).parent / "assets"
# These are joined into one script, in this order.
_SCRIPTS = ("data.js", "filters.js", "list.js", "case.js", "page.js")


@cache  # Compiling the templates takes longer than filling them.
def templates() -> Environment:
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
    return environment


def render_page(result: SuiteResult) -> Iterator[str]:
    """Render the page in chunks. Its style, script and data are inline, so it fetches nothing."""
    script = "\n".join((_ASSETS / name).read_text("utf-8") for name in _SCRIPTS)
    page = templates().get_template("page.html")
    return page.generate(
        result=result,
        gate=stored_gate(result),
        headline=wording.headline(result),
        table=wording.model_table(result),
        leading_remarks=list(leading_remarks(result)),
        remarks=list(further_remarks(result)),
        plot=cost_plot(result.summary),
        weak_spots=weak_spots(result),
        outcomes=[outcome for outcome in OUTCOMES if any(entry.outcomes.get(outcome) for entry in result.summary)],
        data=cases_data(result),
        style=(_ASSETS / "page.css").read_text("utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _view(**filters: str) -> str:
    """Link to the list of cases under these filters, in the form that the page's script reads."""
    return f"#{urlencode(filters, errors='replace')}"


# These are the edges of the drawing area, in the units of the picture.
_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 350, 16, 196
_BADGE_SPACING = 22

_Place = tuple[float, float]


class Point(NamedTuple):
    entry: ModelSummary
    cost: float
    place: _Place
    badge: _Place  # The point's number is drawn here, clear of all the others.


class Plot(NamedTuple):
    is_log: bool
    cost_ticks: list[tuple[float, float]]  # A tick is a value and its place on the axis.
    rate_ticks: list[tuple[float, float]]
    points: list[Point]


def cost_plot(entries: Sequence[ModelSummary]) -> Plot | None:
    """Lay out the plot if several models have a cost. The cost axis is logarithmic where they are far apart."""
    costs = [(entry, cost_per_thousand(entry)) for entry in entries]
    priced = [(entry, cost, entry.pass_rate or 0) for entry, cost in costs if cost is not None]
    if len(priced) < 2:
        return None
    cheapest = min(cost for _, cost, _ in priced)
    dearest = max(cost for _, cost, _ in priced)
    is_log = cheapest > 0 and dearest / cheapest > 20
    cost_ticks = _log_ticks(cheapest, dearest) if is_log else _linear_ticks(dearest)
    lowest_rate = min(math.floor(5 * min(rate for _, _, rate in priced)) / 5, 0.8)

    def x_of(cost: float) -> float:
        share = math.log(cost / cost_ticks[0], cost_ticks[-1] / cost_ticks[0]) if is_log else cost / cost_ticks[-1]
        return round(_LEFT + (_RIGHT - _LEFT) * share, 1)

    def y_of(rate: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (rate - lowest_rate) / (1 - lowest_rate), 1)

    places = [(x_of(cost), y_of(rate)) for _, cost, rate in priced]
    badges = _badge_places(places)
    rates = [lowest_rate + (1 - lowest_rate) * step / 4 for step in range(5)]
    return Plot(
        is_log,
        [(cost, x_of(cost)) for cost in cost_ticks],
        [(rate, y_of(rate)) for rate in rates],
        [Point(entry, cost, *where) for (entry, cost, _), *where in zip(priced, places, badges, strict=True)],
    )


def _badge_places(points: Sequence[_Place]) -> list[_Place]:
    badges: list[_Place] = []
    for point in points:
        for place in _places_around(point):
            is_clear_of_points = all(math.dist(place, other) >= 0.7 * _BADGE_SPACING for other in points)
            if is_clear_of_points and all(math.dist(place, badge) >= _BADGE_SPACING for badge in badges):
                badges.append(place)
                break
        else:
            badges.append(point)  # The picture is full, so the badge has to overlap.
    return badges


def _places_around(point: _Place) -> Iterator[_Place]:
    """Yield the places around a point that lie within the drawing area, the nearest first."""
    for radius in range(_BADGE_SPACING, _RIGHT + 1, _BADGE_SPACING // 2):
        for degrees in range(0, 360, 20):
            x = point[0] + radius * math.cos(math.radians(degrees))
            y = point[1] + radius * math.sin(math.radians(degrees))
            if _LEFT + 10 <= x <= _RIGHT + 10 and _TOP - 4 <= y <= _BOTTOM - 10:
                yield round(x, 1), round(y, 1)


def _log_ticks(low: float, high: float) -> list[float]:
    """List the powers of ten that enclose the costs."""
    first = math.floor(math.log10(low))
    last = math.ceil(math.log10(high))
    return [10.0**power for power in range(first, last + 1)]


def _linear_ticks(high: float) -> list[float]:
    """List zero and four round steps that reach the highest cost."""
    unit = 10.0 ** math.floor(math.log10(high / 4 or 1))
    round_steps = [unit * times for times in (1, 2, 5, 10)]
    step = next(step for step in round_steps if step * 4 >= high)
    return [step * number for number in range(5)]
