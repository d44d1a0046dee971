import asyncio
import http.client
import io
import json
import socket
import tempfile
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import cv2
import httpx
import pytest
from cusvm_plates import __version__, generate_photo
from cusvm_plates.web import _uploads, _workers, create_app
from fastapi import FastAPI
from fastapi.testclient import TestClient
from PIL import Image
from starlette.exceptions import HTTPException

from benchmarks.server import run_server


def encode_png(image):
    return cv2.imencode(".png", image)[1].tobytes()


@pytest.fixture(scope="module")
def client(reader):
    return TestClient(create_app(reader), "http://localhost")


@pytest.fixture(scope="module")
def running_server():
    with (
        run_server() as (server_url, _),
        httpx.Client(base_url=server_url, trust_env=False) as client,
    ):
        yield client


def test_read_response_matches_cli_json(client, run_plates_cli, sample_image):
    Path("车.png").write_bytes(encode_png(sample_image))
    expected = json.loads(run_plates_cli("read", "车.png", "--json").out)
    assert expected[0]["plates"][0]["text"] == "京A12345"
    assert (
        client.post("/api/read", files={"image": ("车.png", encode_png(sample_image))}).json()
        == expected
    )
    assert (
        client.post("/api/read", content=encode_png(sample_image)).json()[0]["plates"]
        == expected[0]["plates"]
    )


def test_health_and_openapi_schema_have_documented_fields(client):
    expected = {"version": __version__, "model": "default", "device": "cpu"}
    assert client.get("/api/health").json() == expected
    schema = client.get("/openapi.json").json()
    assert set(schema["paths"]) == {"/api/read", "/api/health"}
    assert "confidence" in schema["components"]["schemas"]["Plate"]["properties"]


def make_oversized_image():
    Image.new("1", (12_000, 12_000)).save(file := io.BytesIO(), "png")
    return file.getvalue()


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("make_request", "status", "message"),
    [
        (lambda _: {}, 400, "empty"),
        (lambda _: {"content": b"words"}, 400, "not an image"),
        (lambda image: {"content": image[:2000]}, 400, "damaged"),
        (lambda image: {"files": {"photo": image}}, 400, "the field 'image'"),
        (lambda _: {"data": {"image": __file__}, "files": {"a": b""}}, 400, "exactly one file"),
        (lambda _: {"content": b"x", "headers": {"content-type": "multipart/x"}}, 400, "malformed"),
        (lambda _: {"content": make_oversized_image()}, 413, "100 megapixels"),
        (lambda _: {"content": bytes(_uploads.MAX_UPLOAD_BYTES + 1)}, 413, "64 MB"),
        (lambda _: {"content": (bytes(2**20) for _ in range(65))}, 413, "64 MB"),
    ],
)
def test_read_invalid_upload_returns_error_status(
    make_request, status, message, client, sample_image
):
    response = client.post("/api/read", **make_request(encode_png(sample_image)))
    assert response.status_code == status
    assert message in response.json()["detail"]


def test_read_large_upload_is_not_spooled_to_disk(client, sample_image, monkeypatch):
    monkeypatch.delattr(tempfile, "TemporaryFile")
    assert (
        client.post(
            "/api/read", files={"image": encode_png(sample_image) + bytes(2**22)}
        ).status_code
        == 200
    )


@pytest.mark.parametrize("header", [{"host": "site.test"}, {"origin": "http://site.test"}])
def test_auth_without_token_rejects_foreign_host_and_origin(header, client):
    assert client.get("/api/health", headers=header).status_code == 403


def test_auth_with_token_requires_matching_bearer_header(reader, run_plates_cli, monkeypatch):
    client = TestClient(create_app(reader, token="open-sesame"))
    for authorization, status in {"": 401, "Bearer open": 401, "Bearer open-sesame": 200}.items():
        assert (
            client.get("/api/health", headers={"authorization": authorization}).status_code
            == status
        )
    assert client.get("/").status_code == 200
    monkeypatch.delenv("CUSVM_API_TOKEN", raising=False)
    assert (
        "needs an API token" in run_plates_cli("serve", "--host", "0.0.0.0", expected_status=1).err
    )


