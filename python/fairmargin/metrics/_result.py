"""What `fairness_report` returns, and how it is shown."""

import html
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from fairmargin._criteria.rule_sets import Rule
from fairmargin._criteria.significance import (
    SHOWN_TO_FAIL,
    SHOWN_TO_HOLD,
    UNDECIDED,
    describe_bound,
)
from fairmargin.metrics._intervals import Estimate
from fairmargin.rules import RuleResult

_RATE_HEADINGS = {
    "selection_rate": "selection rate",
    "true_positive_rate": "TPR",
    "false_positive_rate": "FPR",
    "accuracy": "accuracy",
}
_FOUR_FIFTHS = 0.8

# Rows of text, headings first.
_Table = list[list[str]]


class Cell(NamedTuple):
    """The rows of one group that have one true label."""

    group: Any
    label: Any
    accuracy: float


@dataclass(frozen=True, eq=False, repr=False)
class FairnessReport:
    """The result of `fairness_report`. Print it, or show it in a notebook.

    Attributes
    ----------
    by_group : dict
        For each group, a dict of "count", "positives", "negatives", "selection_rate",
        "true_positive_rate", "false_positive_rate" and "accuracy". Each rate's interval is under
        its name plus "_low" and "_high". Counts are sums of weights.
    gaps, ratios : dict
        For each criterion, a named tuple `(value, low, high)`: the largest minus the smallest
        rate, and the smallest divided by the largest.
    worst_cell : named tuple of (group, label, accuracy)
        The group and true label whose rows are classified worst.
    delta_hat : float or None
        How far the gap in true positive rate can be from half the gap in the positives' mean
        scores. None if no scores were given.
    confidence : float
        The level of each interval.
    weights_are_counts : bool or None
        How the intervals read the sample weights. None if there were none.
    pos_label : label
        The outcome that counts as positive, and so as favourable in the four-fifths rule. None in
        a saved report that did not record it.
    """

    by_group: dict[Any, dict[str, float]]
    gaps: dict[str, Estimate]
    ratios: dict[str, Estimate]
    worst_cell: Cell
    delta_hat: float | None
    confidence: float
    weights_are_counts: bool | None
    pos_label: Any = None
    #: If `pos_label` was not given: the other class, and the ratio of the groups' shares of it.
    _other_outcome: tuple[Any, float] | None = None
    _rules: tuple[tuple[Rule, RuleResult], ...] = ()
    #: Sentences on what the rules' results leave out.
    _caveats: tuple[str, ...] = ()
    #: Whether the groups came from a proxy.
    _is_estimated: bool = False

    @property
    def rules(self) -> dict[Rule, RuleResult]:
        """For each rule, a `RuleResult`: its value on these rows, its verdict and its bound."""
        return dict(self._rules)

    @property
    def meets_rules(self) -> bool | None:
        """Whether all the rules hold on these rows; None if there are none."""
        return all(result.holds for _, result in self._rules) if self._rules else None

    @property
    def verdict(self) -> str | None:
        """Whether all the rules hold on the population; None if there are none.

        "shown to hold" and "shown to fail" are each untrue with a chance of at most 1 -
        `confidence`. Otherwise it is "undecided".
        """
        verdicts = {result.verdict for _, result in self._rules}
        order = (SHOWN_TO_FAIL, UNDECIDED, SHOWN_TO_HOLD)
        return next((verdict for verdict in order if verdict in verdicts), None)

    @property
    def passes_four_fifths(self) -> bool | None:
        """Whether each selection rate is at least 4/5 of the largest; None if that is undefined."""
        ratio = self.ratios["demographic_parity"].value
        return None if math.isnan(ratio) else not _is_below_four_fifths(ratio)

    def to_frame(self) -> Any:
        """Return `by_group` as a pandas DataFrame with a row for each group."""
        try:
            import pandas as pd
        except ImportError as error:
            raise ImportError("to_frame needs pandas; by_group has the same numbers.") from error
        frame = pd.DataFrame(list(self.by_group.values()), index=pd.Index(list(self.by_group)))
        return frame.rename_axis("group") if frame.index.nlevels == 1 else frame

    def __repr__(self) -> str:
        paragraphs = map("\n".join, self._paragraphs())
        return "\n\n".join([*map(_table_as_text, self._tables()), *paragraphs])

    def _repr_html_(self) -> str:
        tables = "".join(map(_table_as_html, self._tables()))
        notes = "".join(f"<p>{'<br/>'.join(map(_escape, each))}</p>" for each in self._paragraphs())
        # These classes keep a notebook's MathJax from typesetting a name such as $x$.
        return f'<div class="tex2jax_ignore mathjax_ignore">{tables}{notes}</div>'

    def _tables(self) -> list[_Table]:
        groups = [["group", "count", "positives", *_RATE_HEADINGS.values()]]
        for name, row in self.by_group.items():
            counts = [_format_count(row["count"]), _format_count(row["positives"])]
            rates = [
                _format_estimate(Estimate(row[key], row[f"{key}_low"], row[f"{key}_high"]))
                for key in _RATE_HEADINGS
            ]
            groups.append([format_name(name), *counts, *rates])
        criteria = [["criterion", "gap", "ratio"]]
        for criterion, gap in self.gaps.items():
            criteria.append([criterion, *map(_format_estimate, (gap, self.ratios[criterion]))])
        return [groups, criteria]

    def _paragraphs(self) -> list[list[str]]:
        verdicts = [
            f"{rule!r} {'holds' if result.holds else 'does not hold'}: {result.text}. "
            f"On the population it is {result.verdict}{_describe_test(rule, result)}."
            for rule, result in self._rules
        ]
        # These lines may hold a column's name as it was given.
        on_rules = [format_name(line) for line in (*verdicts, *self._caveats)]
        return [on_rules, self._notes()] if on_rules else [self._notes()]

    def _notes(self) -> list[str]:
        verdict = {True: "passed", False: "failed", None: "undefined"}[self.passes_four_fifths]
        ratio = self.ratios["demographic_parity"]
        if self.passes_four_fifths is not None and ratio.low < _FOUR_FIFTHS < ratio.high:
            verdict += ", but the ratio's interval includes 0.8"
        group, label, accuracy = self.worst_cell
        favoured = "the positive class" if self.pos_label is None else repr(self.pos_label)
        notes = [f"Four-fifths rule: {verdict}. It counts {favoured} as the favourable outcome."]
        other, other_ratio = self._other_outcome or (None, math.nan)
        if self.passes_four_fifths is not False and _is_below_four_fifths(other_ratio):
            notes.append(
                f"If {other!r} is the favourable one, the ratio is {other_ratio:.3f}, which is too "
                f"low: pass pos_label={other!r}."
            )
        notes.append(
            f"Worst cell: group {format_name(group)}, label {format_name(label)}, "
            f"accuracy {accuracy:.3f}."
        )
        if self._is_estimated:
            notes.append(
                "The groups are estimated. All figures assume that their probabilities are "
                "calibrated, and say nothing of the predictions beyond the true group."
            )
        if self.delta_hat is not None:
            notes.append(f"Delta-hat: {self.delta_hat:.3f}.")
        weighting = {
            True: ", with weights read as counts of repeated rows",
            False: ", with weights read as sampling weights",
            None: "",
        }[self.weights_are_counts]
        return [*notes, f"Brackets are {100 * self.confidence:g}% confidence intervals{weighting}."]


