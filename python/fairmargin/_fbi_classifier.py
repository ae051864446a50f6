"""A linear model trained with the FBI-loss."""

from collections.abc import Sequence
from typing import Any

from fairmargin._base.arrays import FloatArray
from fairmargin._base.parameters import check_number
from fairmargin._criteria.rule_sets import Rule
from fairmargin._data.sample import Sample
from fairmargin._linear import LogitClassifier
from fairmargin._ratios import log_ratios


class FBIClassifier(LogitClassifier):
    """A linear classifier that corrects class imbalance, confounding and unfairness.

    It minimises ½‖w‖² + C Σ ratio^(ξ q) H, where H is a row's cross-entropy and q the probability
    given to wrong classes (Ferrari and Bacciu, 2021). The ratios are `unbalance_ratios` of the
    labels and, if `fit` gets them, the groups. `predict_proba` is therefore shifted toward the rare
    cells, and not calibrated.

    The loss is not convex. The fit finds a local minimum, and `duality_gap_` is NaN unless `xi=0`.

    Parameters
    ----------
    xi : float, default=1.0
        How strongly rare cells are favoured. 0 gives logistic regression.
    constraint : str or None, default=None
        A criterion as in `FairSVC`, to hold on top of the loss's own correction.
    tol : float, default=1e-6
        The share of the objective that a further Newton step may still promise.
    C, fit_intercept, epsilon, max_gap, rules, confidence, min_group_size, intersect, pos_label, \
class_weight, max_iter, verbose, n_jobs
        As in `FairLogisticRegression`, which also lists the attributes.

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
        epsilon: float = 0.0,
        max_gap: float | None = None,
        rules: Sequence[Rule] | None = None,
        confidence: float | None = None,
        min_group_size: int = 0,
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
        self.xi = xi

    def _loss(self, sample: Sample) -> tuple[str, FloatArray | None]:
        xi = check_number("xi", self.xi, at_least=0)
        if xi == 0:
            return "logistic", None
        return "fbi", xi * log_ratios(sample)
