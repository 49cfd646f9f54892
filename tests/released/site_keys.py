"""The record of every key of the site file."""

from typing import get_type_hints

from tests.released.python_names import product_classes
from tests.released.schemas import describe_object
from wattherd.site import Site

ATTRIBUTES = {
    "[site]": "settings",
    "[[nodes]]": "groups",
    **{f"[{name}]": name for name in ("scheduler", "slurm", "alerts", "tariff")},
    **{f"[[{name}]]": name for name in ("meters", "limits", "bands", "boards", "pools", "feeds", "rules")},
}
"""Each table's heading, and the attribute of `Site` that holds it."""


def describe_site_keys():
    record, hints = {}, get_type_hints(Site)
    for heading, attribute in ATTRIBUTES.items():
        (model,) = product_classes(hints[attribute])
        schema = model.model_json_schema()
        record |= describe_object(heading, schema, schema)
    return record
