"""Keeps the rows of X, y and the weights aligned when they come from separate runs of a shuffle.

A sort, a merge and a group-by of a Dask data frame all shuffle. Dask has no public way to find a
shuffle in a graph, so this module recognises the keys of its tasks.
"""

import re
import uuid

import dask
import joblib
from dask.delayed import Delayed, delayed
from dask.highlevelgraph import HighLevelGraph

from cusvm_plates.engine import count_rows
from cusvm_plates.svm._typing import MatrixLike

# The key prefix of the tasks that write one input partition of Dask's disk shuffle.
SHUFFLE_WRITE_PREFIX = "shuffle-partition-"
# It matches some keys of every shuffle: disk, peer-to-peer and task-based.
SHUFFLE_KEY_PATTERN = re.compile(
    rf"{SHUFFLE_WRITE_PREFIX}|(shuffle|hash-join)-transfer-|(simple|task)shuffle-"
)
SOURCE_RANK_COLUMN = "_source_rank"


def check_shuffles(chunk_lists: list[list[Delayed]], *, has_local_input: bool) -> None:
    """Raise ValueError if shuffles may order the rows of the inputs differently.

    The rows correspond if the inputs share their shuffles, or if each has a shuffle and the row
    counts of their chunks are equal. Otherwise the data must define the order, as unique keys do.
    """
    key_sets = [_find_shuffle_keys(chunks) for chunks in chunk_lists]
    shuffled_lists = [chunks for chunks, keys in zip(chunk_lists, key_sets, strict=True) if keys]
    unverified_lists = []
    if len({*filter(None, key_sets)}) > 1 and len({*map(_count_chunk_rows, shuffled_lists)}) > 1:
        unverified_lists = shuffled_lists
    elif has_local_input or not all(key_sets):
        # The other inputs may come from an earlier run, which only a disk shuffle does not repeat.
        unverified_lists = filter(_has_disk_shuffle, shuffled_lists)
    if not all(map(_has_defined_order, unverified_lists)):
        raise ValueError(
            "X, y and sample_weight do not come from the same run of a Dask shuffle, sort or "
            "merge, so their rows do not correspond. Pass columns of one Dask data frame, or call "
            "persist() on it first."
        )


def _count_chunk_rows(chunks: list[Delayed]) -> tuple[int, ...]:
    return tuple(dask.compute(*map(delayed(count_rows), chunks)))


def _find_shuffle_keys(chunks: list[Delayed]) -> frozenset[object]:
    return frozenset(key for key in chunks[0].dask if SHUFFLE_KEY_PATTERN.search(str(key)))


def _has_defined_order(chunks: list[Delayed]) -> bool:
    """Return whether the data alone orders the rows. Only a disk shuffle can be tested for that."""
    if not _has_disk_shuffle(chunks):
        return False
    forward, backward = (
        dask.compute(*map(delayed(joblib.hash), order_disk_shuffles(chunks, direction)))
        for direction in (1, -1)
    )
    return bool(forward == backward)


def _is_shuffle_write(key: object) -> bool:
    return isinstance(key, tuple) and str(key[0]).startswith(SHUFFLE_WRITE_PREFIX)


def _has_disk_shuffle(chunks: list[Delayed]) -> bool:
    return any(map(_is_shuffle_write, chunks[0].dask))


def order_disk_shuffles(chunks: list[Delayed], direction: int = 1) -> list[Delayed]:
    """Make each disk shuffle order its rows by input partition, as Dask's other shuffles do.

    The disk shuffle, which is the default without a cluster, orders them by the timing of its
    threads, so two runs of it do not correspond. `direction=-1` reverses the input partitions.
    """
    if not _has_disk_shuffle(chunks):
        return chunks
    from dask.dataframe.shuffle import collect

    graph = dict(dask.base.collections_to_expr(chunks, optimize_graph=False).__dask_graph__())
    for key, task in graph.items():
        if _is_shuffle_write(key):
            write, rows, *arguments = task
            graph[key] = (write, (_add_source_rank, rows, direction * key[1]), *arguments)
        elif isinstance(task, tuple) and task and task[0] is collect:
            graph[key] = (_sort_by_source_rank, task)
    layer = f"ordered-{uuid.uuid4().hex}"
    layers = HighLevelGraph.from_collections(layer, graph)
    return [Delayed(chunk.key, layers, layer=layer) for chunk in chunks]


def _add_source_rank(rows: MatrixLike, rank: int) -> MatrixLike:
    return rows.assign(**{SOURCE_RANK_COLUMN: rank})


def _sort_by_source_rank(rows: MatrixLike) -> MatrixLike:
    if SOURCE_RANK_COLUMN not in rows:  # an empty partition
        return rows
    return rows.sort_values(SOURCE_RANK_COLUMN, kind="stable").drop(columns=SOURCE_RANK_COLUMN)
