"""The part of a report's page that goes through the groups."""

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any
from xml.etree.ElementTree import Element

from fairmargin._criteria.strata import ALL_ROWS, CRITERIA, POSITIVES, STRATA
from fairmargin.metrics._chart import interval_chart
from fairmargin.metrics._html import Content, element, paragraphs, table
from fairmargin.metrics._intervals import Estimate
from fairmargin.metrics._layout import format_count, format_name, interval_of

if TYPE_CHECKING:
    from fairmargin.metrics._result import FairnessReport

Rows = Mapping[Any, Mapping[str, float]]

_MEASURES = (*STRATA, "precision", "accuracy")
_CRITERION_OF = {strata[0].key: name for name, strata in CRITERIA.items() if len(strata) == 1}
_MOST_NAMES = 5


def estimate_cell(estimate: Estimate, spec: str = ".3f", kind: str = "") -> Content:
    value, low, high = estimate
    if math.isnan(value):
        return element("small", "undefined")
    interval = element("small", f"[{low:{spec}}, {high:{spec}}]")
    return element("span", element("span", f"{value:{spec}}", kind=kind), " ", interval)


def group_sections(report: "FairnessReport", prefix: str) -> Iterator[Element]:
    if not report.by_column:  # A saved report may lack it.
        yield element("h2", f"{prefix}By group")
        yield from _rates(report.by_group)
    for title, (rows, reference, gaps, ratios) in report.by_column.items():
        yield element("h2", format_name(f"{prefix}By {title}"))
        yield from _rates(rows)
        yield element("h3", f"Ratios to the reference group, {format_name(reference)}")
        keys = {f"{key}_ratio": key for key in ratios}
        extremes = [
            [element("em", name), *(estimate_cell(each[key]) for key in ratios)]
            for name, each in (("lowest over highest", ratios), ("highest less lowest", gaps))
        ]
        yield table([*_cells(rows, keys), *extremes])
        if f"{ALL_ROWS.key}_change" in rows[reference]:
            yield element("h3", "Change from the incumbent")
            keys = {f"{key}_change": key for key in _MEASURES if f"{key}_change" in rows[reference]}
            yield table(_cells(rows, keys, are_changes=True))
            note = "This model's rate less the incumbent's. It is bold if its interval excludes 0."
            yield from paragraphs([note], "note")


def describe_levelling(report: "FairnessReport") -> Iterator[str]:
    """Say who loses by the change from the incumbent, and whether that is how a gap narrows."""
    columns = list(report.by_column.items())
    for title, (rows, *_) in columns:
        for stratum in (ALL_ROWS, POSITIVES):
            key = stratum.key
            known = {
                name: row
                for name, row in rows.items()
                if math.isfinite(row.get(f"{key}_change", math.nan))
            }
            if not (
                fallen := [name for name, row in known.items() if row[f"{key}_change_high"] < 0]
            ):
                continue
            names = ", ".join(map(format_name, fallen[:_MOST_NAMES]))
            more = f" and {len(fallen) - _MOST_NAMES} more" * (len(fallen) > _MOST_NAMES)
            where = f"By {title}, the" if len(columns) > 1 else "The"
            text = f"{where} {stratum.rate_name} falls from the incumbent's for: {names}{more}."
            now, before = ([row[end] for row in known.values()] for end in (key, f"{key}_before"))
            is_narrower = max(now) - min(now) < max(before) - min(before)
            if is_narrower and not any(row[f"{key}_change_low"] > 0 for row in known.values()):
                text += " The gap narrows, but no group clearly gains: this is levelling down."
            yield text


def _rates(rows: Rows) -> Iterator[Element]:
    first = next(iter(rows.values()))
    panels: dict[str, Content] = {
        key: element("div", _words(name).capitalize(), element("br"), element("small", _words(key)))
        for key in STRATA
        if key in first and (name := _CRITERION_OF[key])
    }
    yield interval_chart(rows, panels, from_zero=True)
    legend = "A dot is a group's rate, and its line is the confidence interval."
    has_incumbent = f"{ALL_ROWS.key}_before" in first
    yield from paragraphs([legend + " A ring is the incumbent's rate." * has_incumbent], "note")
    cells = _cells(rows, {key: key for key in _MEASURES if key in first})
    counts = ["rows", *(format_count(row["count"]) for row in rows.values())]
    yield table([[name, count, *rest] for (name, *rest), count in zip(cells, counts, strict=True)])


def _cells(rows: Rows, keys: Mapping[str, str], are_changes: bool = False) -> list[list[Content]]:
    """`keys` has the measure that each column is of."""

    def cell(estimate: Estimate) -> Content:
        if not are_changes:
            return estimate_cell(estimate)
        return estimate_cell(estimate, "+.3f", "clear" * (estimate.low * estimate.high > 0))

    return [
        ["group", *map(_words, keys.values())],
        *(
            [format_name(name), *(cell(interval_of(row, key)) for key in keys)]
            for name, row in rows.items()
        ),
    ]


def _words(key: str) -> str:
    return key.replace("_", " ")