@pytest.mark.parametrize("token", [None, "open-sesame"])
def test_create_app_under_any_mount_path_serves_page_and_guards_api(token, reader):
    with warnings.catch_warnings(action="error"):
        app = create_app(reader, token=token)
    for prefix in ["", "/plates", "/api", "/api/v1/plates", "/static", "/a/api/b", "/车 牌"]:
        parent = FastAPI(openapi_url=None)
        parent.mount(prefix, app)
        client = TestClient(parent, "http://localhost")
        for path in ["", "/", "/static/page.js", "/openapi.json"]:
            assert client.get(prefix + path).status_code == 200
        assert client.get(f"{prefix}/docs").status_code == 404
        assert client.get(f"{prefix}/api/health").status_code == (401 if token else 200)
        assert client.post(f"{prefix}/api/decode").status_code == (401 if token else 400)
        headers = {"authorization": f"bearer {token}"}
        assert client.get(f"{prefix}/api/health", headers=headers).status_code == 200


@pytest.mark.parametrize(
    ("text", "expected", "is_plate"),
    [
        ("粤BB86OA", "粤BB860A", True),
        ("粤b·i234ｏ", "粤B12340", True),
        ("京012345", "京O12345", True),
        ("京O123456", "京O123456", True),
        ("京0123456", "京0123456", True),
        ("使OI4578", "使014578", True),
        ("京I12345", "京I12345", False),
        ("京A1234", "京A1234", False),
    ],
)
def test_spelling_replaces_homoglyphs_by_slot(text, expected, is_plate, client):
    actual = client.get("/api/spelling", params={"text": text}).json()
    assert actual == {"text": expected, "is_plate": is_plate}


def test_read_concurrent_responses_match_sequential(running_server):
    images = [encode_png(generate_photo(size=(480, 320), seed=seed)[0]) for seed in range(8)]

    def read_plates(image):
        return running_server.post("api/read", content=image, timeout=60).raise_for_status().json()

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(read_plates, images * 6)) == list(map(read_plates, images)) * 6


def test_read_overload_returns_503_and_recovers(running_server, sample_image):
    request_head = b"POST /api/read HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n"
    socket_address = running_server.base_url.host, running_server.base_url.port
    stalled_connections = [
        socket.create_connection(socket_address, 30) for _ in range(_uploads.MAX_ACTIVE_REQUESTS)
    ]
    for connection in stalled_connections:
        connection.sendall(request_head + b"Expect: 100-continue\r\n\r\n")
        assert b" 100 " in connection.recv(99)
    response = running_server.post("api/read", content=encode_png(sample_image))
    assert (response.status_code, response.headers["retry-after"]) == (503, "1")
    for connection in stalled_connections:
        connection.close()
    assert running_server.get("api/health").status_code == 200
    assert running_server.post("api/read", content=encode_png(sample_image)).status_code == 200


def test_read_http2_upgrade_request_keeps_body(running_server, sample_image):
    upgrade_headers = {
        "Connection": "Upgrade, HTTP2-Settings",
        "Upgrade": "h2c",
        "HTTP2-Settings": "AAMAAABk",
    }
    connection = http.client.HTTPConnection(
        running_server.base_url.host, running_server.base_url.port, timeout=30
    )
    for _ in range(2):
        connection.request("POST", "/api/read", encode_png(sample_image), upgrade_headers)
        assert json.load(connection.getresponse())[0]["plates"][0]["text"] == "京A12345"


def test_worker_pool_serialises_large_images_and_skips_disconnected_clients():
    started, finish, disconnected = [], threading.Event(), asyncio.Event()

    async def run_scenario():
        worker_pool = _workers.WorkerPool(4)

        def submit_request(name, pixel_count, disconnect):
            def run_task():
                started.append(name)
                return name == "small" or finish.wait(30)

            request = SimpleNamespace(receive=disconnect.wait)
            return asyncio.create_task(worker_pool.run_task(request, pixel_count, run_task))

        large_tasks = [submit_request(index, 99_000_000, disconnected) for index in range(9)]
        with pytest.raises(HTTPException, match="503"):
            await large_tasks.pop()
        assert await submit_request("small", 2_000_000, asyncio.Event())
        disconnected.set()
        await asyncio.wait(large_tasks[1:])
        finish.set()
        assert await large_tasks[0]
        assert {task.exception().status_code for task in large_tasks[1:]} == {408}
        assert await submit_request("later", 99_000_000, asyncio.Event())

    asyncio.run(run_scenario())
    assert sorted(map(str, started)) == ["0", "later", "small"]
