"""The pools' files in the host's data folder."""

import functools
import hashlib
import secrets
from collections.abc import Sequence
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from wattherd.cloud.memory import Bar, Memory
from wattherd.control.messages import Alarm
from wattherd.errors import UserError
from wattherd.store.state_file import StateFile

FILE, ID_FILE, KEYS = "cloud.json", "cloud-id.json", "cloud-keys"
AFTER_DAMAGE_SECONDS = 86400.0


class Shelf:
    """The site's id has a file of its own, so that its strays are still found when the other is damaged."""

    def __init__(self, data: Path) -> None:
        self.keys, self._path = data.absolute() / KEYS, data / FILE
        self._memory = StateFile(self._path, "the cloud's instances and spending")
        self._id = StateFile(data / ID_FILE, "the tag of its cloud instances")
        stored = self._id.load()
        self._has_id, self._seed = stored is not None, stored or secrets.token_hex(16)
        # A copy of the folder, as for a trial of a backup, is another site, and must not take this one's for strays.
        self.site_id = hashlib.sha256(f"{self._seed} {data.resolve()}".encode()).hexdigest()[:20]

    def load(self, now: float) -> Memory:
        stored = self._memory.load()
        if stored is not None:
            try:
                return _adapter().validate_python(stored)
            except ValidationError:
                raise UserError(f"{self._path} was written by another wattherd; upgrade, or move it away") from None
        why = "the record of what has been spent was damaged, so nothing is launched for a day"
        return Memory(bars={"": Bar(now + AFTER_DAMAGE_SECONDS, why)} if self._memory.alarms() else {})

    def save(self, memory: Memory) -> bool:
        self._has_id = self._has_id or self._id.save(self._seed)
        return self._has_id and self._memory.save(_adapter().dump_python(memory, mode="json"))

    def alarms(self) -> Sequence[Alarm]:
        return [*self._id.alarms(), *self._memory.alarms()]


@functools.cache
def _adapter() -> TypeAdapter[Memory]:
    return TypeAdapter(Memory)
