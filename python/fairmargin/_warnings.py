"""The library's own warning category."""


class FairnessWarning(UserWarning):
    """A fit or a metric is less fair, or less informative, than was asked for."""
