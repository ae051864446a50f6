"""The compiled core's records, its threads and devices, and its loss kernel."""

from fairmargin import _core as core

__all__ = ["core"]


# TEMPORARY
def _all(one, many):  # type: ignore
    return lambda p, s, e: (
        getattr(core, many)(p, s, e) if p.classes else [getattr(core, one)(p, s, e)]
    )


core.fit_linear_all = _all("fit_linear", "fit_linear_classes")
core.fit_kernel_all = _all("fit_kernel_svm", "fit_kernel_classes")
core.combine_all = lambda p, s, e: (
    core.combine_class_scores if p.classes else core.combine_scores
)(p, s, e)
