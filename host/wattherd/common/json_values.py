"""Turns typed replies into JSON's own types, for the API and for commands that print the same."""

import dataclasses
import enum
import math
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

BASE_FIELD = "base"
"""A named tuple cannot inherit, so it holds what it extends in this field. In JSON the two are one object."""


def to_json_value(value: Any) -> Any:
    """Return the value in JSON's own types. A named tuple becomes an object, where pydantic would write an array."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if hasattr(value, "_asdict"):
        return {key: to_json_value(item) for key, item in _fields(value).items()}
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", by_alias=True)
    if dataclasses.is_dataclass(value):
        return {field.name: to_json_value(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {key: to_json_value(item) for key, item in value.items()}
    return [to_json_value(item) for item in value]


def _fields(record: Any) -> dict[str, Any]:
    """Return a named tuple's fields, over those of its base if it has one."""
    fields: dict[str, Any] = record._asdict()
    base = fields.pop(BASE_FIELD, None)
    return fields if base is None else _fields(base) | fields
