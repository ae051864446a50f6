"""Cuts a call's arguments into blocks of the same rows."""

import math
import numbers
import sys
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from fairmargin._dask._pairing import paired_pieces
from fairmargin._dask._tasks import Lazy, compute, literal, persist, size_in_bytes, task
from fairmargin._data.containers import check_length, check_same_index, is_dask, is_instance_of

#: The start and stop of the rows to take from a piece, and its whole height.
_Cut = tuple[int, int, int]
#: The pieces that make up one argument on one block. Without cuts, the one piece is taken whole.
_Source = tuple[list[Lazy], list[_Cut] | None]


@dataclass(frozen=True, eq=False)
class Blocks:
    #: For each block that has rows, a dict of the arguments' values on them.
    arguments: list[Lazy]
    n_rows: int
    #: The size of the argument whose blocks the others follow.
    n_bytes: int
    #: Whether a block's rows may come in another order each time that it is computed.
    is_unordered: bool


def align(**arguments: Any) -> Blocks:
    """Cut all arguments where the first Dask collection is cut. Those that are None are left out.

    Rows pair up by position. Chunks of unknown size cost one pass to measure them.
    """
    given = {name: value for name, value in arguments.items() if value is not None}
    collections = {name: value for name, value in given.items() if is_dask(value)}
    pieces, is_unordered = paired_pieces(
        {name: with_whole_rows(value, name) for name, value in collections.items()},
        [name for name in given if name not in collections and not _is_constant(given[name], name)],
    )
    leader = next(iter(collections))
    heights, n_bytes = _measure(collections, pieces, leader)
    n_rows = sum(heights[leader])
    if n_rows == 0:
        raise ValueError(f"{leader} is empty: it has 0 samples.")
    spans = [span for span in pairwise([0, *accumulate(heights[leader])]) if span[0] < span[1]]
    sources: dict[str, list[_Source]] = {}
    for name, value in given.items():
        if name in collections:
            check_length(range(sum(heights[name])), n_rows, name)
            sources[name] = _recut(pieces[name], heights[name], spans)
        else:
            sources[name] = [([piece], None) for piece in _send(value, name, spans)]
    blocks = [
        task(
            _bundle,
            *(piece for pieces, _ in block for piece in pieces),
            cuts={name: cuts for name, (_, cuts) in zip(sources, block, strict=True)},
        )
        for block in zip(*sources.values(), strict=True)
    ]
    return Blocks(blocks, n_rows, n_bytes, is_unordered)


def with_whole_rows(collection: Any, name: str) -> Any:
    """Join the chunks of an array that lie side by side."""
    if not is_instance_of(collection, "dask.array", "Array"):
        return collection
    if collection.ndim not in (1, 2):
        raise ValueError(f"{name} must have one or two dimensions; got shape {collection.shape}.")
    if collection.ndim == 2 and math.isnan(collection.shape[1]):
        raise ValueError(f"{name} has an unknown number of columns: call compute_chunk_sizes().")
    return collection if collection.numblocks[1:] in ((), (1,)) else collection.rechunk({1: -1})


def header_of(X: Any) -> Any:
    """Return a table in memory with the columns of `X`, and no rows."""
    if X.ndim != 2 or X.shape[1] == 0:
        raise ValueError("Expected a 2D array or a data frame with at least 1 feature(s) as X.")
    if is_instance_of(X, "dask.array", "Array"):
        return np.empty((0, with_whole_rows(X, "X").shape[1]))
    return sys.modules["pandas"].DataFrame(columns=X.columns)


def _measure(
    collections: dict[str, Any], pieces: dict[str, list[Lazy]], leader: str
) -> tuple[dict[str, list[int]], int]:
    """Return the heights of each collection's pieces, and the leader's bytes."""
    heights = {
        name: list(value.chunks[0])
        for name, value in collections.items()
        if is_instance_of(value, "dask.array", "Array") and not math.isnan(value.shape[0])
    }
    # The shape of a sparse array says nothing of its size.
    if leader in heights and not isinstance(collections[leader]._meta, np.ndarray):
        del heights[leader]
    unknown = [name for name in collections if name not in heights]
    measures = [task(_height_and_bytes, piece) for name in unknown for piece in pieces[name]]
    measured = iter(compute(measures))
    sizes = {name: [next(measured) for _ in pieces[name]] for name in unknown}
    heights |= {name: [height for height, _ in sizes[name]] for name in unknown}
    if leader in sizes:
        return heights, sum(n_bytes for _, n_bytes in sizes[leader])
    return heights, collections[leader].nbytes


def _recut(pieces: list[Lazy], heights: list[int], spans: list[tuple[int, int]]) -> list[_Source]:
    starts = np.cumsum([0, *heights])
    sources: list[_Source] = []
    for start, stop in spans:
        first, last = np.searchsorted(starts, [start, stop - 1], side="right") - 1
        used = [k for k in range(first, last + 1) if heights[k]]
        cuts = [(max(0, start - starts[k]), stop - starts[k], heights[k]) for k in used]
        sources.append(([pieces[k] for k in used], cuts))
    return sources


def _is_constant(value: Any, name: str) -> bool:
    return name == "sample_weight" and isinstance(value, numbers.Real)


def _send(value: Any, name: str, spans: list[tuple[int, int]]) -> list[Any]:
    """Hand an argument that is in memory to the workers, once."""
    if _is_constant(value, name):
        return [value] * len(spans)
    if not isinstance(value, list | tuple) and not hasattr(value, "shape"):
        value = np.asarray(value)
    if getattr(value, "shape", None) == ():
        raise ValueError(f"{name} must be an array-like with one entry for each row.")
    check_length(value, spans[-1][1], name)
    return persist([literal(_slice(value, start, stop)) for start, stop in spans])


def _height_and_bytes(piece: Any) -> tuple[int, int]:
    return piece.shape[0], size_in_bytes(piece)


def _slice(rows: Any, start: int, stop: int) -> Any:
    return getattr(rows, "iloc", rows)[start:stop]


def _join(pieces: list[Any], cuts: list[_Cut]) -> Any:
    parts = []
    for piece, (start, stop, height) in zip(pieces, cuts, strict=True):
        if piece.shape[0] != height:
            raise ValueError(
                f"A block has {piece.shape[0]} rows where {height} were expected. The collection's "
                "chunks are wrong, or it changes each time that it is computed: persist() it."
            )
        parts.append(piece if start == 0 and stop >= height else _slice(piece, start, stop))
    if len(parts) == 1:
        return parts[0]
    if hasattr(parts[0], "iloc"):
        return sys.modules["pandas"].concat(parts)
    is_masked = any(isinstance(part, np.ma.MaskedArray) for part in parts)
    arrays: Any = np.ma if is_masked else np
    return arrays.concatenate(parts)


def _bundle(*pieces: Any, cuts: dict[str, list[_Cut] | None]) -> dict[str, Any]:
    rest = iter(pieces)
    arguments = {
        name: next(rest) if own is None else _join([next(rest) for _ in own], own)
        for name, own in cuts.items()
    }
    check_same_index(**arguments)
    return arguments