def _describe_test(rule: Rule, result: RuleResult) -> str:
    if result.verdict == SHOWN_TO_FAIL or math.isnan(result.bound):
        return ""
    return f": these rows show {describe_bound(rule, result.bound)}"


def _is_below_four_fifths(ratio: float) -> bool:
    return ratio < _FOUR_FIFTHS - 1e-12  # The slack is for rounding: 0.6 / 0.75 is just below 0.8.


def format_name(name: Any) -> str:
    if isinstance(name, tuple):
        return " / ".join(map(format_name, name))
    text = str(name)
    # Quoting shows stray spaces, and keeps control characters away from the terminal.
    return text if text and text.isprintable() and text == text.strip() else repr(text)


def _format_count(count: float) -> str:
    return f"{count:,.0f}" if 1000 <= count < 1e15 else f"{count:.4g}"


def _format_estimate(estimate: Estimate) -> str:
    if math.isnan(estimate.value):
        return "undefined"
    return f"{estimate.value:.3f} [{estimate.low:.3f}, {estimate.high:.3f}]"


def _table_as_text(table: _Table) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = [[row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in table]
    return "\n".join("  ".join(line) for line in lines)


def _table_as_html(table: _Table) -> str:
    def as_row(texts: list[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{_escape(text)}</{tag}>" for text in texts) + "</tr>"

    body = "".join(as_row(row, "td") for row in table[1:])
    return f"<table><thead>{as_row(table[0], 'th')}</thead><tbody>{body}</tbody></table>"


def _escape(text: str) -> str:
    # Some notebooks ignore MathJax's classes, but none pairs dollar signs across elements.
    return html.escape(text).replace("$", "<span>$</span>")
