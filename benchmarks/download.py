"""`make data`: downloads the public SVM data sets and stores them in the benchmarks' format."""

import argparse
import functools
import gzip
import sys
import urllib.request
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from cusvm_plates.files import atomic_write
from sklearn.datasets import dump_svmlight_file

from benchmarks import DATA_DIRECTORY
from benchmarks.sources import LIBSVM_TEXT, SOURCES, Fetch
from benchmarks.workloads import Split, get_dense_path, get_sparse_paths, is_stored

TIMEOUT_SECONDS = 60  # for each socket operation
TEXT_DIRECTORY_NAME = "libsvm_text"


def fetch_url(mirror: str | None, url: str) -> bytes:
    """Return the contents of `url`, decompressed if it ends in .gz."""
    if mirror:
        url = f"{mirror.rstrip('/')}/{url.removeprefix('https://')}"
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            contents = response.read()
    except OSError as error:
        raise OSError(f"{url}: {error}") from error
    return gzip.decompress(contents) if url.endswith(".gz") else contents


def compute_checksum(split: Split) -> int:
    """Return the CRC-32 of the values as float32, so that it does not depend on their dtype."""
    crc = 0
    for field in split:
        for array in (field.indptr, field.indices, field.data) if sp.issparse(field) else (field,):
            crc = zlib.crc32(np.ascontiguousarray(array, np.float32) + 0, crc)  # -0 + 0 is 0
    return crc


def _downcast_integers(array: np.ndarray) -> np.ndarray:
    """If all values are integers, convert `array` to a small dtype that holds them."""
    if (array % 1).any():
        return array
    bound_dtypes = (
        np.min_scalar_type(int(bound)) for bound in (array.min(initial=0), array.max(initial=0))
    )
    return array.astype(np.result_type(*bound_dtypes))


def _save_dataset(directory: Path, name: str, split: Split) -> None:
    if not sp.issparse(split.X_train):
        with atomic_write(get_dense_path(directory, name)) as stream:
            np.savez_compressed(
                stream, **{k: _downcast_integers(v) for k, v in split._asdict().items()}
            )
        return
    for path, (X, y) in zip(get_sparse_paths(directory, name), (split[:2], split[2:]), strict=True):
        with atomic_write(path) as stream, gzip.GzipFile("", "wb", fileobj=stream) as compressed:
            dump_svmlight_file(X, y, compressed, zero_based=False)


def _download_dataset(directory: Path, name: str, fetch: Fetch) -> str:
    if is_stored(directory, name):
        return "already there"
    loader, expected_checksum = SOURCES[name]
    split = loader(fetch)
    if not len(split.y_train) or not len(split.y_test):
        raise ValueError(
            f"{name} has too few rows: {len(split.y_train)} for training and "
            f"{len(split.y_test)} for testing"
        )
    directory.mkdir(parents=True, exist_ok=True)
    _save_dataset(directory, name, split)
    if expected_checksum not in (None, compute_checksum(split)):
        return "saved, but it differs from the copy that docs/performance.md was measured on"
    return "saved"


def _download_text_files(directory: Path, fetch: Fetch) -> str:
    missing = [name for name in LIBSVM_TEXT if not (directory / name).exists()]
    for name in missing:
        contents = fetch(LIBSVM_TEXT[name])
        directory.mkdir(parents=True, exist_ok=True)
        with atomic_write(directory / name) as stream:
            stream.write(contents)
    return "saved" if missing else "already there"


def main(arguments: Sequence[str] | None = None) -> int:
    known_names = [*SOURCES, TEXT_DIRECTORY_NAME]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"by default all: {', '.join(known_names)}")
    parser.add_argument(
        "--data", type=Path, default=DATA_DIRECTORY, help="the parent directory of svm/"
    )
    parser.add_argument("--mirror", metavar="URL", help="fetch https://HOST/PATH as URL/HOST/PATH")
    options = parser.parse_args(arguments)
    if unknown_names := [name for name in options.names if name not in known_names]:
        parser.error(f"unknown data set {unknown_names[0]}. Choose from {', '.join(known_names)}.")
    directory, fetch = options.data / "svm", functools.partial(fetch_url, options.mirror)
    print(f"Saving the data sets to {directory}.")
    failed_names = []
    for name in options.names or known_names:
        print(f"{name}: ", end="", flush=True)
        try:
            is_dataset = name in SOURCES
            print(
                _download_dataset(directory, name, fetch)
                if is_dataset
                else _download_text_files(directory / name, fetch)
            )
        except Exception as error:  # a parser can raise any exception on a corrupt file
            print(f"failed: {type(error).__name__}: {error}")
            failed_names.append(name)
    if failed_names:
        print(f"Run this again to fetch only what is missing: {', '.join(failed_names)}.")
    return int(bool(failed_names))


if __name__ == "__main__":
    sys.exit(main())
