"""`demur serve`."""

import logging
import os
import pkgutil
import socket
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from demur.cli import arguments, console
from demur.cli.arguments import option
from demur.errors import InputError, import_extra
from demur.limits import MAX_REQUEST_MEGABYTES

TOKEN = "DEMUR_TOKEN"


def serve(
    model: arguments.ModelFile,
    host: Annotated[str, option(f"Any but this machine's needs {TOKEN}.", "ADDRESS")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 picks one.")] = 8000,
    max_megabytes: Annotated[
        float, typer.Option(min=0, metavar="MB", help="The largest request.")
    ] = MAX_REQUEST_MEGABYTES,
    network: Annotated[
        str | None, option("The model's own network factory.", "MODULE:NAME")
    ] = None,
    guarded: Annotated[str | None, option("The model that a Guard wraps.", "MODULE:NAME")] = None,
    device: arguments.Device = "auto",
) -> None:
    """Answer POST /assess over HTTP, and follow the model file when it is replaced.

    /docs describes the requests, and /metrics is for Prometheus. If DEMUR_TOKEN is set in the
    environment, each request must bring it as a bearer token.
    """
    for module in ("fastapi", "prometheus_client", "python_multipart"):
        import_extra(module, "serve", "demur serve")
    uvicorn = import_extra("uvicorn", "serve", "demur serve")
    import demur
    from demur.serving.app import create_app
    from demur.serving.gate import is_loopback
    from demur.serving.model import LOGGER, WatchedModel

    token = os.environ.get(TOKEN, "").strip() or None
    if token is None and not is_loopback(host):
        raise InputError(f"On {host}, others could reach the model. Set {TOKEN} to a secret first.")
    load = partial(demur.load, network=_named(network), device=device, model=_named(guarded))
    app = create_app(WatchedModel(model, load), token, int(max_megabytes * 1e6))
    LOGGER.addHandler(logging.StreamHandler())
    LOGGER.setLevel(logging.INFO)
    with _listening(host, port) as listener:
        shown = f"[{host}]" if ":" in host else host
        console.say(f"Serving {model} at http://{shown}:{listener.getsockname()[1]}/docs")
        # A log of accesses would hold whatever a client put in an address.
        config = uvicorn.Config(app, log_level="warning", access_log=False, ws="none")
        uvicorn.Server(config).run([listener])


def _listening(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error}") from error
    # Connections inherit this. Without it, each reply would wait 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _named(name: str | None) -> Any:
    """An object of the user's own, from a module that may be in the working folder."""
    if name is None:
        return None
    sys.path.append(str(Path.cwd()))
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot import {name}: {error}") from error
