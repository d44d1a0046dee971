"""The CPU cores and memory available to this process."""

import functools
import os
from pathlib import Path

import joblib
import psutil

# joblib.cpu_count respects a container's CPU quota. It is slow, so the result is cached.
get_core_count = functools.cache(joblib.cpu_count)


def get_thread_count(n_jobs: int | None) -> int:
    """Resolve `n_jobs` to a thread count. None means all available cores, and -2 all but one."""
    core_count = get_core_count()
    if hasattr(os, "sched_getaffinity"):
        core_count = min(core_count, len(os.sched_getaffinity(0)))
    if n_jobs is not None and n_jobs > 0:
        return min(n_jobs, core_count)
    # joblib sets OMP_NUM_THREADS in its workers to prevent oversubscription.
    thread_limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    if thread_limit.isdecimal() and int(thread_limit) > 0:
        core_count = min(core_count, int(thread_limit))
    return max(core_count + 1 + (n_jobs or -1), 1)


def get_free_memory() -> int:
    """Return the available memory in bytes, within the cgroup's limit if there is one."""
    available_bytes: int = psutil.virtual_memory().available
    try:
        limit_bytes = int(Path("/sys/fs/cgroup/memory.max").read_text())
    except (OSError, ValueError):  # no container, or one without a limit
        return available_bytes
    return min(available_bytes, limit_bytes - psutil.Process().memory_info().rss)
