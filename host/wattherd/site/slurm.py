"""The [slurm] table."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from wattherd.site.nodes import Command
from wattherd.site.table import Name, Table
from wattherd_scheduler.api.nodes import SlurmOptions


def _full_path(text: str) -> str:
    if not text.startswith("/") or not text.isprintable() or "%" in text or "\\" in text:
        raise ValueError('must be a full path with no % or \\ in it, such as "/home/wattherd-jobs"')
    return text


FullPath = Annotated[str, Field(max_length=1000), AfterValidator(_full_path)]


class Slurm(Table):
    folder: FullPath | None = None
    partition: Name | None = None
    bin: FullPath | None = None
    conf: FullPath | None = None
    poll_seconds: float = Field(default=SlurmOptions.poll_seconds, ge=0.1, le=25)
    timeout_seconds: float = Field(default=SlurmOptions.timeout_seconds, ge=0.5, le=600)
    checkpoint_seconds: float | None = Field(default=None, ge=0, le=600)
    health_command: Command | None = None

    def options(self) -> SlurmOptions:
        given = self.model_dump(exclude_none=True)
        given |= {key: Path(given[key]) for key in ("folder", "bin", "conf") if key in given}
        return SlurmOptions(**given)
