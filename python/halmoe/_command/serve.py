"""`halmoe serve`."""

from __future__ import annotations

import argparse
import contextlib
import socket

from halmoe._command import loading

HELP = "serve a model through OpenAI's API"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    loading.add_arguments(parser)
    parser.add_argument("--host", default="127.0.0.1", help="by default, for this machine alone")
    parser.add_argument("--port", type=int, default=8000, help="0 takes a free one")


def run(arguments: argparse.Namespace) -> None:
    if not 0 <= arguments.port < 2**16:
        raise ValueError(f"--port is {arguments.port}, but must be from 0 to 65535")
    if not arguments.host:  # To the system it means every address, but it is an unset variable.
        raise ValueError("--host is empty")
    import uvicorn

    from halmoe._command.server_app import app_of

    # Before the model loads, so that a port in use is reported at once.
    is_v6 = ":" in arguments.host
    family = socket.AF_INET6 if is_v6 else socket.AF_INET
    with socket.create_server((arguments.host, arguments.port), family=family) as listener:
        app = app_of(arguments.name, *loading.load(arguments))
        host, port, *_ = listener.getsockname()
        address = f"[{host}]:{port}" if is_v6 else f"{host}:{port}"
        print(f"Serving {arguments.name} at http://{address}/v1", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            uvicorn.Server(uvicorn.Config(app)).run([listener])
