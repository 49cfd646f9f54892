"""Records of the fields that a JSON Schema or an OpenAPI description accepts."""

import json
import re

from tests.released.record_files import REQUIRED


def _alternatives(schema, document):
    """Yield each schema that a value may follow, with references looked up."""
    yield schema
    if "$ref" in schema:
        target = document
        for key in schema["$ref"].split("/")[1:]:
            target = target[key]
        yield from _alternatives(target, document)
    for each in schema.get("anyOf", []) + schema.get("oneOf", []):
        yield from _alternatives(each, document)


def describe_object(subject, schema, document):
    """Describe an object's fields. Each object inside it is a subject of its own."""
    record = {subject: {}}

    def visit(name, field, is_required=False):
        facts = record[subject].setdefault(name, {REQUIRED} if is_required else set())
        for each in _alternatives(field, document):
            facts.update([each["type"]] if "type" in each else [])
            facts.update(map(json.dumps, [each["const"]] if "const" in each else each.get("enum", [])))
            if each.get("default") not in (None, "", []):
                facts.add(f"default {json.dumps(each['default'])}")
            if "properties" in each:
                record.update(describe_object(f"{subject} {name}", each, document))
            for keyword, suffix in (("items", "[]"), ("additionalProperties", ".*")):
                if isinstance(each.get(keyword), dict):
                    visit(name + suffix, each[keyword])

    for each in _alternatives(schema, document):
        for name, field in each.get("properties", {}).items():
            visit(name, field, name in each.get("required", ()))
    return record


def route_name(method, path):
    """A caller never sends the name of a path's parameter, so that is left out."""
    return f"{method.upper()} {re.sub('{[^}]*}', '{}', path)}"


def describe_routes(openapi):
    record = {}
    for path, operations in openapi["paths"].items():
        for method, operation in operations.items():
            route = route_name(method, path)
            answers = {
                f"{status} {media}"
                for status, response in operation["responses"].items()
                for media in response.get("content", ())
                if status.startswith("2")
            }
            record[route] = {"role": {operation["x-role"]}, "answers": answers}
            query = [each for each in operation.get("parameters", ()) if each["in"] == "query"]
            required = [each["name"] for each in query if each.get("required")]
            schema = {"properties": {each["name"]: each["schema"] for each in query}, "required": required}
            body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
            for part, fields in (("query", schema), ("body", body)):
                inner = describe_object(f"{route} {part}", fields, openapi)
                record[route] |= {f"{part} {name}": facts for name, facts in inner.pop(f"{route} {part}").items()}
                record |= inner
    return record
