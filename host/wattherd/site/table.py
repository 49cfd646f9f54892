"""The base class of the site file's tables, and the types of value that they share."""

import re
from collections.abc import Iterator
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from wattherd.site import hostlist

Faults = Iterator[tuple[str, str]]
"""Pairs of a key and its fault. The text follows the key's name, and says what is wrong and how to correct it."""


class Table(BaseModel):
    """One table of the site file. A validator raises ValueError with words that follow the key: "must be…; write…"."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False, defer_build=True)

    def faults(self) -> Faults:
        """Yield the faults that lie between keys of this table, each of which is valid by itself."""
        yield from ()


def matching(pattern: str, problem: str) -> AfterValidator:
    """Return a validator for text that must match `pattern`. In `problem`, {text} stands for the wrong text."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(problem.replace("{text}", text[:60]))
        return text

    return AfterValidator(check)


def _name(text: str) -> str:
    if not hostlist.NAME.fullmatch(text):
        raise ValueError(f"must be made of {hostlist.NAME_RULE}")
    return text


def _names(value: object) -> tuple[str, ...]:
    if isinstance(value, list | tuple) and value and all(isinstance(item, str) for item in value):
        value = ",".join(value)
    if not isinstance(value, str):
        raise ValueError('must be a list of nodes in quotes, such as "pc[01-08]"')
    return hostlist.expand(value)


def _tuple(value: object) -> object:
    return tuple(value) if isinstance(value, list | tuple) else (value,)


MAX_WATTS = 1e9
Several = BeforeValidator(_tuple)
"""Accepts a list, or a single value as a list of one."""
Name = Annotated[str, AfterValidator(_name)]
Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
Texts = Annotated[tuple[str, ...], Several]
Port = Annotated[int, Field(ge=1, le=65535)]
Watts = Annotated[float, Field(ge=0, le=MAX_WATTS)]
