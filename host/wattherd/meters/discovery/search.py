"""What the ways of looking for a meter share."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pydantic import ValidationError

from wattherd.errors import UserError
from wattherd.site import Site
from wattherd.site.faults import explain, key_of
from wattherd.site.meters import Meter

Keys = dict[str, Any]
"""Keys of a [[meters]] table."""


class Found(NamedTuple):
    """A meter that has answered, with the keys that describe it."""

    title: str
    keys: Keys
    """The driver, and what else was found out. The keys that the user stated are added later."""
    notes: tuple[str, ...] = ()


class NotHere(Exception):
    """Nothing of the kind that was looked for answers. The message says what was seen."""


class Search(NamedTuple):
    """What is known of the meter that is looked for, and how the user is told and asked."""

    site: Site
    stated: Mapping[str, Any]
    """The keys that the user gave, with the meter's name and what it measures."""
    say: Callable[[str], None]
    """This is told of a step that takes long."""
    trust: Callable[[str, str], None]
    """This gets a server and the fingerprint of its own certificate, and raises UserError unless it may be pinned."""

    def spec(self, **keys: Any) -> Meter:
        """Return the table of the stated keys and these. Raise UserError for a value that no table may have."""
        try:
            return Meter.model_validate({**self.stated, **keys})
        except ValidationError as invalid:
            error = invalid.errors()[0]
            raise UserError(f"{key_of(error)} {explain(error, Meter)}") from None
