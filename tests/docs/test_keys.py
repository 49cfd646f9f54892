"""The site file's keys: each is in the manual, and the manual has no others."""

import re
import tomllib
import typing

import pytest
from pydantic import TypeAdapter

from tests.docs import manual
from wattherd.site.model import REPEATED_TABLES, SINGLE_TABLES
from wattherd.site.table import Table

TABLES = {heading: model for heading, (_, model) in (SINGLE_TABLES | REPEATED_TABLES).items()}
INDEX = "docs/reference.md#the-site-file"
EXAMPLES = [
    pytest.param(block, id=f"{page}-{number}")
    for page in manual.PAGES
    for number, block in enumerate(manual.blocks(page, "toml"), 1)
]


def fields(model):
    return {field.alias or name: field for name, field in model.model_fields.items()}


def tables_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, Table):
        return [annotation]
    return [table for inner in typing.get_args(annotation) for table in tables_in(inner)]


def keys(model):
    """With those of the tables inside it."""
    inner = (table for field in fields(model).values() for table in tables_in(field.annotation))
    return set(fields(model)).union(*map(keys, inner))


def pages_of(heading):
    (row,) = (row for row in manual.prose(INDEX).splitlines() if re.match(rf"\|[^|]*\[{heading}\]", row))
    return [f"docs/{page}" for page in re.findall(r"\(([\w-]+\.md)", row)] + [INDEX] * ("This page" in row)


@pytest.mark.parametrize("heading", TABLES)
def test_every_key_is_on_its_tables_page(heading):
    pages = pages_of(heading)
    code = [span for page in pages for span in manual.spans(page) + manual.blocks(page, "toml")]
    assert keys(TABLES[heading]) - set(re.findall(r"\w+", " ".join(code))) == set()


@pytest.mark.parametrize("page", sorted({page for heading in TABLES for page in pages_of(heading)}))
def test_every_key_in_a_table_of_keys_exists(page):
    tables = re.findall(r"^\| Key \|.*\n((?:\|.*\n)+)", manual.prose(page), re.MULTILINE)
    named = {key for table in tables for row in table.splitlines() for key in re.findall(r"`(\w+)`", row.split("|")[1])}
    assert named - set().union(*map(keys, TABLES.values())) == set()


@pytest.mark.parametrize("block", EXAMPLES)
def test_an_example_is_valid(block):
    """An example under no heading is part of a `[[nodes]]` table."""
    document = tomllib.loads(block)
    document.pop("version", None)
    if document.keys().isdisjoint(TABLES):
        document = {"nodes": [{"name": "pc[1-2]", "idle_watts": 60, "full_watts": 80, "driver": "ssh"} | document]}
    for heading, value in document.items():
        entries = TypeAdapter(list[TABLES[heading]]).validate_python(value if heading in REPEATED_TABLES else [value])
        assert [fault for entry in entries for fault in entry.faults()] == []
