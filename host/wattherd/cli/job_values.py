"""The job commands' values as click types."""

from collections.abc import Callable

import click

from wattherd.jobs import values
from wattherd_scheduler.api.tiers import TIER_RANKS


class Parsed(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    """A value that `parse` reads. The text of its ValueError becomes the usage error."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> object:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError as error:
            self.fail(f"{str(value)[:80]!r} {error}", param, ctx)


ID = Parsed("id", values.job_id)
TIER = click.Choice(list(TIER_RANKS), case_sensitive=False)
TIME = Parsed("time", values.seconds)
TIME_LIMIT = Parsed("time", values.time_limit)
SIGNAL = Parsed("[B:]signal@seconds", values.warning_signal)
NODE_COUNT = Parsed("count", values.node_count)
GPUS = Parsed("[model:]count", values.gpus)
BEGIN = Parsed("when", values.begin)
MAIL_TYPES = Parsed("kinds", values.mail_types)
DEADLINE = Parsed("when", values.deadline)
MEMORY = Parsed("size", values.megabytes)
ARRAY = Parsed("numbers", values.array)
RESOURCES = Parsed("name=count", values.resources)
DEPENDENCIES = Parsed("afterok:id", values.dependencies)
