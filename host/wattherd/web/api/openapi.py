"""The OpenAPI document, which pydantic makes from the routes' own annotations, so that it cannot drift."""

import inspect
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import flask
from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, JsonSchemaValue
from pydantic_core.core_schema import NamedTupleSchema

from wattherd import __version__
from wattherd.common.json_values import BASE_FIELD
from wattherd.web.api.routing import Operation
from wattherd.web.auth.access import role_of

PATH_PARAMETER = re.compile(r"<(?:[^>]*:)?(\w+)>")


class Error(NamedTuple):
    error: str


class _TuplesAsObjects(GenerateJsonSchema):
    """Describes a named tuple as `to_json_value` writes it: an object that has every field."""

    def named_tuple_schema(self, schema: NamedTupleSchema) -> JsonSchemaValue:
        fields = {field["name"]: field["schema"] for field in schema["fields"]}
        own = {
            name: self.generate_inner(field["schema"] if field["type"] == "default" else field)
            for name, field in fields.items()
        }
        base = own.pop(BASE_FIELD, {})
        inherited = self.resolve_ref_schema(base.get("anyOf", [base])[0]).get("properties", {})
        required = own if "anyOf" in base else inherited | own  # a base that may be None may be missing
        return {"type": "object", "properties": inherited | own, "required": list(required)}


def build_document(app: flask.Flask) -> JsonSchemaValue:
    """Return the OpenAPI document of every route that was declared with `@api`."""
    views = {endpoint: view for endpoint, view in app.view_functions.items() if hasattr(view, "operation")}
    hints = {Error, *(hint for view in views.values() for hint in vars(view)["operation"].hints.values())}
    mode: JsonSchemaMode = "validation"
    by_hint, definitions = TypeAdapter.json_schemas(
        [(hint, mode, TypeAdapter(hint)) for hint in hints - {flask.Response}],
        ref_template="#/components/schemas/{model}",
        schema_generator=_TuplesAsObjects,
    )
    schemas = {hint: schema for (hint, _), schema in by_hint.items()}
    paths: JsonSchemaValue = {}
    for rule in sorted(app.url_map.iter_rules(), key=str):
        if view := views.get(rule.endpoint):
            (method,) = (rule.methods or set()) - {"HEAD", "OPTIONS"}
            operation = _describe_operation(view, PATH_PARAMETER.findall(rule.rule), schemas, definitions["$defs"])
            path = PATH_PARAMETER.sub(r"{\1}", rule.rule)
            paths.setdefault(path, {})[method.lower()] = {"operationId": rule.endpoint, **operation}
    security = {"token": {"type": "http", "scheme": "bearer"}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "wattherd", "version": __version__, "description": "Times are seconds since the epoch."},
        "security": [{"token": []}],
        "paths": paths,
        "components": {"securitySchemes": security, "schemas": definitions["$defs"]},
    }


def _as_reply(schema: JsonSchemaValue) -> JsonSchemaValue:
    """Return the schema of a route's reply, in which None is sent as an empty object."""
    if "anyOf" in schema:
        return {"anyOf": [_as_reply(each) for each in schema["anyOf"]]}
    return {"type": "object", "maxProperties": 0} if schema == {"type": "null"} else schema


def _describe_operation(
    view: Callable[..., Any], in_path: list[str], schemas: dict[Any, JsonSchemaValue], definitions: JsonSchemaValue
) -> JsonSchemaValue:
    operation: Operation = vars(view)["operation"]
    hints = operation.hints

    def content(schema: JsonSchemaValue, media: str = "application/json") -> JsonSchemaValue:
        return {"content": {media: {"schema": schema}}}

    reply = {} if hints["return"] is flask.Response else _as_reply(schemas[hints["return"]])
    summary, _, rest = (inspect.getdoc(view) or "").partition("\n")
    parameters = [{"name": name, "in": "path", "required": True, "schema": schemas[hints[name]]} for name in in_path]
    if "query" in hints:
        query = definitions[schemas[hints["query"]]["$ref"].rpartition("/")[2]]
        parameters += [
            {"name": name, "in": "query", "required": name in query.get("required", ()), "schema": schema}
            | ({"explode": False} if schema.get("type") == "array" else {})  # a list has commas between its items
            for name, schema in query["properties"].items()
        ]
    described: JsonSchemaValue = {
        "summary": summary,
        "description": rest.strip(),
        "x-role": role_of(view),
        "parameters": parameters,
        "responses": {
            str(operation.status): {"description": "Done.", **content(reply, operation.media)},
            "default": {"description": "Refused, with the cause.", **content(schemas[Error])},
        },
    }
    if "body" in hints:
        described["requestBody"] = content(schemas[hints["body"]])
    elif operation.raw_body:
        described["requestBody"] = {"required": True, **content(operation.raw_body.schema, operation.raw_body.media)}
    if role_of(view) == "anyone":
        described["security"] = []
    return described
