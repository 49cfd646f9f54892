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
        [(hint, mode, TypeAdapter(hint)) for hint in hints - {flask.Response, type(None)}],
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


def _describe_operation(
    view: Callable[..., Any], in_path: list[str], schemas: dict[Any, JsonSchemaValue], definitions: JsonSchemaValue
) -> JsonSchemaValue:
    operation: Operation = vars(view)["operation"]
    hints = operation.hints

    def content(hint: object, media: str = "application/json") -> JsonSchemaValue:
        return {"content": {media: {"schema": schemas.get(hint, {})}}}

    summary, _, rest = (inspect.getdoc(view) or "").partition("\n")
    parameters = [{"name": name, "in": "path", "required": True, "schema": schemas[hints[name]]} for name in in_path]
    if "query" in hints:
        query = definitions[schemas[hints["query"]]["$ref"].rpartition("/")[2]]
        parameters += [
            {"name": name, "in": "query", "required": name in query.get("required", ()), "schema": schema}
            for name, schema in query["properties"].items()
        ]
    described: JsonSchemaValue = {
        "summary": summary,
        "description": rest.strip(),
        "x-role": role_of(view),
        "parameters": parameters,
        "responses": {
            str(operation.status): {"description": "Done.", **content(hints["return"], operation.media)},
            "default": {"description": "Refused, with the cause.", **content(Error)},
        },
    }
    if "body" in hints:
        described["requestBody"] = content(hints["body"])
    if role_of(view) == "anyone":
        described["security"] = []
    return described
