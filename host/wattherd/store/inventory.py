"""Lists the data folder's files, so that one which is lost is never taken for a first start.

One list has the files that the host never removes, and is always fresh. Another has the rest, such as the jobs' files.
"""

import contextlib
import itertools
import os
import shutil
import time
from collections import deque
from collections.abc import Collection, Iterator
from pathlib import Path

from pydantic import BaseModel

from wattherd.client.http import TOKEN_FILE, URL_FILE
from wattherd.common.formatting import some
from wattherd.control.messages import Alarm
from wattherd.errors import UserError
from wattherd.loads.profile import PROFILE_FILE
from wattherd.store.folder import AGENTS, DATABASE_SUFFIXES, LAST_RUN, LAST_SITE, QUEUE, SET_ASIDE
from wattherd.store.losses import MISSING, how_lost, last_job, still_kept
from wattherd.store.state_file import DAMAGE_SHOWN_SECONDS, DamagedFileError, read_model, write_state
from wattherd_scheduler.util import database

FILE, OTHERS_FILE = Path(LAST_RUN, "files.json"), Path(LAST_RUN, "other-files.json")
MAX_FILES = 50_000
"""Of a folder with more files than this, the deepest are not listed, so that a stop and a start stay quick."""
REFRESH_SECONDS = 2.0
SECONDS_PER_FILE = 0.005
"""The other files are listed again after so long for each, so that a large folder costs a small share of a core."""
_QUEUES = (QUEUE, QUEUE.with_name("slurm.db"))
_LASTING_BELOW = (*_QUEUES, LAST_SITE, OTHERS_FILE)
_NOT_LISTED = {FILE, Path(URL_FILE), Path(AGENTS), QUEUE.with_name("spool")}
_INPUT_FOLDERS = ("inputs", "uploads")


class Listing(BaseModel):
    """The content of the inventory's file."""

    sizes: dict[str, int] = {}
    last_job: int = 0
    """The number of the newest job that the queue is known to have accepted."""
    losses: dict[str, tuple[str, float]] = {}
    """What happened to each lost file, and when that was found."""


class OtherFiles(BaseModel):
    """The list of the files that come and go."""

    sizes: dict[str, int] = {}
    is_final: bool = False
    """Whether it was made at an orderly stop. If not, the host may have removed some of the files since."""


