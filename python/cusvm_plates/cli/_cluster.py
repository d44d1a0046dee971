"""Plate reading on a Dask cluster. Tasks carry only paths, so images must be on shared storage."""

import argparse
import functools
import itertools
import pickle
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from pathlib import Path

from cusvm_plates.cli._messages import print_error
from cusvm_plates.cli._plate_options import ReadJob, create_reader
from cusvm_plates.cli._streams import is_stream
from cusvm_plates.plates import PlateReader, ReadResult

try:
    from distributed import Client, Future, KilledWorker
    from distributed.comm import get_address_host_port
except ModuleNotFoundError:
    raise ImportError("--scheduler needs Dask: install cusvm-plates[dask].") from None

ReadFunction = Callable[[PlateReader, argparse.Namespace, list[ReadJob]], Iterator[ReadResult]]
# Enough images to amortise the scheduler's overhead of about 1 ms per task, and to fill GPU
# batches.
MAX_IMAGES_PER_TASK = 32
# Tasks are submitted ahead, because results are consumed in order and some tasks are slow.
MAX_PENDING_TASKS_PER_THREAD = 8


def read_on_cluster(
    read_images: ReadFunction, options: argparse.Namespace, jobs: list[ReadJob]
) -> Iterator[ReadResult]:
    """Run `read_images(reader, options, jobs)` on the cluster, in batches of jobs."""
    # Validate the address first, because the client takes a minute to time out.
    try:
        get_address_host_port(options.scheduler)
    except ValueError as error:
        raise ValueError(f"--scheduler takes an address like tcp://host:8786: {error}") from None
    for path in options.paths:
        if is_stream(path) and not path.is_dir():
            raise ValueError(
                f"--scheduler needs files that its workers can open; {path} is a pipe."
            )
    worker_options = argparse.Namespace(**vars(options))
    worker_options.paths, worker_options.jobs = [], options.jobs or 1
    worker_options.output_directory, worker_options.model = (
        path and Path(path).absolute()
        for path in (worker_options.output_directory, worker_options.model)
    )
    # Invalid options raise an error here, before any task is submitted.
    create_reader(argparse.Namespace(**vars(worker_options) | {"device": "cpu"}))
    # The unique ID prevents a worker from reusing the cached reader of an earlier run.
    pickled_options = pickle.dumps((worker_options, uuid.uuid4()))
    return _stream_outcomes(
        Client(options.scheduler, set_as_default=False), read_images, pickled_options, jobs
    )


def _stream_outcomes(
    client: Client, read_images: ReadFunction, pickled_options: bytes, jobs: list[ReadJob]
) -> Iterator[ReadResult]:
    def submit_batch(batch: list[ReadJob]) -> tuple[list[ReadJob], Future]:
        return batch, client.submit(
            functools.partial(_read_batch, read_images, pickled_options, batch), pure=False
        )

    with client:
        if not client.nthreads():
            print_error("waiting for the cluster to get a worker")
        remaining_jobs = ((file.absolute(), stem) for file, stem in jobs)
        pending_tasks: deque[tuple[list[ReadJob], Future]] = deque()
        while True:
            # If the next result is not ready, use the idle time to update the cluster's size.
            if not (pending_tasks and pending_tasks[0][1].done()):
                max_pending_tasks = MAX_PENDING_TASKS_PER_THREAD * max(
                    sum(client.nthreads().values()), 1
                )
            batch_size = min(len(jobs) // max_pending_tasks + 1, MAX_IMAGES_PER_TASK)
            while len(pending_tasks) < max_pending_tasks and (
                batch := list(itertools.islice(remaining_jobs, batch_size))
            ):
                pending_tasks.append(submit_batch(batch))
            if not pending_tasks:
                return
            batch, future = pending_tasks.popleft()
            try:
                yield from future.result()
            except CancelledError:
                raise ConnectionError("The connection to the Dask scheduler was lost.") from None
            except KilledWorker:
                # Dask has already retried on several workers. Resubmit each image separately, so
                # that one image cannot fail the entire batch.
                if len(batch) == 1:
                    yield OSError(f"{batch[0][0]}: every worker that read it died.")
                else:
                    pending_tasks.extendleft(submit_batch([job]) for job in reversed(batch))


@functools.lru_cache(maxsize=1)
def _get_cached_reader(pickled_options: bytes) -> tuple[PlateReader, argparse.Namespace]:
    options, _ = pickle.loads(pickled_options)
    return create_reader(options), options


def _read_batch(
    read_images: ReadFunction, pickled_options: bytes, jobs: list[ReadJob]
) -> list[ReadResult]:
    return list(read_images(*_get_cached_reader(pickled_options), jobs))
