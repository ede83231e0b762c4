"""The routes of `demur serve`."""

import json
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import anyio
from fastapi import FastAPI, Request, Response
from fastapi.openapi.utils import get_openapi
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException

from demur.encoding.images.collection import Images
from demur.encoding.pretrained.cache import uncached
from demur.errors import InputError
from demur.limits import MAX_REQUEST_IMAGES
from demur.notices import collect_notices
from demur.serving import rows
from demur.serving.description import assess_operation
from demur.serving.gate import Gate, refusal
from demur.serving.metrics import Metrics
from demur.serving.model import Served, WatchedModel
from demur.serving.rows import BadRequestError, Fault
from demur.torch_settings import in_standard_torch
from demur.version import __version__
from demur.wording import listed, quoted

REQUESTS_AT_ONCE = 4
"""So that a large request does not hold up the small ones. More would only take memory."""
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}
_OPTIONS: dict[str, Callable[[str], Any]] = {
    "false_alarm_rate": float,
    "coverage": float,
    "max_error": float,
    "per_class": lambda text: _TRUTHS[text.lower()],
    "strict": lambda text: _TRUTHS[text.lower()],
}


def create_app(watched: WatchedModel, token: str | None, max_bytes: int) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with watched.watching():
            yield

    app = FastAPI(title="demur", version=__version__, lifespan=lifespan, redoc_url=None)
    metrics = Metrics(watched)
    limiter = anyio.CapacityLimiter(REQUESTS_AT_ONCE)

    async def assess(request: Request) -> Response:
        served = watched.served
        options = _options(request.query_params)
        is_image = served.model.encoder.kind == "image"
        body = await (_uploads(request) if is_image else request.body())
        work = partial(_assess, served, body, metrics, **options)
        return _json(await anyio.to_thread.run_sync(work, limiter=limiter))

    # The columns change with the model, so FastAPI cannot check them.
    app.add_route("/assess", assess, ["POST"])

    @app.get("/health", summary="Whether the service is up, and has the latest model file")
    async def health() -> dict[str, Any]:
        return {"status": "ok", "model_version": watched.version, "model_stale": watched.is_stale}

    @app.get("/model", summary="What `demur info` says, and the columns")
    async def model() -> Response:
        served = watched.served
        columns = [{"name": column.name, "kind": column.kind} for column in served.columns]
        return _json(json.dumps(served.facts | {"columns": columns}))

    @app.get("/metrics", summary="For Prometheus", response_class=Response)
    async def prometheus() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    def openapi() -> dict[str, Any]:
        description = get_openapi(title=app.title, version=app.version, routes=app.routes)
        operation = assess_operation(watched.served)
        description["paths"] = {"/assess": {"post": operation}, **description["paths"]}
        if token is not None:
            bearer = {"token": {"type": "http", "scheme": "bearer"}}
            description |= {"components": {"securitySchemes": bearer}, "security": [{"token": []}]}
        return description

    app.openapi = openapi  # type: ignore[method-assign]
    app.add_exception_handler(InputError, _bad_input)
    app.add_exception_handler(HTTPException, _not_served)
    app.add_middleware(Gate, token=token, max_bytes=max_bytes, metrics=metrics)
    return app


def _json(text: str, status: int = 200) -> Response:
    return Response(text, status, media_type="application/json")


async def _bad_input(request: Request, error: Exception) -> Response:
    if not isinstance(error, BadRequestError):
        error = BadRequestError.of_all(str(error))
    reply = {"detail": str(error), "errors": [fault._asdict() for fault in error.faults]}
    return _json(json.dumps(reply), error.status)


async def _not_served(request: Request, error: Any) -> Response:
    return refusal(error.status_code, error.detail, **error.headers or {})


def _options(query: Mapping[str, str]) -> dict[str, Any]:
    options = {}
    for name, text in query.items():
        if name not in _OPTIONS:
            # Or a mistyped option would quietly give another promise than was meant.
            known = listed(list(_OPTIONS), len(_OPTIONS))
            raise InputError(f"There is no option {quoted(name)}. The options are {known}.")
        try:
            options[name] = _OPTIONS[name](text)
        except (ValueError, KeyError):
            raise InputError(f"{name} cannot be {quoted(text)}.") from None
    return options


async def _uploads(request: Request) -> list[bytes]:
    """Only the files' contents. Nothing in a request is ever taken for a path."""
    if not request.headers.get("content-type", "").startswith("multipart/form-data"):
        raise BadRequestError.of_all("Upload the images as multipart/form-data.", 415)
    async with request.form(max_files=MAX_REQUEST_IMAGES) as form:
        contents = []
        for row, (name, part) in enumerate(form.multi_items()):
            if not isinstance(part, UploadFile):
                raise BadRequestError([Fault(row, name, "An image must be an uploaded file.")])
            contents.append(await part.read())
    return contents


@in_standard_torch
def _assess(
    served: Served,
    body: Any,
    metrics: Metrics,
    strict: bool = True,
    false_alarm_rate: float | None = None,
    coverage: float = 0.9,
    **options: Any,
) -> str:
    model = served.model
    rate = served.usual_rate if false_alarm_rate is None else false_alarm_rate
    with collect_notices() as notices, uncached():
        request = model.request(rate, coverage, **options)
        encoded = model.encode(_inputs(served, body, strict))
        if strict:
            rows.refuse_unreadable(encoded, served)
        results = rows.records_of(model.assess(encoded, request))
    metrics.count_rows([result["is_ood"] for result in results])
    reply = {"results": results, "notices": list(dict.fromkeys(map(str, notices)))}
    return json.dumps(reply, default=str)


def _inputs(served: Served, body: Any, is_strict: bool) -> Any:
    if served.model.encoder.kind == "image":
        return Images(body)
    items = rows.parse_list(body)
    if served.columns:
        return rows.table_of(items, served, is_strict)
    return rows.tensors_of(items, served)