class FolderInventory:
    """Keeps the list of one data folder. Only the holder of the folder's lock may use it."""

    def __init__(self, data: Path) -> None:
        self._data = data
        self._listing = Listing()
        self._saved: Listing | None = None
        self._missing: list[str] = []
        self._has_refreshed = False
        self._saved_others: OtherFiles | None = None
        self._others_due = 0.0

    def check(self) -> None:
        """Compare the folder with the list. Raise UserError if the queue has lost jobs; any other loss is an alarm."""
        found, now = self._load(), time.time()
        sizes = found.sizes or _files_of_an_unlisted_folder(self._data)
        lost = {name: how for name, size in sizes.items() if (how := how_lost(self._data / name, size))}
        if not lost.keys() & set(map(str, _QUEUES)) and 0 <= last_job(self._data) < found.last_job:
            lost[str(QUEUE)] = f"has lost its newest jobs, up to job {found.last_job}"
        for queue in (queue for queue in _QUEUES if str(queue) in lost):
            raise UserError(f"{self._data / queue} {lost[str(queue)]}; {_cure(QUEUE.parts[0], 'with no jobs')}")
        others = self._load_others()
        lost |= self._losses_among(others)
        recent = {name: loss for name, loss in found.losses.items() if abs(now - loss[1]) < DAMAGE_SHOWN_SECONDS}
        self._listing = found.model_copy(update={"losses": recent | {name: (how, now) for name, how in lost.items()}})
        self._record(self._lasting_files())
        for name in (name for name in lost if Path(name).parent.name in _INPUT_FOLDERS):
            with contextlib.suppress(OSError):  # a job must fail for want of its input, and not run on a part of it
                (self._data / name).rename(self._data / f"{name}.damaged-{time.time_ns()}")
        self._record_others(OtherFiles(sizes={name: size for name, size in others.sizes.items() if name not in lost}))

    def tick(self) -> float:
        """Add the files that have come, and notice those that have gone. Return the seconds until the next look."""
        if time.monotonic() >= self._others_due:
            others = self._other_files()
            self._record_others(OtherFiles(sizes=others))
            self._others_due = time.monotonic() + len(others) * SECONDS_PER_FILE
        sizes = self._lasting_files()
        if self._has_refreshed:  # before the first look, the start may have set a damaged file aside
            self._missing = sorted(self._listing.sizes.keys() - sizes.keys())
            sizes = self._listing.sizes | sizes
        self._has_refreshed = True
        self._record(sizes)
        return REFRESH_SECONDS

    def close(self) -> None:
        """List every file for the last time. Nothing may be writing to the folder any more."""
        known = self._listing.sizes if self._has_refreshed else {}
        self._record_others(OtherFiles(sizes=self._other_files(), is_final=True))
        self._record(known | self._lasting_files())

    def forget(self, parts: Collection[str]) -> None:
        """Strike these files and folders at the folder's top off the list, since a person has replaced them."""
        if not (self._data / LAST_RUN).exists():
            return
        found, others = self._load(), self._load_others()
        sizes = {name: size for name, size in others.sizes.items() if Path(name).parts[0] not in parts}
        if sizes != others.sizes:
            write_state(self._data / OTHERS_FILE, OtherFiles(sizes=sizes, is_final=others.is_final).model_dump())
        self._listing = Listing(
            sizes={name: size for name, size in found.sizes.items() if Path(name).parts[0] not in parts},
            last_job=0 if QUEUE.parts[0] in parts else found.last_job,
            losses={name: loss for name, loss in found.losses.items() if Path(name).parts[0] not in parts},
        )
        self._save()

    def parts(self) -> set[str]:
        """Return the files and folders at the folder's top that are listed, as present or as lost."""
        found = self._load()
        return {Path(name).parts[0] for name in (*found.sizes, *found.losses, *self._load_others().sizes)}

    def alarms(self) -> list[Alarm]:
        now, by_part = time.time(), dict[str, list[str]]()
        for name, (how, found_at) in self._listing.losses.items():
            if abs(now - found_at) < DAMAGE_SHOWN_SECONDS:
                by_part.setdefault(Path(name).parts[0], []).append(f"{self._data / name} {how}")
        alarms = [Alarm(f"lost:{part}", _describe_loss(part, losses)) for part, losses in by_part.items()]
        for name in self._missing:
            text = f"{self._data / name} has been removed or emptied under the running host."
            cure = _cure(Path(name).parts[0], "without it")
            alarms.append(Alarm(f"removed:{name}", f"{text} Stop the host, and {cure}."))
        return alarms

    def _load(self) -> Listing:
        try:
            found, how = read_model(self._data / FILE, Listing), MISSING
        except DamagedFileError:
            found, how = None, "is damaged"
        if found or not (self._data / LAST_RUN).exists():
            return found or Listing()
        return Listing(losses={str(FILE): (how, time.time())})

    def _load_others(self) -> OtherFiles:
        with contextlib.suppress(DamagedFileError):  # the first list has this one, so its loss is told
            return read_model(self._data / OTHERS_FILE, OtherFiles) or OtherFiles()
        return OtherFiles()

    def _losses_among(self, others: OtherFiles) -> dict[str, str]:
        lost = {name: how for name, size in others.sizes.items() if (how := how_lost(self._data / name, size))}
        doubtful = set() if others.is_final else {name for name, how in lost.items() if how == MISSING}
        removed_by_host = doubtful - still_kept(self._data, doubtful)
        return {name: how for name, how in lost.items() if name not in removed_by_host}

    def _lasting_files(self) -> dict[str, int]:
        paths = [*(path.relative_to(self._data) for path in self._data.iterdir()), *_LASTING_BELOW]
        return _sizes(self._data, (path for path in paths if _is_listed(path) and _is_lasting(path)))

    def _other_files(self) -> dict[str, int]:
        paths = itertools.islice(_walk(self._data), MAX_FILES)
        return _sizes(self._data, (path for path in paths if not _is_lasting(path)))

    def _record_others(self, others: OtherFiles) -> None:
        if others != self._saved_others:
            with contextlib.suppress(OSError):  # as in `_record`
                write_state(self._data / OTHERS_FILE, others.model_dump())
                self._saved_others = others

    def _record(self, sizes: dict[str, int]) -> None:
        newest = max(self._listing.last_job, last_job(self._data))
        self._listing = self._listing.model_copy(update={"sizes": sizes, "last_job": newest})
        with contextlib.suppress(OSError):  # a full disk has its own alarm, and the next look tries again
            self._save()

    def _save(self) -> None:
        if self._listing == self._saved:
            return
        folder = self._data / LAST_RUN
        is_new = not folder.exists()
        folder.mkdir(0o700, exist_ok=True)
        try:
            write_state(self._data / FILE, self._listing.model_dump())
        except OSError:
            if is_new:  # the folder with no list in it would mean that the list was lost
                shutil.rmtree(folder, ignore_errors=True)
            raise
        self._saved = self._listing


