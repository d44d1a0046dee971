"""Serves the plate reader's web page and HTTP API.

On a non-loopback address, clients must send the token set by CUSVM_API_TOKEN or --token.

Example: cusvm-plates serve, and then: curl -F image=@car.jpg localhost:8000/api/read
"""

import argparse
import os
import socket
from pathlib import Path

from cusvm_plates.cli._plate_options import add_reader_options, create_reader
from cusvm_plates.plates import generate_photo

TOKEN_VARIABLE = "CUSVM_API_TOKEN"
SHUTDOWN_TIMEOUT_SECONDS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="the address to listen on (default %(default)s)")
    add("--port", type=int, default=8000, help="port (default %(default)s); 0 selects a free port")
    add(
        "--token",
        help=f"API token; {TOKEN_VARIABLE} is safer, as other users can see the command line",
    )
    add_reader_options(parser)


def run_command(options: argparse.Namespace) -> int:
    try:
        import uvicorn

        from cusvm_plates.web import create_app, is_loopback
    except ModuleNotFoundError as error:
        raise ImportError(f"serve needs {error.name}. Install cusvm-plates[web].") from None
    host, token = options.host, options.token or os.environ.get(TOKEN_VARIABLE) or None
    if token is None and not is_loopback(host):
        raise ValueError(f"Listening on {host!r} needs an API token. Set {TOKEN_VARIABLE}.")
    model_name = Path(options.model).name if options.model else "default"
    reader = create_reader(options)
    app = create_app(reader, model_name=model_name, token=token)
    # Warm up: the first call prepares the model, and is slow.
    reader.read(generate_photo()[0])
    family, url_host = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    try:
        listener = socket.create_server((host, options.port), family=family, backlog=1024)
    except (OSError, OverflowError) as error:
        raise OSError(f"Cannot listen on {url_host}:{options.port}: {error}") from None
    # Accepted connections inherit this option.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"Serving on http://{url_host}:{listener.getsockname()[1]}/", flush=True)
    # httptools, the other parser, drops the body of a request that offers an upgrade to HTTP/2.
    config = uvicorn.Config(
        app,
        http="h11",
        ws="none",
        log_level="error",
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
    )
    uvicorn.Server(config).run([listener])
    return 0
