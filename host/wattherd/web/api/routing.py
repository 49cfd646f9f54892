"""How a JSON route is declared. Its annotations validate the request, and describe it in OpenAPI.

    @api(blueprint, "POST /api/things/<int:number>", "user", status=201)
    def add_thing(number: int, body: NewThing, query: Options) -> Thing:
        '''The first line is the summary.'''

`body` and `query` are optional, and are models based on `RequestModel`. The reply may be made of named tuples,
dataclasses, models, dicts and lists, or be a `flask.Response` of the given `media` type. To refuse, raise
`UserError` (400) or call `flask.abort(404, "A sentence.")`; the caller gets `{"error": "A sentence."}`.
"""

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, TypeVar, get_type_hints

import flask
from pydantic import BaseModel, ConfigDict, GetCoreSchemaHandler, ValidationError
from pydantic_core import CoreSchema

from wattherd.common.json_values import to_json_value
from wattherd.errors import UserError
from wattherd.site.faults import explain, key_of
from wattherd.web.auth.access import requires_role
from wattherd.web.auth.accounts import Role

View = TypeVar("View", bound=Callable[..., Any])
Model = TypeVar("Model", bound=BaseModel)
MAX_JSON_VALUES = 9_000_000
"""An array of the most tasks, each with its own file, has 7,000,000. Once parsed, a value takes about 100 bytes."""
MAX_ERRORS = 1000
FILE_SCHEMA = {"type": "string", "format": "binary"}
JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


class RequestModel(BaseModel):
    """The base of every query and body. It refuses unknown fields, and numbers that are not finite."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type[BaseModel], handler: GetCoreSchemaHandler) -> CoreSchema:
        schema = handler(source)
        _stop_at_first_bad_item(schema)
        return schema


def _stop_at_first_bad_item(schema: object) -> None:
    """Have every collection in the schema fail fast, since an error takes a thousand times the room of its item."""
    if isinstance(schema, dict):
        if schema.get("type") in ("list", "tuple", "dict", "set", "frozenset"):
            schema["fail_fast"] = True
        schema = [part for key, part in schema.items() if key not in ("default", "metadata")]
    for part in schema if isinstance(schema, list) else ():
        _stop_at_first_bad_item(part)


class RawBody(NamedTuple):
    """The description of a body that is not JSON, which the route reads by itself."""

    media: str
    schema: dict[str, Any]


class Operation(NamedTuple):
    """What the OpenAPI document needs to know of a route."""

    hints: dict[str, Any]
    status: int
    media: str
    raw_body: RawBody | None


def api(
    blueprint: flask.Blueprint,
    route: str,
    role: Role | Literal["anyone"],
    *,
    status: int = 200,
    media: str = "application/json",
    max_bytes: int | None = None,
    raw_body: RawBody | None = None,
) -> Callable[[View], View]:
    """Add a route. The function is returned as it was, so that a page can call it too."""
    method, path = route.split()

    def declare(function: View) -> View:
        hints = get_type_hints(function)

        @functools.wraps(function)
        def view(**arguments: object) -> flask.Response:
            if max_bytes:
                flask.request.max_content_length = max_bytes
            if "body" in hints:
                arguments["body"] = validate(hints["body"], flask.request.get_data() or b"{}")
            if "query" in hints:
                arguments["query"] = validate(hints["query"], flask.request.args.to_dict())
            reply = function(**arguments)
            if isinstance(reply, flask.Response):
                return reply
            return flask.make_response(flask.jsonify({} if reply is None else to_json_value(reply)), status)

        vars(view)["operation"] = Operation(hints, status, media, raw_body)
        blueprint.add_url_rule(path, view_func=requires_role(role)(view), methods=[method])
        return function

    return declare


def validate(model: type[Model], given: bytes | Mapping[str, object]) -> Model:
    """Return the model made from JSON, or from a query's or a form's fields. Raise `UserError` with the errors."""
    if isinstance(given, bytes):
        _check_value_count(given)
    try:
        return model.model_validate_json(given) if isinstance(given, bytes) else model.model_validate(given)
    except ValidationError as invalid:
        if invalid.error_count() > MAX_ERRORS:
            raise UserError(f"The request has {invalid.error_count():,} keys that are not known") from None
        errors = [
            f"{key_of(error)[:80] or 'The request'} "
            + ("is missing" if error["type"] == "missing" else explain(error, model))
            for error in invalid.errors()[:10]
        ]
        raise UserError("; ".join(errors)) from None


def _check_value_count(document: bytes) -> None:
    """Refuse JSON with too many values, without parsing it. Each value follows a comma, a bracket or a brace."""

    def has_too_many(text: bytes) -> bool:
        return sum(map(text.count, b",[{")) > MAX_JSON_VALUES

    if has_too_many(document) and (
        document.count(b'"') - document.count(b'\\"') > 4 * MAX_JSON_VALUES
        or has_too_many(JSON_STRING.sub(b"", document))
    ):
        raise UserError(f"The request has more than {MAX_JSON_VALUES:,} values, which is the limit; split it")
