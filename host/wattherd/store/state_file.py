"""Small JSON files that carry the host's state over a restart, and the models of the controller's."""

import json
import threading
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from wattherd.control import Controller
from wattherd.control.messages import Alarm, MeterFinding
from wattherd.errors import UserError
from wattherd.site import Site
from wattherd_scheduler.util.files import write_atomically

VERSION = 1
MAX_BYTES = 200_000_000
DAMAGE_SHOWN_SECONDS = 86400
Model = TypeVar("Model", bound=BaseModel)
T = TypeVar("T")
STATE_FILE = "memory.json"


class DamagedFileError(UserError):
    """A saved file is not JSON, has a wrong checksum, or does not fit its model."""


def read_state(path: Path, version: int = VERSION) -> Any:
    """Return a saved file's value, or None if there is no file. It changes nothing, so the host may be running."""
    try:
        with path.open("rb") as file:
            stored = json.loads(file.read(MAX_BYTES))
        if stored["version"] > version:
            newer = f"is of version {stored['version']}, and this wattherd reads {version}"
            raise UserError(f"{path} {newer}; upgrade wattherd")
        if stored["crc32"] == _checksum(stored["value"]):
            return stored["value"]
    except FileNotFoundError:
        return None
    except OSError as error:
        raise _unreadable(path, error) from None
    except (ValueError, TypeError, KeyError, RecursionError):
        pass
    raise _damaged(path)


def read_model(path: Path, model: type[Model]) -> Model | None:
    """Return `read_state` as a model. Keys that the model lacks are ignored, and missing ones take their defaults."""
    value = read_state(path)
    try:
        return None if value is None else model.model_validate(value)
    except ValidationError:
        raise _damaged(path) from None


def write_state(path: Path, value: object, version: int = VERSION) -> None:
    """Write a value as `read_state` reads it, or raise OSError."""
    content = json.dumps({"version": version, "crc32": _checksum(value), "value": value}).encode()
    write_atomically(path, content, mode=0o600, keep_permissions=True)


def _damaged(path: Path) -> DamagedFileError:
    return DamagedFileError(f"{path} is damaged; restore it from a backup, or start the host, which sets it aside")


def _unreadable(path: Path, error: OSError) -> UserError:
    return UserError(f"{path} cannot be read ({error.strerror}); check its owner and mode")


class StateFile:
    """Keeps one JSON value, with a version and a checksum. A failed save is an alarm, not an exception."""

    def __init__(self, path: Path, what: str, version: int = VERSION) -> None:
        """`what` names the content in alarms, as in "the overrides". `load` also returns that of an older `version`."""
        self._path, self._what, self._version = path, what, version
        self._writing = threading.Lock()
        self._unsaved = ""
        self._damage = ("", 0.0)

    def load(self) -> Any:
        """Return the saved value, or None if there is no file. A damaged file is kept under another name."""
        return self._load(lambda path: read_state(path, self._version))

    def load_model(self, model: type[Model]) -> Model:
        """Return the saved value as a model, or the model's defaults where `load` would return None."""
        return self._load(lambda path: read_model(path, model)) or model()

    def _load(self, read: Callable[[Path], T]) -> T | None:
        try:
            for unfinished in self._path.parent.glob(f".{self._path.name}.*"):
                unfinished.unlink()
        except OSError as error:
            raise _unreadable(self._path, error) from None
        try:
            return read(self._path)
        except DamagedFileError:
            self._set_aside()
            return None

    def _set_aside(self) -> None:
        aside = self._path.with_name(f"{self._path.name}.damaged-{time.time_ns()}")
        try:
            self._path.rename(aside)
        except OSError as error:
            raise UserError(f"{self._path} is damaged and cannot be moved ({error.strerror}); move it away") from None
        text = f"{self._path} was damaged, so the host started without {self._what}. It is kept as {aside.name}."
        self._damage = (text, time.monotonic() + DAMAGE_SHOWN_SECONDS)

    def save(self, value: object) -> bool:
        """Write the value, and return whether that worked."""
        with self._writing:
            try:
                write_state(self._path, value, self._version)
                self._unsaved = ""
            except OSError as error:
                cause = f"{self._path} cannot be written ({error.strerror})"
                self._unsaved = f"{cause}. Control goes on, but a restart would lose {self._what}; check the disk."
            return not self._unsaved

    def alarms(self) -> list[Alarm]:
        damage, until = self._damage
        texts = {"damaged": damage if time.monotonic() < until else "", "unsaved": self._unsaved}
        return [Alarm(f"{kind}:{self._path.name}", text) for kind, text in texts.items() if text]


def _checksum(value: object) -> int:
    return zlib.crc32(json.dumps(value).encode())


class ControlState(BaseModel, frozen=True):
    """What the control loop needs after a restart. The fields' names are the keys of the file."""

    controller: dict[str, Any] | None = None
    """What `Controller.memory` returned."""
    running: list[str] = []
    fallback_duty: float = 0.0


class ExportedProfile(BaseModel):
    """The load profile that `wattherd learn` has read from a meter export."""

    name: str = "an export"
    """The name of the export's file."""
    quarters: list[tuple[float, float, float]]
    """The start, the end and the mean watts of each quarter of an hour."""


def learnt_meters(site: Site, data: Path) -> tuple[MeterFinding, ...]:
    """Return what the controller's saved state in the folder `data` says of each meter, or nothing if there is none.

    The host may be running. A file that is damaged or cannot be read raises UserError.
    """
    state = read_model(data / STATE_FILE, ControlState)
    return Controller(site, state.controller).meter_findings() if state and state.controller else ()
