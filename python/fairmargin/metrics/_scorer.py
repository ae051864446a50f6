"""The fairness gap as a scikit-learn scorer."""

from typing import Any

from sklearn import config_context
from sklearn.metrics import make_scorer

from fairmargin._stats.strata import strata_of
from fairmargin.metrics._gap import fairness_gap


def fairness_scorer(
    constraint: str = "equal_opportunity", *, pos_label: Any = None, intersect: bool = True
) -> Any:
    """Make a scorer of minus `fairness_gap`, so that greater is fairer.

    The scorer requests `sensitive_features`, `group_probabilities` and `sample_weight`. They reach
    it only if metadata routing is on: `sklearn.set_config(enable_metadata_routing=True)`.

    Parameters
    ----------
    constraint : str, default="equal_opportunity"
        Or "predictive_equality", "equalized_odds" or "demographic_parity": the rates to compare.
    pos_label : label, default=None
        The positive class; by default the later of two in sorted order, or each of more.
    intersect : bool, default=True
        With several sensitive columns: compare their intersections, or each column on its own.

    Returns
    -------
    scorer
        For the `scoring` argument of `cross_validate`, `GridSearchCV` and the like.
    """
    strata_of(constraint)  # A search would turn this error into NaN scores.
    scorer = make_scorer(
        routed_fairness_gap,
        greater_is_better=False,
        constraint=constraint,
        pos_label=pos_label,
        intersect=intersect,
    )
    # Requests can only be set while routing is on, but it may be switched on after this call.
    with config_context(enable_metadata_routing=True):
        return scorer.set_score_request(
            sensitive_features=True, group_probabilities=True, sample_weight=True
        )


def describe_scorer(scorer: Any) -> str:
    """Return a scorer's name, or its `repr`: the only public account of its metric and options."""
    try:
        return scorer if isinstance(scorer, str) else repr(scorer)
    except AttributeError:  # scikit-learn 1.7 asks a `partial` for its name.
        return "A scorer"


def routed_fairness_gap(
    y_true: Any,
    y_pred: Any,
    *,
    sensitive_features: Any = None,
    group_probabilities: Any = None,
    sample_weight: Any = None,
    **options: Any,
) -> float:
    """Call `fairness_gap`, or explain how to get the groups here. Pickles refer to this name."""
    if sensitive_features is None and group_probabilities is None:
        raise ValueError(
            "The fairness scorer got no sensitive_features. Call "
            "sklearn.set_config(enable_metadata_routing=True), then pass them as "
            "search.fit(X, y, sensitive_features=s) or "
            "cross_validate(..., params={'sensitive_features': s})."
        )
    return fairness_gap(
        y_true,
        y_pred,
        sensitive_features=sensitive_features,
        group_probabilities=group_probabilities,
        sample_weight=sample_weight,
        **options,
    )
