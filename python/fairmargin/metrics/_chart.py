"""Each group's values with their intervals, drawn in the cells of a table.

The browser lays the names out, so the chart reads the same for 2 groups as for 200.
"""

import math
from collections.abc import Mapping
from typing import Any
from xml.etree.ElementTree import Element

from fairmargin.metrics._html import Content, element, table
from fairmargin.metrics._layout import format_estimate, format_name, interval_of

_MOST_STEPS = 5
_ROUND_STEPS = (1, 2, 5, 10)


def interval_chart(
    by_group: Mapping[Any, Mapping[str, float]], panels: Mapping[str, Content], *, from_zero: bool
) -> Element:
    """`panels` has the heading for each key of the rows that is to be drawn."""
    ticks = {}
    for key in panels:
        ends = [f"{key}{end}" for end in ("", "_low", "_high", "_before")]
        values = [row.get(end, math.nan) for row in by_group.values() for end in ends]
        ticks[key] = _round_ticks([*filter(math.isfinite, values), *[0.0] * from_zero] or [0.0])
    headings = [element("div", heading, _axis(ticks[key])) for key, heading in panels.items()]
    rows: list[list[Content]] = [
        [format_name(name), *(_marks(row, key, ticks[key]) for key in panels)]
        for name, row in by_group.items()
    ]
    return table([["", *headings], *rows], kind="chart")


def _round_ticks(values: list[float]) -> list[float]:
    low, high = min(values), max(values)
    least = ((high - low) or abs(high) or 1) / _MOST_STEPS
    unit = 10.0 ** math.floor(math.log10(least))
    step = unit * min(_ROUND_STEPS, key=lambda each: (each * unit < least, each))
    first = math.floor(low / step)
    return [k * step for k in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _place(value: float, ticks: list[float]) -> str:
    return f"{min(max((value - ticks[0]) / (ticks[-1] - ticks[0]), 0), 1):.2%}"


def _axis(ticks: list[float]) -> Element:
    labels = (element("text", f"{each:g}", x=_place(each, ticks), y="75%") for each in ticks)
    return element("svg", *labels)


def _marks(row: Mapping[str, float], key: str, ticks: list[float]) -> Element:
    places = [_place(each, ticks) for each in ticks]
    marks = [element("line", kind="grid", x1=x, x2=x, y1="0", y2="100%") for x in places]
    value, low, high = estimate = interval_of(row, key)
    if math.isfinite(before := row.get(f"{key}_before", math.nan)):
        marks.append(element("circle", kind="before", cx=_place(before, ticks), cy="50%", r="5"))
    if not math.isnan(low + high):
        ends = {"x1": _place(low, ticks), "x2": _place(high, ticks)}
        marks.append(element("line", kind="interval", y1="50%", y2="50%", **ends))
    if math.isfinite(value):
        marks.append(element("circle", kind="value", cx=_place(value, ticks), cy="50%", r="4"))
    return element("svg", *marks, role="img", aria_label=format_estimate(estimate, ".3g"))
