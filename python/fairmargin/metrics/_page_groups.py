"""The part of a report's page that goes through the groups."""

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any
from xml.etree.ElementTree import Element

from fairmargin._stats.intervals import Estimate
from fairmargin._stats.strata import ALL_ROWS, CRITERIA, STRATA
from fairmargin.metrics._chart import interval_chart
from fairmargin.metrics._html import Content, element, paragraphs, table
from fairmargin.metrics._layout import format_count, format_name, interval_of

if TYPE_CHECKING:
    from fairmargin.metrics._result import FairnessReport

Rows = Mapping[Any, Mapping[str, float]]

_MEASURES = (*STRATA, "precision", "accuracy")
_CRITERION_OF = {
    key: name
    for key, stratum in STRATA.items()
    for name, own in CRITERIA.items()
    if own == (stratum,)
}


def estimate_cell(estimate: Estimate, spec: str = ".3f", kind: str = "") -> Content:
    value, low, high = estimate
    if math.isnan(value):
        return element("small", "undefined")
    interval = element("small", f"[{low:{spec}}, {high:{spec}}]")
    return element("span", element("span", f"{value:{spec}}", kind=kind), " ", interval)


def group_sections(report: "FairnessReport", prefix: str) -> Iterator[Element]:
    is_weighted = report.weights_are_counts is not None
    if not report.by_column:  # A saved report may lack it.
        yield element("h2", f"{prefix}By group")
        yield from _rates(report.by_group, is_weighted)
    for title, (rows, reference, gaps, ratios) in report.by_column.items():
        yield element("h2", format_name(f"{prefix}By {title}"))
        yield from _rates(rows, is_weighted)
        yield element("h3", f"Ratios to the reference group, {format_name(reference)}")
        yield table(_cells(rows, {f"{key}_ratio": key for key in ratios}))
        if len(report.by_column) > 1:
            yield element("h3", "The largest differences")
            extremes = [
                [_words(key), *map(estimate_cell, (gaps[key], ratios[key]))] for key in gaps
            ]
            yield table([["rate", "gap", "ratio"], *extremes])
        if f"{ALL_ROWS.key}_change" in rows[reference]:
            yield element("h3", "Change from the incumbent")
            keys = {f"{key}_change": key for key in _MEASURES if f"{key}_change" in rows[reference]}
            yield table(_cells(rows, keys, are_changes=True))
            note = "This model's rate less the incumbent's. It is bold if its interval excludes 0."
            yield from paragraphs([note], "note")


def _rates(rows: Rows, is_weighted: bool) -> Iterator[Element]:
    first = next(iter(rows.values()))
    panels: dict[str, Content] = {
        key: element("div", _words(name).capitalize(), element("br"), element("small", _words(key)))
        for key, name in _CRITERION_OF.items()
        if key in first
    }
    yield interval_chart(rows, panels, from_zero=True)
    legend = "A dot is a group's rate, and its line is the confidence interval."
    has_incumbent = f"{ALL_ROWS.key}_before" in first
    yield from paragraphs([legend + " A ring is the incumbent's rate." * has_incumbent], "note")
    cells = _cells(rows, {key: key for key in _MEASURES if key in first})
    headings = {"rows": "rows", "count": "weight"} if is_weighted else {"count": "rows"}
    sizes = {key: heading for key, heading in headings.items() if key in first}
    counts = [
        [*sizes.values()],
        *([format_count(row[key]) for key in sizes] for row in rows.values()),
    ]
    yield table([[name, *own, *rest] for (name, *rest), own in zip(cells, counts, strict=True)])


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
