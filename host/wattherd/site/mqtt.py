"""The [mqtt] table."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field

from wattherd.site.access import Access, Url
from wattherd.site.table import Faults, matching

_ID = matching(r"[\w-]{1,60}", 'must be made of letters, digits, "-" and "_", such as "physics-lab"')
_PREFIX = matching(r"[\w-]{1,60}(/[\w-]{1,60}){0,5}", 'must be a topic with no wildcard, such as "homeassistant"')


class Mqtt(Access):
    """The broker on which the host shows the site, and whether caps may come from there."""

    url: Url
    id: Annotated[str, _ID] = "cluster"
    """The site's name in topics and in Home Assistant's ids."""
    discovery_prefix: Annotated[str, _PREFIX] = "homeassistant"
    allow_cap: bool = False
    cap_minutes: float = Field(default=60.0, gt=0, le=1440)

    def faults(self) -> Faults:
        if urlsplit(self.url).scheme not in ("mqtt", "mqtts"):
            yield "url", 'must begin with mqtt:// or mqtts://, as in "mqtt://homeassistant.local"'
        yield from self.access_faults(self.url)

    def topic(self, name: str) -> str:
        return f"wattherd/{self.id}/{name}"
