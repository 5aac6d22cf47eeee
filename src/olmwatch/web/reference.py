"""The OpenAPI schema as a page. Swagger UI and ReDoc would load from a CDN, or add megabytes to the install."""

import json
from collections.abc import Iterator, Mapping
from importlib import resources
from typing import Any, NamedTuple

import jinja2
from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

Schema = Mapping[str, Any]

_NOTHING_FROM_OUTSIDE = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'"}


class Row(NamedTuple):
    name: str
    kind: str
    default: str
    description: str


class Part(NamedTuple):
    """A request's body, or one reply."""

    title: str
    rows: list[Row]


class Operation(NamedTuple):
    tag: str
    anchor: str
    method: str
    path: str
    description: str
    parts: list[Part]


def router() -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    @routes.get("/docs")
    @routes.get("/v1/api/ai/swagger")
    async def reference(request: Request) -> HTMLResponse:
        return HTMLResponse(render(request.app.openapi()), headers=_NOTHING_FROM_OUTSIDE)

    return routes


def render(api: Schema) -> str:
    source = resources.files(__package__).joinpath("reference.html").read_text()
    by_tag: dict[str, list[Operation]] = {}
    for operation in _operations(api):
        by_tag.setdefault(operation.tag, []).append(operation)
    return jinja2.Environment(autoescape=True).from_string(source).render(info=api["info"], by_tag=by_tag)


def _operations(api: Schema) -> Iterator[Operation]:
    named = api["components"]["schemas"]
    for path, methods in api["paths"].items():
        for method, each in methods.items():
            bodies = each.get("requestBody", {}).get("content", {})
            parts = [Part(f"Body, as {kind}", list(_rows(body["schema"], named))) for kind, body in bodies.items()]
            for status, reply in each["responses"].items():
                schema = reply.get("content", {}).get("application/json", {}).get("schema", {})
                title = reply["description"] if status == "default" else f"Reply {status}"
                parts.append(Part(title, list(_rows(schema, named))))
            words = each.get("description") or each["summary"]
            yield Operation(each.get("tags", ["Other"])[0], each["operationId"], method.upper(), path, words, parts)


def _rows(schema: Schema, named: Schema, prefix: str = "") -> Iterator[Row]:
    for name, field in _resolved(schema, named).get("properties", {}).items():
        default = "" if field.get("default") is None else json.dumps(field["default"])
        yield Row(prefix + name, _kind(field, named), default, field.get("description", ""))
        yield from _rows(field, named, f"{prefix}{name}.")
        yield from _rows(field.get("items", {}), named, f"{prefix}{name}[].")


def _kind(field: Schema, named: Schema) -> str:
    field = _resolved(field, named)
    if "anyOf" in field:
        return " or ".join(_kind(each, named) for each in field["anyOf"])
    if "enum" in field:
        return ", ".join(map(json.dumps, field["enum"]))
    return f"list of {_kind(field['items'], named)}" if "items" in field else str(field.get("type", "any"))


def _resolved(schema: Schema, named: Schema) -> Schema:
    resolved: Schema = named[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    return resolved
