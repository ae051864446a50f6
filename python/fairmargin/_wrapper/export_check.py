"""Saves and loads an exported booster, and compares it with the model on made-up rows."""

from collections.abc import Callable
from typing import Any

import narwhals as nw
import numpy as np
from scipy.special import expit

from fairmargin._base.arrays import FloatArray
from fairmargin._wrapper.libraries import is_lightgbm

#: By the name of each column of a pandas frame: its categories, or None.
Categories = dict[Any, Any] | None

_MOST_ROWS, _MOST_ENTRIES = 512, 2**22
#: XGBoost sums in float32.
_TOLERANCE = 1e-4


def categories_of(X: Any) -> Categories:
    """The boosters hold these names too, so they say nothing more of the rows."""
    if not nw.dependencies.is_pandas_dataframe(X):
        return None
    dtypes = X.dtypes.items()
    return {k: np.asarray(d.categories) if d.name == "category" else None for k, d in dtypes}


def check_export(
    booster: Any, learner: Any, categories: Categories, scores_of: Callable[[Any], FloatArray]
) -> None:
    """`learner` is the user's, from which the booster was made."""
    missing = getattr(learner, "missing", None)
    for rows in _probes(learner.n_features_in_, categories, missing):
        expected = scores_of(rows)
        scores, chances = _served(booster, rows, is_lightgbm(learner))
        allowed = _TOLERANCE * np.maximum(1, np.abs(expected))
        errors = np.maximum(np.abs(scores - expected), np.abs(chances - expit(expected)))
        if (errors <= allowed).all():
            continue
        remedy = "Save the model itself, with pickle."
        if missing is not None and not np.isnan(missing):
            remedy = f"A booster's file can't hold missing={missing!r}: fit on NaN in its place."
        raise ValueError(
            f"The exported booster's scores differ from the model's by up to {errors.max():.3g}, "
            f"so it is not returned. {remedy}"
        )


def _probes(width: int, categories: Categories, missing: float | None) -> list[Any]:
    """Numbers of all sizes with holes, and categories in their own order and in another."""
    rng = np.random.default_rng(0)
    shape = (int(np.clip(_MOST_ENTRIES // width, 8, _MOST_ROWS)), width)
    values = rng.normal(size=shape) * 10.0 ** rng.choice([-2, 0, 0, 0, 1, 2, 4, 6], shape)
    kinds = rng.integers(12, size=shape)
    values = np.where(kinds < 3, np.abs(values).round(), values)
    values[kinds == 3], values[kinds == 4] = np.nan, np.nan if missing is None else missing
    if categories is None:
        return [values]
    import pandas as pd

    frame = pd.DataFrame(values, columns=list(categories))
    other = frame.copy()
    for name, names in categories.items():
        if names is not None:
            codes = rng.integers(-1, len(names), size=len(frame))
            frame[name] = column = pd.Categorical.from_codes(codes, names)
            other[name] = column.set_categories(names[:0:-1] if len(names) > 1 else names)
    return [frame, other]


def _served(booster: Any, rows: Any, is_of_lightgbm: bool) -> tuple[FloatArray, FloatArray]:
    """Return the raw scores and the probabilities that its file gives."""
    if is_of_lightgbm:
        loaded = type(booster)(model_str=booster.model_to_string())
        return loaded.predict(rows, raw_score=True), loaded.predict(rows)
    loaded = type(booster)(model_file=booster.save_raw())
    return loaded.inplace_predict(rows, predict_type="margin"), loaded.inplace_predict(rows)
