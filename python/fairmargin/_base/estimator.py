"""What all of the library's estimators share: all-or-nothing fits, and a versioned saved form."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from sklearn.base import BaseEstimator

#: Raise this when the fitted attributes change, and migrate older states.
FORMAT_VERSION = 2
_FORMAT_KEY = "_fairmargin_format"


class Estimator(BaseEstimator):  # type: ignore[misc]
    @contextmanager
    def _draft(self) -> Iterator[Self]:
        """Yield an unfitted copy, whose attributes replace this one's if the block succeeds.

        So a fit that fails or is interrupted leaves an earlier one whole.
        """
        draft = object.__new__(type(self))
        draft.__dict__ = {key: value for key, value in vars(self).items() if not key.endswith("_")}
        yield draft
        self.__dict__ = draft.__dict__

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), _FORMAT_KEY: FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = copy.copy(state)
        version = state.pop(_FORMAT_KEY, None)
        if not isinstance(version, int) or not 1 <= version <= FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was saved in format version {version!r}, but this "
                f"release of fairmargin reads versions up to {FORMAT_VERSION}. A newer release "
                "saved it, or the file is damaged: upgrade fairmargin to open it."
            )
        super().__setstate__(self._from_format_1(state) if version == 1 else state)

    @staticmethod
    def _from_format_1(state: dict[str, Any]) -> dict[str, Any]:
        return state
