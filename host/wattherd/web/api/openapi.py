"""The OpenAPI description, made from the routes' own annotations so that it cannot drift."""

import dataclasses
import enum
import inspect
import re
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, Literal, get_args, get_origin, get_type_hints

import flask
from pydantic import BaseModel

from wattherd import __version__
from wattherd.web.api.routing import Operation
from wattherd.web.auth.access import role_of

Schema = dict[str, Any]
SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
PARAMETER = re.compile(r"<(?:[^>]*:)?(\w+)>")
REFERENCE = "#/components/schemas/{model}"
ERROR = {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]}


def describe(app: flask.Flask) -> Schema:
    named: dict[str, Schema] = {"Error": ERROR}
    paths: dict[str, Schema] = {}
    for rule in sorted(app.url_map.iter_rules(), key=str):
        view = app.view_functions[rule.endpoint]
        if hasattr(view, "operation"):
            (method,) = (rule.methods or set()) - {"HEAD", "OPTIONS"}
            operation = {"operationId": rule.endpoint, **_operation(view, PARAMETER.findall(rule.rule), named)}
            paths.setdefault(PARAMETER.sub(r"{\1}", rule.rule), {})[method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "wattherd", "version": __version__, "description": "Times are seconds since the epoch."},
        "security": [{"token": []}],
        "paths": paths,
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}, "schemas": named},
    }


def _operation(view: Callable[..., Any], in_path: list[str], named: dict[str, Schema]) -> Schema:
    operation: Operation = vars(view)["operation"]
    hints = operation.hints
    summary, _, rest = (inspect.getdoc(view) or "").partition("\n")
    parameters = [{"name": n, "in": "path", "required": True, "schema": _schema(hints[n], named)} for n in in_path]
    if "query" in hints:
        query = _model(hints["query"], named)
        parameters += [
            {"name": name, "in": "query", "required": name in query.get("required", ()), "schema": schema}
            for name, schema in query["properties"].items()
        ]
    reply = {} if hints["return"] is type(None) else _schema(hints["return"], named)
    error = {"application/json": {"schema": {"$ref": REFERENCE.format(model="Error")}}}
    described: Schema = {
        "summary": summary,
        "description": rest.strip(),
        "x-role": role_of(view),
        "parameters": parameters,
        "responses": {
            str(operation.status): {"description": "Done.", "content": {operation.media: {"schema": reply}}},
            "default": {"description": "Refused, with the cause.", "content": error},
        },
    }
    if "body" in hints:
        described["requestBody"] = {"content": {"application/json": {"schema": _model(hints["body"], named)}}}
    if role_of(view) == "anyone":
        described["security"] = []
    return described


def _model(model: type[BaseModel], named: dict[str, Schema]) -> Schema:
    schema = model.model_json_schema(ref_template=REFERENCE)
    named.update(schema.pop("$defs", {}))
    return schema


def _schema(hint: Any, named: dict[str, Schema]) -> Schema:
    origin, arguments = get_origin(hint), get_args(hint)
    if hint in SCALARS:
        return {"type": SCALARS[hint]}
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin in (typing.Union, types.UnionType):
        return {"anyOf": [_schema(argument, named) for argument in arguments]}
    if origin and issubclass(origin, Mapping):
        return {"type": "object", "additionalProperties": _schema(arguments[1], named)}
    if origin:
        alike = set(arguments) - {...}
        return {"type": "array", "items": _schema(alike.pop(), named) if len(alike) == 1 else {}}
    return _class(hint, named) if isinstance(hint, type) else {}


def _class(kind: type, named: dict[str, Schema]) -> Schema:
    if issubclass(kind, BaseModel):
        return _model(kind, named)
    if issubclass(kind, enum.Enum):
        return {"enum": [member.value for member in kind]}
    if not (dataclasses.is_dataclass(kind) or hasattr(kind, "_fields") or typing.is_typeddict(kind)):
        return {}
    fields = {name: _schema(hint, named) for name, hint in get_type_hints(kind).items()}
    schema = {"type": "object", "properties": fields}
    if named.setdefault(kind.__name__, schema) != schema:
        return schema
    return {"$ref": REFERENCE.format(model=kind.__name__)}
