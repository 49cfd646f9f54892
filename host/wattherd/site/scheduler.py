"""The [scheduler] table."""

from typing import Literal

from pydantic import Field

from wattherd.site.table import Table
from wattherd_scheduler.api.nodes import EngineOptions


class Scheduler(Table):
    policy: Literal["master-worker", "work-stealing"] = "master-worker"
    lost_seconds: float = Field(default=EngineOptions.lost_seconds, ge=1, le=86400)
    checkpoint_seconds: float = Field(default=EngineOptions.checkpoint_seconds, ge=1, le=1e7)
    frozen_hours: float = Field(default=EngineOptions.frozen_hours, ge=0, le=8760)
    max_crashes: int = Field(default=EngineOptions.max_crashes, ge=2, le=1000)
    log_mb: float = Field(default=EngineOptions.log_mb, ge=0.1, le=200)
    keep_days: float = Field(default=EngineOptions.keep_days, ge=0.01, le=36500)

    def options(self, allow_root_jobs: bool) -> EngineOptions:
        return EngineOptions(allow_root_jobs=allow_root_jobs, **self.model_dump())
