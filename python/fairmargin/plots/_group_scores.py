"""The plot of each group's scores."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fairmargin._base.arrays import FloatArray
from fairmargin._base.estimator import Estimator
from fairmargin._base.state import Saved, public
from fairmargin._data.containers import check_same_index
from fairmargin._data.groups import group_names
from fairmargin._data.sample import as_sample
from fairmargin._data.weights import as_float_column
from fairmargin._delegate.structure import final_step
from fairmargin._stats.strata import strata_of
from fairmargin.metrics._layout import format_name
from fairmargin.plots._drawing import AS_TEXT, pyplot

_MOST_GROUPS = 40  # Ten colours in four line styles.
# An outlier is further from all but this share at each end than those scores are wide.
_TAIL = 0.02
_MOST_NAMES_INSIDE = 6
_NAMES_IN_COLUMN = 20
_LEGEND_INCHES = 1.6
_LINE_STYLES = ("solid", "dashed", "dotted", "dashdot")


@public("fairmargin.plots")
class GroupScoresDisplay(Saved):
    """A histogram of each group's scores, in one panel for each rate that a criterion compares.

    A group's rate is its share of rows on the positive class's side of the threshold. Make one
    with `from_estimator` or `from_predictions`.

    Parameters
    ----------
    shares : dict
        `shares[panel title][group]` holds the share of the group's rows in each bin.
    bin_edges : array-like of shape (n_bins + 1,)
    threshold : float, default=None
        A score to mark.

    Attributes
    ----------
    axes_ : list of matplotlib Axes
    figure_ : matplotlib Figure
    """

    _has_outliers = False
    _criterion = ""

    def __init__(
        self,
        *,
        shares: Mapping[str, Mapping[Any, ArrayLike]],
        bin_edges: ArrayLike,
        threshold: float | None = None,
    ) -> None:
        self.shares = shares
        self.bin_edges = np.asarray(bin_edges, dtype=np.float64)
        self.threshold = threshold

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: ArrayLike, *, sensitive_features: ArrayLike, **options: Any
    ) -> Self:
        """Plot a fitted classifier's `decision_function`, or else its `predict_proba`.

        `options` go to `from_predictions`. A fair classifier's own `constraint`,
        `pos_label` and `intersect` are the defaults, also inside a pipeline or a search.
        """
        check_same_index(X=X, y=y, sensitive_features=sensitive_features)
        if len(getattr(estimator, "classes_", ())) > 2:
            raise ValueError("GroupScoresDisplay takes only two classes.")
        if hasattr(estimator, "decision_function"):
            scores, threshold = estimator.decision_function(X), 0.0
        else:
            scores, threshold = estimator.predict_proba(X)[:, 1], 0.5
        defaults: dict[str, Any] = {"threshold": threshold}
        for part in (final_step(getattr(estimator, "best_estimator_", estimator))[1], estimator):
            for name in (
                ("constraint", "pos_label", "intersect") if isinstance(part, Estimator) else ()
            ):
                if getattr(part, name, None) is not None:
                    defaults[name] = getattr(part, name)
        options = defaults | options
        return cls.from_predictions(y, scores, sensitive_features=sensitive_features, **options)

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        scores: ArrayLike,
        *,
        sensitive_features: ArrayLike,
        constraint: str = "equal_opportunity",
        pos_label: Any = None,
        intersect: bool = True,
        sample_weight: ArrayLike | None = None,
        bins: int | ArrayLike = 20,
        threshold: float | None = 0.0,
        ax: Any = None,
    ) -> Self:
        """Plot `scores`, with a line at `threshold`. `bins` is their rough number, or their edges.

        Given a number, the bins span the bulk of the scores, and the end bins take the outliers.
        `constraint` names the criterion, and `pos_label` its positive class. Several sensitive
        columns are shown by their intersections or, with `intersect=False`, each on its own. `ax`
        holds an Axes for each panel.
        """
        strata = strata_of(constraint)
        if sensitive_features is None:
            raise ValueError("sensitive_features is None, but the plot needs the groups.")
        values = as_float_column(scores, np.size(scores), "scores")
        beside: dict[str, Any] = {"y_true": y_true, "scores": scores}
        sample = as_sample(
            y_true,
            sample_weight,
            sensitive_features,
            n_rows=len(values),
            pos_label=pos_label,
            **beside,
        )
        weights = sample.weights
        if not np.isfinite(values[sample.is_present]).all():
            raise ValueError("scores contains NaN or infinity.")
        masks = {each: each.contains(sample.is_positive) & sample.is_present for each in strata}
        shown = np.any(list(masks.values()), axis=0)
        has_outliers = False
        if np.ndim(bins) == 0:
            low, high = _bulk(values[shown], threshold)
            has_outliers = bool(low > values[shown].min() or high < values[shown].max())
            values = values.clip(low, high)
        edges = np.histogram_bin_edges(values[shown], bins)
        if np.ndim(bins) == 0 and threshold is not None and edges[0] < threshold < edges[-1]:
            edges = _with_edge_at(threshold, edges)
        partitions = sample.partitions(intersect)
        members = [(part.codes, code) for part in partitions for code in range(len(part.names))]
        shares: dict[str, dict[Any, FloatArray]] = {}
        for stratum, mask in masks.items():
            panel = shares[stratum.rows_name if len(stratum.labels) == 1 else "all rows"] = {}
            for name, (group_of, code) in zip(group_names(partitions), members, strict=True):
                if (rows := mask & (group_of == code)).any():
                    counts, _ = np.histogram(values[rows], edges, weights=weights[rows])
                    panel[name] = counts / weights[rows].sum()
        display = cls(shares=shares, bin_edges=edges, threshold=threshold)
        display._has_outliers = has_outliers
        display._criterion = constraint.replace("_", " ").capitalize()
        return display.plot(ax)

    def plot(self, ax: Any = None, **stairs_options: Any) -> Self:
        """Draw on `ax`, one Axes a panel, or on a new figure. Options go to `stairs`."""
        names = list(dict.fromkeys(name for panel in self.shares.values() for name in panel))
        if len(names) > _MOST_GROUPS:
            raise ValueError(
                f"{len(names)} groups cannot be told apart in one plot; the most is {_MOST_GROUPS}."
            )
        n_panels = len(self.shares)
        n_columns = 0 if len(names) <= _MOST_NAMES_INSIDE else -(-len(names) // _NAMES_IN_COLUMN)
        if ax is None:
            size = (2.0 + 4.4 * n_panels + _LEGEND_INCHES * n_columns, 4.2)
            _, ax = pyplot().subplots(1, n_panels, sharey=True, figsize=size, layout="constrained")
        axes = list(np.ravel(ax))
        if len(axes) != n_panels:
            raise ValueError(f"ax must hold one Axes for each of {list(self.shares)}.")
        self.axes_, self.figure_ = axes, axes[0].figure
        outlines = {}
        for panel, (title, by_group) in zip(axes, self.shares.items(), strict=True):
            for name, shares in by_group.items():
                cycle, colour = divmod(names.index(name), 10)
                style = {"color": f"C{colour}", "linestyle": _LINE_STYLES[cycle], "linewidth": 1.6}
                outlines[name] = panel.stairs(shares, self.bin_edges, **style | stairs_options)
            if self.threshold is not None:
                panel.axvline(self.threshold, color="0.3", linestyle="dashed", linewidth=1)
            panel.set_title(f"{self._criterion}: {title}" if self._criterion else title, **AS_TEXT)
            panel.set_xlabel("score (outliers in the end bins)" if self._has_outliers else "score")
            if not n_columns:
                _add_legend(panel, {name: outlines[name] for name in by_group})
        if n_columns:  # So many names would hide the histograms.
            beside = {"loc": "upper left", "bbox_to_anchor": (1, 1), "fontsize": "x-small"}
            _add_legend(axes[-1], outlines, ncols=n_columns, labelspacing=0.3, **beside)
        axes[0].set_ylabel("share of the group's rows")
        return self


def _add_legend(ax: Any, outlines: Mapping[Any, Any], **options: Any) -> None:
    # Names are set afterwards, since a legend may drop those with a leading underscore.
    legend = ax.legend(outlines.values(), ["group"] * len(outlines), title="group", **options)
    for text, name in zip(legend.get_texts(), outlines, strict=True):
        text.set(text=format_name(name), **AS_TEXT)


def _bulk(scores: FloatArray, threshold: float | None) -> tuple[float, float]:
    """Return the range of the scores that are no outliers."""
    low = np.quantile(scores, _TAIL, method="higher")
    high = np.quantile(scores, 1 - _TAIL, method="lower")
    if (span := high - low) <= 0:
        distinct = np.unique(scores)  # Nearly all scores tie, so the others set the scale.
        return (
            _bulk(distinct, threshold)
            if 3 < len(distinct) < len(scores)
            else tuple(distinct[[0, -1]])
        )
    near = scores[(low - span <= scores) & (scores <= high + span)]
    low, high = near.min(), near.max()
    if threshold is not None:  # An outlier must stay on its own side of the threshold.
        if high <= threshold < scores.max():
            high = min(threshold + _TAIL * span, scores.max())
        if scores.min() <= threshold <= low:
            low = max(threshold - _TAIL * span, scores.min())
    return low, high


def _with_edge_at(threshold: float, edges: FloatArray) -> FloatArray:
    """Shift even bins so that none mixes rows which are predicted differently."""
    width = edges[1] - edges[0]
    first, last = np.floor((edges[[0, -1]] - threshold) / width)
    shifted: FloatArray = threshold + width * np.arange(first, last + 2)
    # Rounding must not leave the extreme scores outside.
    shifted[0], shifted[-1] = min(shifted[0], edges[0]), max(shifted[-1], edges[-1])
    return shifted