def _describe_loss(part: str, losses: list[str]) -> str:
    found = f"At the host's start, {some(losses, 3)}."
    if part == LAST_RUN:
        return f"{found} So the host could not tell whether anything else had been lost while it was stopped."
    if part == QUEUE.parts[0]:
        return f"{found} A job that needs such a file fails or starts again, and outputs cannot be fetched."
    return f"{found} To get it back, stop the host and run wattherd restore --only {part} with a backup."


def _cure(part: str, without: str) -> str:
    return f"restore a backup with wattherd restore --only {part}, or start {without} after wattherd reset {part}"


def _is_listed(path: Path) -> bool:
    is_set_aside = path.name.startswith(SET_ASIDE) or ".damaged-" in path.name
    is_journal = path.name.endswith(database.JOURNAL_SUFFIXES)
    return not (path in _NOT_LISTED or path.name.startswith(".") or is_set_aside or is_journal)


def _is_lasting(path: Path) -> bool:
    """Say whether the host never removes this file: a database, saved state or the token."""
    if len(path.parts) > 1:
        return path in _LASTING_BELOW
    return path.name == TOKEN_FILE or (path.suffix in (*DATABASE_SUFFIXES, ".json") and path.name != PROFILE_FILE)


def _walk(data: Path) -> Iterator[Path]:
    """Yield the folder's files, those nearest to its top first."""
    folders = deque([Path()])
    while folders:
        below = folders.popleft()
        with contextlib.suppress(OSError), os.scandir(data / below) as entries:
            for entry in (entry for entry in entries if _is_listed(below / entry.name)):
                if entry.is_dir():
                    folders.append(below / entry.name)
                else:
                    yield below / entry.name


def _sizes(data: Path, paths: Iterator[Path]) -> dict[str, int]:
    """Return the size of each file that is there and not empty."""
    sizes = {}
    for path in paths:
        with contextlib.suppress(OSError):
            if size := (data / path).stat().st_size:
                sizes[str(path)] = size
    return sizes


def _files_of_an_unlisted_folder(data: Path) -> dict[str, int]:
    """Return what a folder from before the inventory shows that it has had: its databases, and a queue beside jobs."""
    paths = [*data.iterdir(), *(data / queue for queue in _QUEUES)]
    names = [path.relative_to(data) for path in paths if path.suffix in DATABASE_SUFFIXES and path.exists()]
    if (data / QUEUE.with_name("jobs")).exists() and not set(names) & set(_QUEUES):
        names.append(QUEUE)
    return dict.fromkeys(map(str, names), 1)
