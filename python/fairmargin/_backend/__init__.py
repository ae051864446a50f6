"""The compiled core's records, its threads and devices, and its loss kernel."""

from fairmargin import _core as core

__all__ = ["core"]
