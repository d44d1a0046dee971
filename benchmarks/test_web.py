"""Benchmarks the HTTP API under load against the command line."""

import http.client
import json
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psutil
import pytest

from benchmarks.measure import get_executable_path, measure_best_time, time_command
from benchmarks.plate_dataset import PLATES_DIRECTORY
from benchmarks.report import format_seconds
from benchmarks.server import run_server

CLIENT_COUNT = 16


@pytest.mark.skipif(
    not PLATES_DIRECTORY.exists(), reason=f"the real photos are not in {PLATES_DIRECTORY}"
)
def test_api_throughput_and_memory_under_load(quick, report):
    image_paths = sorted((PLATES_DIRECTORY / "scenes" / "val").glob("*.jpg"))
    files = [image_paths[index % len(image_paths)] for index in range(320 if quick else 2000)]

    def time_read_command(files):
        return time_command(get_executable_path("cusvm-plates"), "read", "--json", *files)

    def compute_rows():
        # The subtraction removes the start-up time of the command.
        command_seconds = time_read_command(files) - time_read_command(files[:1])
        with run_server() as (url, process):
            rss_megabytes = []

            def post_files(files):
                connection = http.client.HTTPConnection(urlsplit(url).netloc)
                for file in files:
                    connection.request("POST", "/api/read", file.read_bytes())
                    yield file, connection.getresponse().read()

            def post_files_and_sample_memory(files):
                for index, response in enumerate(post_files(files)):
                    if index % 10 == 0:
                        rss_megabytes.append(psutil.Process(process.pid).memory_info().rss >> 20)
                    yield response

            single_client_seconds, expected = measure_best_time(
                lambda: dict(post_files(image_paths))
            )
            start = time.perf_counter()
            with ThreadPoolExecutor(CLIENT_COUNT) as pool:
                response_lists = pool.map(
                    list,
                    (
                        post_files_and_sample_memory(files[index::CLIENT_COUNT])
                        for index in range(CLIENT_COUNT)
                    ),
                )
                responses = [
                    response for response_list in response_lists for response in response_list
                ]
            elapsed_seconds = time.perf_counter() - start
        assert all(json.loads(body)[0]["plates"] is not None for body in expected.values())
        row = {
            "one client, a photo": format_seconds(single_client_seconds / len(image_paths)),
            "requests": len(responses),
        }
        row["answers as for one client"] = sum(body == expected[file] for file, body in responses)
        row |= {
            "a second": f"{len(files) / elapsed_seconds:.0f}",
            "of the command's": f"{command_seconds / elapsed_seconds:.0%}",
        }
        early_peak = max(rss_megabytes[: len(rss_megabytes) // 4])
        return [row | {"MB: first quarter, most": f"{early_peak}, {max(rss_megabytes)}"}]

    report(f"POST /api/read from {CLIENT_COUNT} clients", compute_rows)
