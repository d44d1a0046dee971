"""Tests `make data` against a local server with small synthetic files in the sources' formats."""

import functools
import gzip
import http.server
import io
import json
import threading
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import dump_svmlight_file

from benchmarks import DATA_DIRECTORY, download, sources, workloads

RNG = np.random.default_rng(0)
X = RNG.integers(-5, 300, (10, 4)) + 0.0
CELLS = RNG.integers(3, size=(10, 4))
Y = np.arange(10) % 2 + 1
SIGNS = np.where(Y == 1, 1, -1)


class Handler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def copyfile(self, source, output):
        contents = source.read()
        output.write(contents[: len(contents) // 2] if self.server.truncates_response else contents)


class Mirror:
    def __init__(self, server, served_directory, data_directory):
        self.server, self.served_directory, self.data_directory = (
            server,
            served_directory,
            data_directory,
        )

    def add_file(self, url, contents):
        path = self.served_directory / url.removeprefix("https://")
        path.parent.mkdir(parents=True, exist_ok=True)
        contents = contents.encode() if isinstance(contents, str) else contents
        path.write_bytes(gzip.compress(contents) if url.endswith(".gz") else contents)

    def run_download(self, *names):
        url = f"http://127.0.0.1:{self.server.server_port}"
        return download.main([*names, "--data", str(self.data_directory), "--mirror", url])

    def download_dataset(self, name):
        assert self.run_download(name) == 0
        split = workloads.read_dataset(self.data_directory / "svm", name)
        return [array.toarray() if sp.issparse(array) else array for array in split]

    def list_written_files(self):
        return sorted(path.name for path in self.data_directory.rglob("*") if path.is_file())


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(Handler, directory=tmp_path / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        server.truncates_response = False
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield Mirror(server, tmp_path / "served", tmp_path / "data")
        server.shutdown()


def encode_libsvm(rows=X, labels=Y):
    dump_svmlight_file(rows, labels, stream := io.BytesIO(), zero_based=False)
    return stream.getvalue()


def encode_csv(*columns, separator=","):
    return pd.DataFrame(np.column_stack(columns)).to_csv(sep=separator, index=False)


def encode_matlab(**arrays):
    scipy.io.savemat(stream := io.BytesIO(), arrays)
    return stream.getvalue()


def encode_rdata(value, directory):
    with warnings.catch_warnings(action="ignore"):
        pytest.importorskip("rdata").write_rda(directory / "made.rda", {"made": value})
    return (directory / "made.rda").read_bytes()


def assert_splits_equal(actual, *expected):
    for actual_array, expected_array in zip(actual, expected, strict=True):
        assert_array_equal(actual_array, expected_array)


def split_train_test(rows, labels):
    train, test = np.split(np.random.default_rng(0).permutation(10), [8])
    return rows[train], labels[train], rows[test], labels[test]


SINGLE_FILE_DATASETS = {
    "heart_scale": (sources.HEART, encode_libsvm(X / 8, SIGNS), X / 8, SIGNS),
    "covtype_sample": (sources.COVTYPE, encode_csv(range(10), X, Y), X, Y),
    "cpusmall": (
        f"{sources.CPUSMALL}/227_cpu_small.tsv.gz",
        encode_csv(X, Y, separator="\t"),
        X,
        Y,
    ),
    "connect4": (
        f"{sources.CONNECT4}/connect-4.tsv.gz",
        encode_csv(CELLS, Y, separator="\t"),
        np.column_stack([cell == state for cell in CELLS.T for state in range(3)]),
        Y,
    ),
    "cod_rna": (f"{sources.CONVEX}/cor_rna_scaled.mat", encode_matlab(A=X, b=SIGNS), X, SIGNS),
    "splice": (f"{sources.CONVEX}/splice_scaled.mat", encode_matlab(y=Y == 1, X=X.T), X, SIGNS),
    "ijcnn1_12f": (
        f"{sources.CONVEX}/ijcnn1.mat",
        encode_matlab(X=sp.csc_matrix(np.hstack([np.zeros((10, 10)), X, X, X])), y=SIGNS),
        np.hstack([X, X, X]),
        SIGNS,
    ),
    "news20_pcmac": (sources.PCMAC, encode_matlab(X=X, Y=Y[:, None]), X, Y),
}
TWO_FILE_DATASETS = {
    "a9a": (f"{sources.MULTISVM}/adult/a9a{{}}.gz", SIGNS),
    "w8a": (f"{sources.MULTISVM}/web/w8a{{}}.gz", SIGNS),
    "letter_scale": (f"{sources.MULTISVM}/letter/letter.scale{{}}.gz", Y),
    "pendigits": (sources.PENDIGITS + "{}", Y),
    "svmguide1": (sources.SVMGUIDE + "{}", Y),
}


@pytest.mark.parametrize("name", SINGLE_FILE_DATASETS)
def test_download_single_file_dataset_is_split(mirror, name):
    url, contents, rows, labels = SINGLE_FILE_DATASETS[name]
    mirror.add_file(url, contents)
    assert_splits_equal(mirror.download_dataset(name), *split_train_test(rows, labels))


@pytest.mark.parametrize("name", TWO_FILE_DATASETS)
def test_download_two_file_dataset_keeps_split_and_column_count(mirror, name):
    url, labels = TWO_FILE_DATASETS[name]
    X_last_column_zero = X * [1, 1, 1, 0]
    mirror.add_file(url.format(""), encode_libsvm())
    mirror.add_file(url.format(".t"), encode_libsvm(X_last_column_zero))
    assert_splits_equal(mirror.download_dataset(name), X, labels, X_last_column_zero, labels)


def test_download_abalone_encodes_sex(mirror):
    mirror.add_file(sources.ABALONE, "M,0.5,15\n" * 3133 + "F,0.25,7\nI,0.125,9")
    assert_splits_equal(
        mirror.download_dataset("abalone"), [[1, 0.5]] * 3133, 15, [[2, 0.25], [3, 0.125]], [7, 9]
    )


def test_download_housing_drops_incomplete_rows(mirror):
    header = (
        "longitude,latitude,housing_median_age,total_rooms,total_bedrooms,population,households,"
        "median_income,median_house_value,ocean_proximity\n"
    )
    rows = "8,7,2,3,,5,6,1,9,INLAND\n" + "8,7,2,3,4,5,6,1,400000,NEAR BAY\n" * 10
    mirror.add_file(sources.HOUSING, header + rows)
    expected = np.tile(np.arange(1, 9), (10, 1)), np.full(10, 400_000)
    assert_splits_equal(mirror.download_dataset("california_housing"), *split_train_test(*expected))


def test_download_mnist_parses_idx(mirror):
    for subset in ("train", "t10k"):
        mirror.add_file(
            f"{sources.MNIST}/{subset}-images-idx3-ubyte.gz", bytes([0] * 16 + [*CELLS.flat])
        )
        mirror.add_file(f"{sources.MNIST}/{subset}-labels-idx1-ubyte.gz", bytes([0] * 8 + [*Y]))
    assert_splits_equal(mirror.download_dataset("mnist"), CELLS, Y, CELLS, Y)


def test_download_rcv1_strips_namespaces(mirror):
    mirror.add_file(f"{sources.WABBIT}/train-sets/rcv1_small.dat", "-1 |f 1:2.5e-01 3:1\n")
    mirror.add_file(f"{sources.WABBIT}/test-sets/rcv1_small_test.data", "1 |features 2:0.5\n")
    assert_splits_equal(
        mirror.download_dataset("rcv1_sample"), [[0.25, 0, 1]], [-1], [[0, 0.5, 0]], [1]
    )


def test_download_parses_r_files(mirror, tmp_path):
    frame = pd.DataFrame(X, columns=[*"abcd"])
    frame["class"] = pd.Categorical.from_codes(Y - 1, np.array(["van", "bus"], object))
    mirror.add_file(f"{sources.MLBENCH}/Vehicle.rda", encode_rdata(frame, tmp_path))
    assert_splits_equal(mirror.download_dataset("vehicle"), *split_train_test(X, Y))
    for subset in ("train", "test"):
        mirror.add_file(
            f"{sources.USPS}/zip.{subset}.RData", encode_rdata(np.column_stack([Y, X]), tmp_path)
        )
    assert_splits_equal(mirror.download_dataset("usps"), X, Y, X, Y)


def test_download_banking77_embeds_sentences(mirror):
    onnx, _ = map(pytest.importorskip, ("onnx", "onnxruntime"))
    pytest.importorskip("tokenizers", "1")
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        look_up (int64[1,N] input_ids, int64[1,N] attention_mask, int64[1,N] token_type_ids)
            => (float[1,N,2] vectors) <float[2,2] table = {3, 0, 0, 4}>
        { vectors = Gather(table, input_ids) }""")
    tokenizer_model = {"type": "BPE", "vocab": {"a": 0, "b": 1}, "merges": []}
    tokenizer = {"version": "1.0", "added_tokens": [], "model": tokenizer_model}
    mirror.add_file(f"{sources.MINILM}/onnx/model.onnx", model.SerializeToString())
    mirror.add_file(f"{sources.MINILM}/tokenizer.json", json.dumps(tokenizer))
    mirror.add_file(f"{sources.BANKING}/train.csv", "text,category\na,top_up\nb,card\n")
    mirror.add_file(f"{sources.BANKING}/test.csv", "text,category\nab,top_up\n")
    expected = [[1, 0], [0, 1]], [1, 0], [[0.6, 0.8]], [1]
    for actual_array, expected_array in zip(
        mirror.download_dataset("banking77"), expected, strict=True
    ):
        assert_allclose(actual_array, expected_array, atol=1e-3)


def test_download_second_run_fetches_only_failed_datasets(mirror, capsys):
    for name, url in sources.LIBSVM_TEXT.items():
        mirror.add_file(url, encode_libsvm() if url == sources.HEART else name)
    assert mirror.run_download() == 1
    assert "404" in capsys.readouterr().out
    assert mirror.list_written_files() == sorted([*sources.LIBSVM_TEXT, "heart_scale.npz"])
    mirror.add_file(sources.HEART, "no longer the set")
    mirror.add_file(*SINGLE_FILE_DATASETS["cod_rna"][:2])
    assert mirror.run_download("heart_scale", "libsvm_text", "cod_rna") == 0
    output = capsys.readouterr().out
    assert output.count("already there") == 2
    assert "cod_rna: saved, but it differs" in output


@pytest.mark.parametrize("failure", ["truncated", "html", "empty", "disk full"])
def test_download_failure_leaves_no_file(mirror, failure, monkeypatch):
    def write_partial_file(stream, **_):
        stream.write(b"PK")
        raise OSError("No space left on device")

    mirror.add_file(
        sources.HEART, {"html": "<html>Sign in", "empty": ""}.get(failure, encode_libsvm())
    )
    mirror.server.truncates_response = failure == "truncated"
    if failure == "disk full":
        monkeypatch.setattr(np, "savez_compressed", write_partial_file)
    assert mirror.run_download("heart_scale") == 1
    assert mirror.list_written_files() == []


def test_every_workload_has_source():
    assert {workload.dataset for workload in workloads.REAL.values()} <= sources.SOURCES.keys()


@pytest.mark.parametrize("name", [n for n, source in sources.SOURCES.items() if source.checksum])
def test_checksum_matches_real_dataset(name):
    if not workloads.is_stored(DATA_DIRECTORY / "svm", name):
        pytest.skip(f"the real data is not in {DATA_DIRECTORY}")
    actual = download.compute_checksum(workloads.read_dataset(DATA_DIRECTORY / "svm", name))
    assert actual == sources.SOURCES[name].checksum
