"""The [[ups]] table."""

from typing import Annotated

from pydantic import AfterValidator, Field

from wattherd.site.access import Text
from wattherd.site.meters import check_address
from wattherd.site.table import Table, matching


class Ups(Table):
    """A UPS that NUT's server knows. The nodes are shed while it is on battery."""

    name: Annotated[str, matching(r"[\w.\-]{1,64}", 'must be the name in NUT\'s ups.conf, as "upsc -l" lists it')]
    address: Annotated[Text, AfterValidator(check_address)] = "localhost"
    ride_through_seconds: float = Field(default=0.0, ge=0, le=86400)
    resume_seconds: float = Field(default=120.0, ge=0, le=86400)

    @property
    def title(self) -> str:
        return f"{self.name}@{self.address}"
