"""Reads and sets the metadata requests of an estimator or a scorer."""

from typing import Any

from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object


def requests_of(owner: Any, method: str) -> dict[str, Any]:
    """Return what `owner` requests for itself: True, False, an alias, or None where it is unset."""
    if not isinstance(owner, BaseEstimator):
        request = get_routing_for_object(owner)
    else:
        try:  # A router's own answer would mix in its members' requests.
            request = BaseEstimator.get_metadata_routing(owner)
        except ValueError:  # RFECV has no requests of its own, and raises.
            return {}
    return dict(getattr(request, method).requests) if isinstance(request, MetadataRequest) else {}


def set_requests(owner: Any, method: str, requests: dict[str, Any]) -> None:
    if not requests or not hasattr(owner, f"set_{method}_request"):
        return
    with config_context(enable_metadata_routing=True):
        getattr(owner, f"set_{method}_request")(**requests)
    # A request refers back to its owner, and skops cannot save that cycle.
    for request in vars(owner).values():
        for each in (request, *vars(request).values()) if type(request) is MetadataRequest else ():
            if hasattr(each, "owner"):
                each.owner = type(owner).__name__
