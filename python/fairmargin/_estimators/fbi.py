"""A linear model trained with the FBI-loss."""

from collections.abc import Sequence
from typing import Any

from fairmargin._base.arrays import FloatArray
from fairmargin._base.parameters import check_number
from fairmargin._base.rule import Rule
from fairmargin._base.state import public
from fairmargin._data.sample import Sample
from fairmargin._estimators.linear import LogitClassifier
from fairmargin._ratios import log_ratios


@public("fairmargin")
class FBIClassifier(LogitClassifier):
    """A linear classifier that corrects class imbalance, confounding and unfairness.

    It minimises ½‖w‖² + C Σ ratio^(ξ q) H, where H is a row's cross-entropy and q the probability
    given to wrong classes (Ferrari and Bacciu, 2021). The ratios are `unbalance_ratios` of the
    labels and, if `fit` gets them, the groups. `predict_proba` is therefore shifted toward the rare
    cells, and not calibrated.

    The loss is not convex. The fit finds a local minimum, and `duality_gap_` is NaN unless `xi=0`.

    Parameters
    ----------
    C : float, default=1.0
        The weight of the loss against the regulariser. `numpy.inf` leaves the regulariser out.
    xi : float, default=1.0
        How strongly rare cells are favoured. 0 gives logistic regression.
    fit_intercept : bool, default=True
        Whether there is an intercept. `max_gap` and `rules` need one.
    constraint : str or None, default=None
        "equal_opportunity", "predictive_equality", "equalized_odds" or "demographic_parity", to
        hold on top of the loss's own correction.
    epsilon : float, default=None
        By how much the groups' mean scores may differ: 0 gives the model of Donini et al. None
        starts from that, and goes on to bound the gap in rates if it is clearly above 0.02.
    max_gap : float, default=None
        Short for a `MaxGap` on each rate of `constraint`, in addition to `rules`.
    rules : list of rules from `fairmargin.rules`, default=None
        Limits on the rates of `predict`, which replace `epsilon`.
    confidence : float, default=None
        If given, as 0.95, half of the rows are held out to show that the rules hold on the
        population. `meets_rules_` is then falsely True with a chance of at most 1 - `confidence`.
    min_group_size : int or float, default=0
        A group with fewer compared rows, or below 1 a smaller share, is left out with a warning.
    intersect : bool, default=True
        With several sensitive columns: constrain their intersections, or each column on its own.
    pos_label : label, default=None
        The positive class of the criterion and the rules; by default `classes_[1]`, or each of
        more than two classes in turn.
    class_weight : dict or "balanced", default=None
        Multiplies C for each class.
    tol : float, default=1e-6
        The share of the objective that a further Newton step may still promise.
    max_iter : int, default=-1
        The most iterations; -1 picks a finite budget.
    verbose : bool, default=False
        Whether to show a progress bar, and print the solver's final status.
    n_jobs : int, default=None
        Threads; None uses all usable cores. The model does not depend on it.

    Attributes
    ----------
    coef_, intercept_ : ndarray
        The weights of the columns and the intercept: one row, or one for each of many classes.
    gap_ : float
        The largest minus the smallest of the groups' rates that `rules`, or else `constraint`,
        compare, on rows that the model has not bent to. With neither, it is that of the true
        positive rate. NaN without such rates.
    measured_on_ : {"training rows", "out of fold", "held-out rows"}
        Which rows those are.
    meets_rules_ : bool or None
        Whether all of `rules` and `max_gap` hold on those rows or, under `confidence`, were shown
        to hold on the population. None if there are none.
    rule_results_ : dict
        After a fit with rules: a `RuleResult` for each, with its value and its interval.
    calibration_, cutoff_probability_
        Likewise: the scores and the probabilities between which `predict_calibrated_proba`
        interpolates, and its value where `predict` turns.
    status_ : {"optimal", "searched", "iteration_limit", "precision_limit"}
        "searched" is the best model found under rules. The last two come with a warning.
    objective_, duality_gap_, constraint_residual_ : float
        The optimum lies at most `duality_gap_` below `objective_`, and the groups' mean scores
        differ by `constraint_residual_` beyond `epsilon`.
    n_iter_ : ndarray of shape (1,)
        The solver's iterations.
    classes_, class_weight_ : ndarray
        The sorted labels, and what a mistake costs in each.
    n_features_in_, feature_names_in_
        The number of columns of `X`, and their names if it had any.

    Examples
    --------
    >>> from fairmargin.datasets import make_fair_classification
    >>> X, y, groups = make_fair_classification(random_state=0)
    >>> FBIClassifier(xi=1.0).fit(X, y, sensitive_features=groups).status_
    'optimal'
    """

    def __init__(
        self,
        C: float = 1.0,
        *,
        xi: float = 1.0,
        fit_intercept: bool = True,
        constraint: str | None = None,
        epsilon: float | None = None,
        max_gap: float | None = None,
        rules: Sequence[Rule] | None = None,
        confidence: float | None = None,
        min_group_size: float = 0,
        intersect: bool = True,
        pos_label: Any = None,
        class_weight: Any = None,
        tol: float = 1e-6,
        max_iter: int = -1,
        verbose: bool | int = False,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            C,
            fit_intercept=fit_intercept,
            constraint=constraint,
            epsilon=epsilon,
            max_gap=max_gap,
            rules=rules,
            confidence=confidence,
            min_group_size=min_group_size,
            intersect=intersect,
            pos_label=pos_label,
            class_weight=class_weight,
            tol=tol,
            max_iter=max_iter,
            verbose=verbose,
            n_jobs=n_jobs,
        )
        del self.l1_ratio, self.monotonic_cst  # Their solver needs a convex loss.
        self.xi = xi

    def _loss(self, sample: Sample) -> tuple[str, FloatArray | None]:
        xi = check_number("xi", self.xi, at_least=0)
        if xi == 0:
            return "logistic", None
        return "fbi", xi * log_ratios(sample)
