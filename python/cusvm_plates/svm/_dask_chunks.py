"""Converts Dask collections to delayed chunks whose rows correspond to each other."""

from collections.abc import Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed, delayed

from cusvm_plates.hardware import to_host
from cusvm_plates.svm._dask_shuffles import check_shuffles, order_disk_shuffles
from cusvm_plates.svm._typing import MatrixLike
from cusvm_plates.svm._validation import is_dask_collection

# A Dask array, data frame or series. Importing dask.dataframe for its types would require pandas.
type Collection = Any


def get_client() -> Any:
    """Return the `distributed.Client` that Dask would compute on, or None."""
    return getattr(dask.base.get_scheduler(), "__self__", None)


def suppress_large_graph_warning() -> dask.config.set:
    """Suppress the advice to scatter large objects, because the model is deliberately in the graph.

    Without a cluster nothing is set: restoring the setting could remove the defaults that
    `distributed` adds.
    """
    no_limit = {"distributed.admin.large-graph-warning-threshold": "1 PB"}
    return dask.config.set(no_limit if get_client() else {})


def to_delayed_constant(value: object) -> Delayed:
    return delayed(value, traverse=False, pure=False)


def concatenate_chunks(chunks: list[MatrixLike]) -> np.ndarray:
    """Concatenate on the host. Empty chunks are skipped, because they may have another dtype."""
    arrays = [np.asarray(to_host(chunk)) for chunk in chunks]
    return np.concatenate([array for array in arrays if len(array)] or arrays)


def is_frame(value: object) -> bool:
    """Return whether `value` is a Dask data frame or series."""
    # A Delayed instance has every attribute, so check the type.
    return hasattr(type(value), "map_partitions")


def is_single_run(values: Sequence[MatrixLike]) -> bool:
    """Return whether `values` are data frames that can be zipped, so that they share all tasks."""
    return all(map(is_frame, values)) and len({frame.npartitions for frame in values}) == 1


def to_row_collection(value: MatrixLike) -> Collection:
    """Return a Dask data frame or series, or a Dask array whose chunks contain complete rows."""
    if is_frame(value):
        return value
    if not hasattr(type(value), "ndim"):
        raise TypeError(f"Expected a Dask array or data frame; got {type(value).__name__}.")
    array = da.asarray(getattr(value, "data", value))  # Wrappers such as xarray's have `data`.
    if array.ndim == 2 and array.numblocks[1] > 1:
        return array.rechunk({0: "auto", 1: -1} if array.shape[0] > 0 else {1: -1})
    return array


def to_aligned_chunks(inputs: Sequence[MatrixLike]) -> list[list[Delayed]]:
    """Return the chunks of each Dask collection in `inputs`: X, y and the weights.

    The collections must come from `to_row_collection`. If the chunks are computed together, their
    rows correspond. Raises ValueError if a shuffle makes that impossible.
    """
    chunk_lists = _to_delayed_chunks([value for value in inputs if is_dask_collection(value)])
    has_local_input = len(chunk_lists) < sum(
        not (value is None or np.isscalar(value)) for value in inputs
    )
    check_shuffles(chunk_lists, has_local_input=has_local_input)
    return [order_disk_shuffles(chunks) for chunks in chunk_lists]


def _to_delayed_chunks(collections: list[Collection]) -> list[list[Delayed]]:
    """Return the chunks of each collection, such that shared tasks are computed only once."""
    frames = [collection for collection in collections if is_frame(collection)]
    if len(frames) > 1 and is_single_run(frames):
        options = {"meta": frames[0]._meta, "enforce_metadata": False, "transform_divisions": False}
        tuples = frames[0].map_partitions(_pack_tuple, *frames[1:], **options).to_delayed()
        frame_chunks = ([chunks[index] for chunks in tuples] for index in range(len(frames)))
    else:
        frame_chunks = (frame.to_delayed() for frame in frames)
    return [
        next(frame_chunks)
        if is_frame(collection)
        else collection.to_delayed(optimize_graph=False).ravel().tolist()
        for collection in collections
    ]


def _pack_tuple(*chunks: MatrixLike) -> tuple[MatrixLike, ...]:
    return chunks
